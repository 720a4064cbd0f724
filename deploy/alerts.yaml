# Every web process reports the whole service, so these rules take the max, never the sum.
groups:
  - name: cutlayer
    rules:
      - alert: CutlayerDown
        expr: absent(cutlayer_room_bytes)
        for: 1m
        annotations: { summary: No web process can read the queue. }
      - alert: CutlayerRedisCanLoseJobs
        expr: max(cutlayer_redis_faults) > 0
        annotations: { summary: "Redis evicts, or keeps no log. `cutlayer status` says which." }
      - alert: CutlayerPoolHasNoWorker
        expr: max by (pool) (cutlayer_jobs_unfinished) > 0 and max by (pool) (cutlayer_workers) == 0
        for: 5m
        annotations: { summary: "Pool {{ $labels.pool }} has jobs and no worker." }
      - alert: CutlayerJobsAreOld
        expr: max by (pool) (cutlayer_oldest_job_seconds) > 60
        for: 5m
        annotations: { summary: "Jobs in pool {{ $labels.pool }} wait for over a minute." }
      - alert: CutlayerJobsFail
        expr: max by (model) (increase(cutlayer_jobs_ended_total{status="failed"}[10m])) > 10
        annotations: { summary: "Jobs of {{ $labels.model }} are failing." }
      - alert: CutlayerHeadWillNotLoad
        expr: max(cutlayer_broken_heads) > 0
        for: 2m
        annotations: { summary: "A head will not load. `cutlayer status` says why." }
      - alert: CutlayerNearlyFull
        expr: min(cutlayer_room_bytes) < 200e6
        for: 5m
        annotations: { summary: Under 200 MB of memory or disk is left for new jobs. }
      - alert: CutlayerLedgerIsAway
        expr: max(cutlayer_ledger_up) == 0 or max(cutlayer_ledger_lag_seconds) > 30
        for: 1m
        annotations: { summary: "Ended jobs are piling up in Redis. `cutlayer status` says why." }
      - alert: CutlayerRefusesJobs
        expr: max by (cause) (increase(cutlayer_limit_refusals_total{cause!~"subject-.*"}[5m])) > 0
        for: 10m
        annotations: { summary: "A limit keeps refusing requests: {{ $labels.cause }}." }
      - alert: CutlayerWebhooksAreLate
        expr: max(cutlayer_webhooks_overdue_seconds) > 60
        for: 5m
        annotations: { summary: Due webhooks are not being sent. }
