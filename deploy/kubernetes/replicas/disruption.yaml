apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: earpiece
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: earpiece}
