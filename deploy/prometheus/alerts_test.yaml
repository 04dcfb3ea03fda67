# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a daemon that goes away
    interval: 1m
    input_series:
      - {series: 'up{job="fedagg", instance="a"}', values: 1x9 0x10}
      - {series: 'up{job="another", instance="b"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: FedaggDown}
      - eval_time: 16m
        alertname: FedaggDown
        exp_alerts:
          - exp_labels: {severity: critical, job: fedagg, instance: a}
            exp_annotations: {summary: a cannot be scraped.}

  - name: only an active run with no progress has stalled
    interval: 1m
    input_series:
      - {series: 'fedagg_run_active{instance="stalled"}', values: 1x90}
      - {series: 'fedagg_model_version{instance="stalled"}', values: 0+1x10 10x80}
      - {series: 'fedagg_round_updates{instance="stalled"}', values: 3x90}
      - {series: 'fedagg_run_active{instance="slow"}', values: 1x90}
      - {series: 'fedagg_model_version{instance="slow"}', values: 4x90}
      - {series: 'fedagg_round_updates{instance="slow"}', values: 0x39 1x39 2x10}
      - {series: 'fedagg_run_active{instance="quick"}', values: 1x90}
      - {series: 'fedagg_model_version{instance="quick"}', values: 0+1x90}
      - {series: 'fedagg_round_updates{instance="quick"}', values: 0x90}
      - {series: 'fedagg_run_active{instance="paused"}', values: 0x90}
      - {series: 'fedagg_model_version{instance="paused"}', values: 4x90}
      - {series: 'fedagg_round_updates{instance="paused"}', values: 0x90}
    alert_rule_test:
      - {eval_time: 65m, alertname: FedaggRoundStalled}
      - eval_time: 75m
        alertname: FedaggRoundStalled
        exp_alerts:
          - exp_labels: {severity: warning, instance: stalled}
            exp_annotations: {summary: 'stalled has had no update for an hour. `fedagg status` shows whom it awaits.'}

  - name: a disk that fills, beside one that holds steady
    interval: 1m
    input_series:
      - {series: 'fedagg_disk_size_bytes{instance="filling"}', values: 1000x500}
      - {series: 'fedagg_disk_free_bytes{instance="filling"}', values: 500-1x500}
      - {series: 'fedagg_disk_size_bytes{instance="steady"}', values: 1000x500}
      - {series: 'fedagg_disk_free_bytes{instance="steady"}', values: 200x500}
    alert_rule_test:
      - {eval_time: 2h, alertname: FedaggDiskFilling}
      - eval_time: 3h
        alertname: FedaggDiskFilling
        exp_alerts:
          - exp_labels: {severity: warning, instance: filling}
            exp_annotations: {summary: 'The disk of filling will be full within a day. Free some, or lower --keep-versions.'}
      - {eval_time: 7h, alertname: FedaggDiskAlmostFull}
      - eval_time: 8h
        alertname: FedaggDiskAlmostFull
        exp_alerts:
          - exp_labels: {severity: critical, instance: filling}
            exp_annotations: {summary: The disk of filling has 2% free. A full one stops the run.}

  - name: a certificate that expires after 14 days and an hour, and is renewed after two hours
    interval: 1m
    input_series:
      - {series: 'fedagg_certificate_expiry_timestamp_seconds{instance="a"}', values: 1213200x120 31536000x10}
    alert_rule_test:
      - {eval_time: 59m, alertname: FedaggCertificateExpiring}
      - eval_time: 90m
        alertname: FedaggCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: A certificate of a has under 14 days left. Renewing it needs no restart.}
      - {eval_time: 125m, alertname: FedaggCertificateExpiring}
