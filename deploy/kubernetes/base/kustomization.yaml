# The gateway alone. Apply ../sidecar or ../replicas, which add its settings and its neighbours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml]
