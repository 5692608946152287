global:
  scrape_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: weft
    static_configs:
      - targets: ["weft:9000"]
