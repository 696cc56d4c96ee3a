apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: earpiece
spec:
  template:
    spec:
      # Kubernetes stops an init container with `restartPolicy: Always` only after the others
      # have exited. So vLLM goes on generating until the gateway's last stream has ended.
      initContainers:
        - name: vllm
          restartPolicy: Always
          image: vllm-audio:0.32.0
          # On loopback only: vLLM answers /invocations without a key, even when it has one.
          args: [Qwen/Qwen2-Audio-7B-Instruct, --host, 127.0.0.1, --port, "8000"]
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: earpiece, key: hf-token, optional: true}
          startupProbe:
            exec: &health # the kubelet's own HTTP probe cannot reach a pod's loopback
              command:
                - python3
                - -c
                - |
                  import http.client
                  server = http.client.HTTPConnection("127.0.0.1", 8000)
                  server.request("GET", "/health")
                  assert server.getresponse().status == 200
            timeoutSeconds: 10
            failureThreshold: 180 # half an hour to download and load the model
          readinessProbe:
            exec: *health
            timeoutSeconds: 10
          livenessProbe:
            exec: *health
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 4
          resources:
            requests: {cpu: "4", memory: 24Gi}
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: models, mountPath: /root/.cache/huggingface}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
        - {name: models, emptyDir: {}}
