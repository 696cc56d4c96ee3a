# promtool test rules deploy/monitoring/alerts.test.yml
# In each case "bad" must raise the alert and "good" must not.
rule_files: [alerts.yml]

tests:
  - name: a gateway that stays down, beside one that restarts
    interval: 1m
    input_series:
      - {series: 'up{job="earpiece", instance="bad"}', values: 1 0x9}
      - {series: 'up{job="earpiece", instance="good"}', values: 1 1 1 0 1x6}
    alert_rule_test:
      - {alertname: EarpieceDown, eval_time: 2m}
      - alertname: EarpieceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, job: earpiece, instance: bad}
            exp_annotations: {summary: "bad is down, or refuses the scraper's key."}

  - name: a full disk
    interval: 1m
    input_series:
      - {series: 'earpiece_journal_writable{instance="bad"}', values: 1 0x9}
      - {series: 'earpiece_journal_writable{instance="good"}', values: 1x10}
    alert_rule_test:
      - alertname: EarpieceJournalUnwritable
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: bad holds new records only in memory. Free its disk; do not restart it.

  - name: a fifth of requests fail, beside a hundredth and many bad requests
    interval: 1m
    input_series:
      - {series: 'earpiece_requests_total{upstream="bad", status="200"}', values: 0+80x20}
      - {series: 'earpiece_requests_total{upstream="bad", status="502"}', values: 0+20x20}
      - {series: 'earpiece_requests_total{upstream="good", status="400"}', values: 0+99x20}
      - {series: 'earpiece_requests_total{upstream="good", status="502"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: EarpieceOverloaded, eval_time: 15m}
      - alertname: EarpieceUpstreamFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, upstream: bad}
            exp_annotations: {summary: 20% of requests to bad fail after their retries.}

  - name: nothing ends, also where nothing ever has, beside a busy and an idle gateway
    interval: 1m
    input_series:
      - {series: 'earpiece_requests_in_flight{instance="bad"}', values: 512x40}
      - {series: 'earpiece_requests_total{instance="bad"}', values: 90x40}
      - {series: 'earpiece_requests_in_flight{instance="bad-new"}', values: 512x40}
      - {series: 'earpiece_requests_in_flight{instance="good"}', values: 512x40}
      - {series: 'earpiece_requests_total{instance="good"}', values: 0+1x40}
      - {series: 'earpiece_requests_in_flight{instance="good-idle"}', values: 0x40}
    alert_rule_test:
      - {alertname: EarpieceStalled, eval_time: 15m}
      - alertname: EarpieceStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad has requests in flight, but none ends. Look at its upstream.
          - exp_labels: {severity: warning, instance: bad-new}
            exp_annotations:
              summary: bad-new has requests in flight, but none ends. Look at its upstream.

  - name: half of the requests are turned away
    interval: 1m
    input_series:
      - {series: 'earpiece_requests_total{upstream="bad", status="200"}', values: 0+50x20}
      - {series: 'earpiece_requests_total{upstream="bad", status="429"}', values: 0+50x20}
      - {series: 'earpiece_requests_total{upstream="good", status="200"}', values: 0+99x20}
      - {series: 'earpiece_requests_total{upstream="good", status="429"}', values: 0+1x20}
    alert_rule_test:
      - alertname: EarpieceOverloaded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, upstream: bad}
            exp_annotations:
              summary: 50% of requests get 429. Send fewer at once, or raise the limit.

  - name: a Redis outage raises one alert, not two
    interval: 1m
    input_series:
      - {series: 'earpiece_redis_up{instance="bad"}', values: 0x20}
      - {series: 'earpiece_journal_backlog{instance="bad"}', values: 50000x20}
      - {series: 'earpiece_redis_up{instance="good"}', values: 1x12 0 0 0 1x5}
    alert_rule_test:
      - {alertname: EarpieceBacklogHigh, eval_time: 15m}
      - alertname: EarpieceRedisDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: bad cannot reach Redis. Records wait in its journal, and /stats is partial.

  - name: a backlog that stays, beside one that drains
    interval: 1m
    input_series:
      - {series: 'earpiece_redis_up{instance="bad"}', values: 1x20}
      - {series: 'earpiece_journal_backlog{instance="bad"}', values: 50000x20}
      - {series: 'earpiece_redis_up{instance="good"}', values: 1x20}
      - {series: 'earpiece_journal_backlog{instance="good"}', values: 50000 20000 3x18}
    alert_rule_test:
      - alertname: EarpieceBacklogHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Redis is up, yet bad has a backlog. Redis may be full or slow.

  - name: dropped parameters, beside converted audio
    interval: 1m
    input_series:
      - {series: 'earpiece_changes_total{upstream="bad", kind="dropped"}', values: 0+9x20}
      - {series: 'earpiece_changes_total{upstream="good", kind="converted"}', values: 0+9x20}
    alert_rule_test:
      - alertname: EarpieceRequestsChanged
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: info, upstream: bad, kind: dropped}
            exp_annotations:
              summary: Requests to bad have changes of the kind 'dropped'. /stats lists them.

  - name: a lasting wait for memory, beside a burst
    interval: 1m
    input_series:
      - {series: 'earpiece_requests_waiting{instance="bad", resource="memory"}', values: 40x10}
      - {series: 'earpiece_requests_waiting{instance="good", resource="decoder"}', values: 90 40 0x8}
    alert_rule_test:
      - alertname: EarpieceRequestsWaiting
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, resource: memory}
            exp_annotations:
              summary: Requests at bad keep waiting for memory capacity. Raise max_inflight_mb or decode_workers.
