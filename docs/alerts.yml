# Prometheus alert rules for tower-levee. docs/observability.md describes the metrics.
groups:
  - name: tower-levee
    rules:
      # Operations that skip a failing Redis count as errors, or an open breaker would hide the outage.
      - alert: LeveeRedisErrors
        expr: |
          sum by (job, layer) (rate(levee_redis_errors_total[5m]) + rate(levee_redis_skipped_total[5m]))
            / sum by (job, layer) (rate(levee_redis_commands_total[5m]) + rate(levee_redis_skipped_total[5m]))
            > 0.01
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of the operations on {{ $labels.layer }} fail or are skipped.

      - alert: LeveeOriginRateTripled
        expr: |
          sum by (job, layer) (rate(levee_origin_calls_total[5m])) > 1
            and sum by (job, layer) (rate(levee_origin_calls_total[5m]))
            > 3 * sum by (job, layer) (rate(levee_origin_calls_total[1h] offset 15m))
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Calls to {{ $labels.layer }} are over three times those of the hour before.

      - alert: LeveeHotKeysJumped
        expr: |
          max by (job, keyspace) (levee_hot_keys)
            > 10 + 2 * max by (job, keyspace) (avg_over_time(levee_hot_keys[1h] offset 15m))
        for: 2m
        labels:
          severity: info
        annotations:
          summary: The number of hot keys in {{ $labels.keyspace }} has more than doubled.

      - alert: LeveeLocalHitRatioFalling
        expr: |
          sum by (job, keyspace) (rate(levee_cache_hits_total{tier="local"}[5m]))
            / (sum by (job, keyspace) (
                rate(levee_cache_hits_total{tier="local"}[5m]) + rate(levee_cache_misses_total{tier="local"}[5m])
              ) > 1)
          <
          sum by (job, keyspace) (rate(levee_cache_hits_total{tier="local"}[1h] offset 15m))
            / sum by (job, keyspace) (
                rate(levee_cache_hits_total{tier="local"}[1h] offset 15m)
                + rate(levee_cache_misses_total{tier="local"}[1h] offset 15m)
              )
            - 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The local hit ratio of {{ $labels.keyspace }} is over 10 points below that of the hour before.

      # Needs histogram buckets, with a bound at 0.2.
      - alert: LeveeLoadsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, keyspace, tier, le) (rate(levee_load_seconds_bucket[5m]))) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The p99 of loads beneath the {{ $labels.tier }} tier of {{ $labels.keyspace }} is over 200 ms.

      # A breaker passes through half-open for each probe, so this asks whether it has closed at all.
      - alert: LeveeCircuitOpen
        expr: |
          max by (job, layer) (min_over_time(levee_breaker_state[2m])) > 0
            and sum by (job, layer) (rate(levee_breaker_refusals_total[2m])) > 0
        labels:
          severity: critical
        annotations:
          summary: The circuit to {{ $labels.layer }} has not closed for 2 minutes.

      - alert: LeveeInvalidationsUnconfirmed
        expr: max by (job, keyspace) (min_over_time(levee_redis_unconfirmed_invalidations[2m])) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Invalidations of {{ $labels.keyspace }} are not reaching Redis, so other instances may serve old values.
