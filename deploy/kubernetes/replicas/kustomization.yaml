apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base, redis.yaml, disruption.yaml]
patches:
  - path: gateway.yaml
configMapGenerator:
  - {name: earpiece, files: [earpiece.yaml]}
images: # newName: where you pushed it
  - {name: earpiece, newName: earpiece}
