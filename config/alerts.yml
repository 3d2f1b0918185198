# Prometheus rules for Planward. See docs/reference/metrics.md.
#
# Every worker exports the same series, for its whole installation. So these take the max of instances, never the
# sum, and tell installations apart by `job`. If you watch several, give PlanwardNoWorker an
# absent(planward_store_up{job="…"}) for each.

groups:
  - name: planward-objectives
    rules:
      # One counter that outlives workers. Looking back keeps it from falling when the freshest of them goes.
      - record: planward:slo_calls_total
        expr: max by (job, tool, version, objective) (max_over_time(planward_slo_calls_total[2m]))
      - record: planward:slo_bad_calls_total
        expr: max by (job, tool, version, objective) (max_over_time(planward_slo_bad_calls_total[2m]))
      - record: planward:slo_budget_ratio
        expr: max by (job, tool, version, objective) (planward_slo_budget_ratio)

      # At a burn rate of 1, just as many calls are bad as the objective allows.
      - record: planward:slo_burn_rate:5m
        expr: rate(planward:slo_bad_calls_total[5m]) / rate(planward:slo_calls_total[5m]) / planward:slo_budget_ratio
      - record: planward:slo_burn_rate:30m
        expr: rate(planward:slo_bad_calls_total[30m]) / rate(planward:slo_calls_total[30m]) / planward:slo_budget_ratio
      - record: planward:slo_burn_rate:1h
        expr: rate(planward:slo_bad_calls_total[1h]) / rate(planward:slo_calls_total[1h]) / planward:slo_budget_ratio
      - record: planward:slo_burn_rate:6h
        expr: rate(planward:slo_bad_calls_total[6h]) / rate(planward:slo_calls_total[6h]) / planward:slo_budget_ratio
      - record: planward:slo_burn_rate:3d
        expr: rate(planward:slo_bad_calls_total[3d]) / rate(planward:slo_calls_total[3d]) / planward:slo_budget_ratio

      # 2% of 30 days' budget in an hour, or 5% in six. The short windows end the alert soon after the trouble. A loose
      # objective cannot burn that fast, so nine bad calls in ten always count. Fewer than five bad calls never do.
      - alert: PlanwardBudgetBurnsFast
        expr: |
          (
            planward:slo_burn_rate:1h > clamp_max(0.9 / planward:slo_budget_ratio, 14.4)
            and planward:slo_burn_rate:5m > clamp_max(0.9 / planward:slo_budget_ratio, 14.4)
            and increase(planward:slo_bad_calls_total[1h]) >= 5
          ) or (
            planward:slo_burn_rate:6h > clamp_max(0.9 / planward:slo_budget_ratio, 6)
            and planward:slo_burn_rate:30m > clamp_max(0.9 / planward:slo_budget_ratio, 6)
            and increase(planward:slo_bad_calls_total[6h]) >= 5
          )
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.tool }} is far outside its {{ $labels.objective }} objective."
          action: >-
            See planward slo {{ $labels.tool }} --window 1h, and look at the service behind the tool.
            To spare it, planward hold --tool {{ $labels.tool }} makes its steps wait.

      - alert: PlanwardBudgetBurnsSlowly
        expr: |
          planward:slo_burn_rate:3d > 1
          and planward:slo_burn_rate:6h > 1
          and increase(planward:slo_bad_calls_total[3d]) >= 5
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "At this rate {{ $labels.tool }} will miss its {{ $labels.objective }} objective."
          action: See planward slo {{ $labels.tool }} --window 3d. Fix the service, or set an objective that it can meet.

  - name: planward-service
    rules:
      # Workers are the exporters, so when the last one goes the series go too.
      - alert: PlanwardNoWorker
        expr: max by (job) (planward_workers) == 0 or absent(planward_store_up)
        for: 2m
        labels: {severity: page}
        annotations:
          summary: No worker is running, or none can be scraped.
          action: Start one with planward worker --metrics-port, or read why it exited. Plans wait meanwhile.

      - alert: PlanwardStoreUnreachable
        expr: max by (job) (planward_store_up) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No worker can reach Redis.
          action: Bring Redis back with its data. Leave the workers running, since they hold outcomes to record.

      - alert: PlanwardWorkerCutOff
        expr: planward_store_up == 0 and on (job) max by (job) (planward_store_up) == 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} cannot reach Redis, though others can."
          action: Check its network and its PLANWARD_REDIS_URL. The others have taken over its steps.

      - alert: PlanwardStoreFull
        expr: max by (job) (planward_store_memory_bytes / (planward_store_watermark_bytes > 0)) >= 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Redis is past its watermark, so new plans are refused.
          action: Raise maxmemory or shorten retention. planward doctor says how to make room.

      - alert: PlanwardStoreFilling
        expr: max by (job) (planward_store_memory_bytes / (planward_store_watermark_bytes > 0)) > 0.85
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Redis is near the watermark at which new plans are refused.
          action: Raise maxmemory or shorten retention, and look for a queue that nobody reads.

      - alert: PlanwardWorkWaits
        expr: max by (job, queue) (planward_queue_lag_seconds{kind=~"plans|backlog|steps"}) > 300
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Work has waited over five minutes in {{ $labels.queue }}."
          action: Check with planward doctor that a worker reads this queue. If one does, add workers or --concurrency.

      - alert: PlanwardTimersLate
        expr: max by (job) (planward_timer_lag_seconds) > 60
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Retries, sleeps and the steps of dead workers are not being woken.
          action: Look for errors in the workers' logs, and check that Redis takes writes.

      - alert: PlanwardBreakerOpen
        expr: |
          max by (job, tool) (planward_breaker_state) > 0
          and max by (job, tool) (increase(planward_tool_errors_total[10m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.tool }} keeps failing, and its circuit breaker holds its steps back."
          action: Fix the service or its credentials. Steps give up once they have waited for max_wait.

      - alert: PlanwardEscalationWaits
        expr: max by (job) (planward_oldest_escalation_age_seconds) > 4 * 3600
        labels: {severity: ticket}
        annotations:
          summary: An escalation has waited over four hours for a person.
          action: Go through the open escalations with planward review.

      - alert: PlanwardWebhookBehind
        expr: max by (job, queue) (planward_queue_lag_seconds{kind="webhook"}) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The webhook {{ $labels.queue }} is over 15 minutes behind."
          action: Fix its receiver. The workers' logs say how it answers.

      - alert: PlanwardMessagesDropped
        expr: max by (job, queue) (increase(planward_dropped_messages_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.queue }} has dropped messages that it could not deliver."
          action: >-
            Start its consumer, fix its receiver or raise max_unread.
            planward replay publishes a plan's StateChanges to a results queue again.
