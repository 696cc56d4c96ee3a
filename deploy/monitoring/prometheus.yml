global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: earpiece
    authorization:
      credentials_file: metrics-key
    static_configs:
      - targets: ["gateway:8080"]
