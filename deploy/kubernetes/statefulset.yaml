apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fedagg
spec:
  serviceName: fedagg-replicas
  podManagementPolicy: Parallel # a version needs two replicas, so the first must not hold up the second
  minReadySeconds: 10
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be variables whose names start with FEDAGG_
      # The time that the preStop hook has for the open round to close.
      terminationGracePeriodSeconds: 600
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: fedagg}
      containers:
        - name: fedagg
          image: fedagg
          args:
            - serve
            - --config=/etc/fedagg/config/fedagg.yaml
            - --state-dir=/var/lib/fedagg/state
            - --listen=:7070
            - --http=:7071
            - --advertise=$(POD_NAME).fedagg-replicas.$(POD_NAMESPACE).svc:7070
            - --tls-cert=/etc/fedagg/tls/server.pem
            - --tls-key=/etc/fedagg/tls/server.key
            - --client-ca=/etc/fedagg/tls/ca.pem
            - --metrics-token-file=/etc/fedagg/tls/metrics.token
            - --identities=/etc/fedagg/identities
            - --etcd-ca=/etc/fedagg/etcd/ca.pem
            - --etcd-cert=/etc/fedagg/etcd/client.pem
            - --etcd-key=/etc/fedagg/etcd/client.key
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: https, containerPort: 7071}
          # A start folds the open round's updates again, which can take minutes.
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 2
          lifecycle:
            preStop:
              exec:
                command:
                  - fedagg
                  - drain
                  - --server=127.0.0.1:7070
                  - --ca-file=/etc/fedagg/tls/ca.pem
                  - --token-file=/var/lib/fedagg/state/admin.token
          # The daemon fits its threads and its memory use to these limits.
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fedagg}
            - {name: config, mountPath: /etc/fedagg/config, readOnly: true}
            - {name: tls, mountPath: /etc/fedagg/tls, readOnly: true}
            - {name: identities, mountPath: /etc/fedagg/identities, readOnly: true}
            - {name: etcd, mountPath: /etc/fedagg/etcd, readOnly: true}
      volumes:
        - name: config
          configMap: {name: fedagg-config}
        - name: tls
          secret: {secretName: fedagg-tls, defaultMode: 0440}
        - name: identities
          secret: {secretName: fedagg-identities, defaultMode: 0440}
        - name: etcd
          secret: {secretName: fedagg-etcd, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
