global:
  scrape_interval: 5s
  evaluation_interval: 15s

# Not rollout.rules.yml: here the jobs send those alerts to Alertmanager themselves.
rule_files: [/etc/prometheus/service.rules.yml]

alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]

scrape_configs:
  - job_name: shadowlane-hub
    authorization: {credentials_file: /run/secrets/token}
    static_configs: [{targets: ["hub:8090"]}]
  - job_name: shadowlane-gateway
    static_configs: [{targets: ["gateway:8081"]}]
