# For a daemon on this machine: prometheus --config.file deploy/prometheus/local.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: fedagg
    static_configs:
      - targets: ['127.0.0.1:7071'] # the daemon's --http
    # For a daemon with a certificate and --metrics-token-file:
    # scheme: https
    # tls_config: {ca_file: /path/to/the/CA}
    # authorization: {credentials_file: /path/to/the/token}
