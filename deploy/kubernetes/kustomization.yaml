# Replicas of one run. docs/guides/kubernetes.md shows how to use this folder; `./render` builds it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: fedagg

images:
  - name: fedagg
    newName: registry.example.org/fedagg
    newTag: 0.2.0

replicas:
  - name: fedagg
    count: 3

labels:
  - pairs: {app.kubernetes.io/name: fedagg}
    includeSelectors: true

resources:
  - namespace.yaml
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
  - federation # ./render lists its identities

# These two get a new name when they change, which restarts the replicas one at a time.
configMapGenerator:
  - name: fedagg-config
    files: [fedagg.yaml]

secretGenerator:
  - name: fedagg-etcd
    files: [etcd/ca.pem, etcd/client.pem, etcd/client.key]
  # This keeps its name, since the daemon takes up a renewal as it runs. The CA's key stays with you.
  - name: fedagg-tls
    files: [federation/ca.pem, federation/server.pem, federation/server.key, federation/metrics.token]
    options: {disableNameSuffixHash: true}
