# For compose.federation.yaml.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: fedagg
    scheme: https
    tls_config:
      ca_file: /etc/fedagg/ca.pem
      server_name: localhost # which every certificate from `fedagg init` has
    authorization:
      credentials_file: /etc/fedagg/metrics.token
    static_configs:
      - targets: ["fedagg:7071"]
