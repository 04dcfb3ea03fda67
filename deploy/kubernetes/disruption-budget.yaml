# A version is published once two replicas hold it, so only one may be taken away at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fedagg
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fedagg}
