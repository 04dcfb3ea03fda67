# For the sites. It passes TLS through, so their certificates reach the daemon.
apiVersion: v1
kind: Service
metadata:
  name: fedagg
spec:
  type: LoadBalancer
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
---
# A name for each replica, for the others and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: fedagg-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true # the leader still needs the partial sum of a replica that drains
  ports:
    - {name: grpc, port: 7070, targetPort: grpc}
    - {name: https, port: 7071, targetPort: https}
