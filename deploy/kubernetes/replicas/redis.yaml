apiVersion: v1
kind: Service
metadata:
  name: earpiece-redis
spec:
  selector: {app.kubernetes.io/name: earpiece-redis}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: earpiece-redis
spec:
  serviceName: earpiece-redis
  selector:
    matchLabels: {app.kubernetes.io/name: earpiece-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: earpiece-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          args: [
            redis-server, --requirepass, $(REDIS_PASSWORD), --appendonly, "yes",
            # When full it refuses writes, which then wait in the journals. Eviction would lose runs.
            --maxmemory, 3gb, --maxmemory-policy, noeviction,
          ]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: earpiece, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
