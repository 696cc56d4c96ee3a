groups:
  - name: earpiece
    rules:
      - alert: EarpieceDown
        expr: up{job="earpiece"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or refuses the scraper's key."

      - alert: EarpieceJournalUnwritable
        expr: earpiece_journal_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds new records only in memory. Free its disk; do not restart it."

      - alert: EarpieceUpstreamFailing
        expr: |
          sum by (upstream) (rate(earpiece_requests_total{status=~"5.."}[5m]))
            / sum by (upstream) (rate(earpiece_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.upstream }} fail after their retries."

      - alert: EarpieceStalled
        expr: |
          sum by (instance) (earpiece_requests_in_flight) > 0
            unless sum by (instance) (rate(earpiece_requests_total[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has requests in flight, but none ends. Look at its upstream."

      - alert: EarpieceOverloaded
        expr: |
          sum by (upstream) (rate(earpiece_requests_total{status="429"}[5m]))
            / sum by (upstream) (rate(earpiece_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get 429. Send fewer at once, or raise the limit."

      - alert: EarpieceRequestsWaiting
        expr: sum by (instance, resource) (earpiece_requests_waiting) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests at {{ $labels.instance }} keep waiting for {{ $labels.resource }} capacity. Raise max_inflight_mb or decode_workers."

      - alert: EarpieceRedisDown
        expr: earpiece_redis_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis. Records wait in its journal, and /stats is partial."

      - alert: EarpieceBacklogHigh
        expr: earpiece_journal_backlog > 10000 and on (instance) earpiece_redis_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Redis is up, yet {{ $labels.instance }} has a backlog. Redis may be full or slow."

      - alert: EarpieceRequestsChanged
        expr: sum by (upstream, kind) (rate(earpiece_changes_total{kind=~"dropped|unchecked"}[10m])) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Requests to {{ $labels.upstream }} have changes of the kind '{{ $labels.kind }}'. /stats lists them."
