apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: vllm.yaml
configMapGenerator:
  - {name: earpiece, files: [earpiece.yaml]}
images: # newName: where you pushed each
  - {name: earpiece, newName: earpiece}
  - {name: vllm-audio, newName: vllm-audio}
