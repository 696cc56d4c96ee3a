apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: earpiece
spec:
  replicas: 3
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: earpiece}
      containers:
        - name: earpiece
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: earpiece, key: redis-password}
            - name: EARPIECE_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@earpiece-redis:6379/0
