apiVersion: v1
kind: Namespace
metadata:
  name: fedagg
  labels:
    pod-security.kubernetes.io/enforce: restricted
