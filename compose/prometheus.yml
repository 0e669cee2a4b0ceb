global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tailrace
    static_configs:
      - targets: ["capture:9464", "process:9464", "publish:9464"]
