# Example rules; docs/guides/observability.md explains them, and alerts_test.yaml tests them.
groups:
  - name: fedagg
    rules:
      - alert: FedaggDown
        expr: up{job="fedagg"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot be scraped.'

      # Raise `for` if your clients train for longer than this.
      - alert: FedaggRoundStalled
        expr: |
          fedagg_run_active == 1
            and changes(fedagg_model_version[5m]) == 0
            and changes(fedagg_round_updates[5m]) == 0
        for: 55m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has had no update for an hour. `fedagg status` shows whom it awaits.'

      - alert: FedaggDiskFilling
        expr: |
          fedagg_disk_free_bytes / fedagg_disk_size_bytes < 0.4
            and predict_linear(fedagg_disk_free_bytes[6h], 24 * 3600) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: 'The disk of {{ $labels.instance }} will be full within a day. Free some, or lower --keep-versions.'

      - alert: FedaggDiskAlmostFull
        expr: fedagg_disk_free_bytes / fedagg_disk_size_bytes < 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'The disk of {{ $labels.instance }} has {{ $value | humanizePercentage }} free. A full one stops the run.'

      - alert: FedaggCertificateExpiring
        expr: fedagg_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'A certificate of {{ $labels.instance }} has under 14 days left. Renewing it needs no restart.'
