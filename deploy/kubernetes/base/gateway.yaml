apiVersion: v1
kind: Service
metadata:
  name: earpiece
spec:
  selector: {app.kubernetes.io/name: earpiece}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# A StatefulSet, so that a pod finds its journal again, with the records that Redis has not had.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: earpiece
spec:
  serviceName: earpiece
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: earpiece}
  template:
    metadata:
      labels: {app.kubernetes.io/name: earpiece}
    spec:
      terminationGracePeriodSeconds: 660 # preStop, then drain_seconds, then the last shipping
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service called vllm would set VLLM_PORT, which vLLM reads
      securityContext:
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: earpiece
          image: earpiece:0.1.0
          args: [serve, --config, /etc/earpiece/earpiece.yaml]
          env:
            - name: EARPIECE_API_KEYS
              valueFrom:
                secretKeyRef: {name: earpiece, key: api-keys}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # new requests still arrive until the Service has dropped this pod
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 4608Mi} # follows from the settings: see docs/deployment.md
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/earpiece, readOnly: true}
            - {name: journal, mountPath: /var/lib/earpiece}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: earpiece}}
        - {name: tmp, emptyDir: {sizeLimit: 5Gi}} # max_spool_mb, and a margin
  volumeClaimTemplates:
    - metadata: {name: journal}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi} # capture_max_mb, and the journal
