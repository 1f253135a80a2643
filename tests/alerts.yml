# promtool's tests of docs/alerts.yml; scripts/check-alerts runs them. In each, the trouble starts at
# minute 80, and a second series that stays just short of the threshold must not fire.
rule_files:
  - ../docs/alerts.yml
evaluation_interval: 1m
tests:
  # 2% errors, an outage that is all skips, and 0.5% errors.
  - interval: 1m
    input_series:
      - series: 'levee_redis_commands_total{layer="redis a"}'
        values: 0+1000x90
      - series: 'levee_redis_errors_total{layer="redis a"}'
        values: 0x80 20+20x9
      - series: 'levee_redis_skipped_total{layer="redis a"}'
        values: 0x90
      - series: 'levee_redis_commands_total{layer="redis b"}'
        values: 0+1000x80 80000x9
      - series: 'levee_redis_errors_total{layer="redis b"}'
        values: 0x90
      - series: 'levee_redis_skipped_total{layer="redis b"}'
        values: 0x80 1000+1000x9
      - series: 'levee_redis_commands_total{layer="redis c"}'
        values: 0+1000x90
      - series: 'levee_redis_errors_total{layer="redis c"}'
        values: 0+5x90
      - series: 'levee_redis_skipped_total{layer="redis c"}'
        values: 0x90
    alert_rule_test:
      - alertname: LeveeRedisErrors
        eval_time: 79m
      - alertname: LeveeRedisErrors
        eval_time: 90m
        exp_alerts:
          - exp_labels: { layer: redis a, severity: warning }
            exp_annotations:
              summary: Over 1% of the operations on redis a fail or are skipped.
          - exp_labels: { layer: redis b, severity: warning }
            exp_annotations:
              summary: Over 1% of the operations on redis b fail or are skipped.

  # Four times the calls, and 2.5 times.
  - interval: 1m
    input_series:
      - series: 'levee_origin_calls_total{layer="origin"}'
        values: 0+600x80 50400+2400x9
      - series: 'levee_origin_calls_total{layer="other"}'
        values: 0+600x80 49500+1500x9
    alert_rule_test:
      - alertname: LeveeOriginRateTripled
        eval_time: 79m
      - alertname: LeveeOriginRateTripled
        eval_time: 90m
        exp_alerts:
          - exp_labels: { layer: origin, severity: warning }
            exp_annotations:
              summary: Calls to origin are over three times those of the hour before.

  # From 20 hot keys to 80, and from 1 to 5.
  - interval: 1m
    input_series:
      - series: 'levee_hot_keys{keyspace="items"}'
        values: 20x80 80x9
      - series: 'levee_hot_keys{keyspace="other"}'
        values: 1x80 5x9
    alert_rule_test:
      - alertname: LeveeHotKeysJumped
        eval_time: 79m
      - alertname: LeveeHotKeysJumped
        eval_time: 90m
        exp_alerts:
          - exp_labels: { keyspace: items, severity: info }
            exp_annotations:
              summary: The number of hot keys in items has more than doubled.

  # From 90% to 60%, and to 85%.
  - interval: 1m
    input_series:
      - series: 'levee_cache_hits_total{keyspace="items", tier="local"}'
        values: 0+900x80 72600+600x9
      - series: 'levee_cache_misses_total{keyspace="items", tier="local"}'
        values: 0+100x80 8400+400x9
      - series: 'levee_cache_hits_total{keyspace="other", tier="local"}'
        values: 0+900x80 72850+850x9
      - series: 'levee_cache_misses_total{keyspace="other", tier="local"}'
        values: 0+100x80 8150+150x9
    alert_rule_test:
      - alertname: LeveeLocalHitRatioFalling
        eval_time: 79m
      - alertname: LeveeLocalHitRatioFalling
        eval_time: 90m
        exp_alerts:
          - exp_labels: { keyspace: items, severity: warning }
            exp_annotations:
              summary: The local hit ratio of items is over 10 points below that of the hour before.

  # 5% of the loads take over 200 ms, and 0.5%.
  - interval: 1m
    input_series:
      - series: 'levee_load_seconds_bucket{keyspace="items", tier="local", le="0.2"}'
        values: 0+1000x80 80950+950x9
      - series: 'levee_load_seconds_bucket{keyspace="items", tier="local", le="0.5"}'
        values: 0+1000x90
      - series: 'levee_load_seconds_bucket{keyspace="items", tier="local", le="+Inf"}'
        values: 0+1000x90
      - series: 'levee_load_seconds_bucket{keyspace="other", tier="local", le="0.2"}'
        values: 0+995x90
      - series: 'levee_load_seconds_bucket{keyspace="other", tier="local", le="0.5"}'
        values: 0+1000x90
      - series: 'levee_load_seconds_bucket{keyspace="other", tier="local", le="+Inf"}'
        values: 0+1000x90
    alert_rule_test:
      - alertname: LeveeLoadsSlow
        eval_time: 79m
      - alertname: LeveeLoadsSlow
        eval_time: 90m
        exp_alerts:
          - exp_labels: { keyspace: items, tier: local, severity: warning }
            exp_annotations:
              summary: The p99 of loads beneath the local tier of items is over 200 ms.

  # Open and probing, and open for a moment.
  - interval: 1m
    input_series:
      - series: 'levee_breaker_state{layer="origin"}'
        values: 0x80 1x7 2 1
      - series: 'levee_breaker_refusals_total{layer="origin"}'
        values: 0x80 100+100x9
      - series: 'levee_breaker_state{layer="other"}'
        values: 0x89 1
      - series: 'levee_breaker_refusals_total{layer="other"}'
        values: 0x89 100
    alert_rule_test:
      - alertname: LeveeCircuitOpen
        eval_time: 79m
      - alertname: LeveeCircuitOpen
        eval_time: 90m
        exp_alerts:
          - exp_labels: { layer: origin, severity: critical }
            exp_annotations:
              summary: The circuit to origin has not closed for 2 minutes.

  # Stuck, and in passing.
  - interval: 1m
    input_series:
      - series: 'levee_redis_unconfirmed_invalidations{keyspace="items"}'
        values: 0x80 3x9
      - series: 'levee_redis_unconfirmed_invalidations{keyspace="other"}'
        values: 0x87 2 0 1
    alert_rule_test:
      - alertname: LeveeInvalidationsUnconfirmed
        eval_time: 79m
      - alertname: LeveeInvalidationsUnconfirmed
        eval_time: 90m
        exp_alerts:
          - exp_labels: { keyspace: items, severity: warning }
            exp_annotations:
              summary: Invalidations of items are not reaching Redis, so other instances may serve old values.
