apiVersion: 1
providers:
  - {name: Earpiece, type: file, options: {path: /etc/earpiece}}
