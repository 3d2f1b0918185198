# For `promtool test rules`. Each check lists every alert that fires, so one that should not fails it too.
rule_files: [../../config/alerts.yml]
evaluation_interval: 1m

tests:
  - name: an outage pages, until soon after it has ended
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x385}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+100x420}
      - {series: 'planward_slo_bad_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0x360 100+100x14 1500x45}
      - {series: 'planward_slo_budget_ratio{job="p",tool="pay",version="1",objective="errors"}', values: 0.01x420}
    promql_expr_test:
      - expr: &firing count by (alertname, severity, tool, queue) (ALERTS{alertstate="firing"})
        eval_time: 365m
      - expr: *firing
        eval_time: 373m
        exp_samples:
          - {labels: '{alertname="PlanwardBudgetBurnsFast",severity="page",tool="pay"}', value: 1}
      - expr: *firing
        eval_time: 385m

  - name: a burn of 8 pages only once it has lasted for hours
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x640}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+100x660}
      - {series: 'planward_slo_bad_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0x360 8+8x300}
      - {series: 'planward_slo_budget_ratio{job="p",tool="pay",version="1",objective="errors"}', values: 0.01x660}
    promql_expr_test:
      - expr: *firing
        eval_time: 420m
      - expr: *firing
        eval_time: 540m
        exp_samples:
          - {labels: '{alertname="PlanwardBudgetBurnsSlowly",severity="ticket",tool="pay"}', value: 1}
      - expr: *firing
        eval_time: 640m
        exp_samples:
          - {labels: '{alertname="PlanwardBudgetBurnsFast",severity="page",tool="pay"}', value: 1}
          - {labels: '{alertname="PlanwardBudgetBurnsSlowly",severity="ticket",tool="pay"}', value: 1}

  - name: a burn of 2 is a ticket
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x90}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+100x90}
      - {series: 'planward_slo_bad_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+2x90}
      - {series: 'planward_slo_budget_ratio{job="p",tool="pay",version="1",objective="errors"}', values: 0.01x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="PlanwardBudgetBurnsSlowly",severity="ticket",tool="pay"}', value: 1}

  - name: a burn below 1 is nothing
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x90}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+1000x90}
      - {series: 'planward_slo_bad_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+9x90}
      - {series: 'planward_slo_budget_ratio{job="p",tool="pay",version="1",objective="errors"}', values: 0.01x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 90m

  - name: two bad calls of a quiet tool are nothing
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x90}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0x10 2x80}
      - {series: 'planward_slo_bad_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0x10 2x80}
      - {series: 'planward_slo_budget_ratio{job="p",tool="pay",version="1",objective="errors"}', values: 0.01x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m
      - expr: *firing
        eval_time: 90m

  - name: a loose objective still pages when every call is bad
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x10}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+10x10}
      - {series: 'planward_slo_bad_calls_total{job="p",tool="pay",version="1",objective="errors"}', values: 0+10x10}
      - {series: 'planward_slo_budget_ratio{job="p",tool="pay",version="1",objective="errors"}', values: 0.2x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PlanwardBudgetBurnsFast",severity="page",tool="pay"}', value: 1}

  - name: workers are not added up, and one that goes resets nothing
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x30}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors",instance="old"}', values: 9050+10x9 9300 stale}
      - {series: 'planward_slo_calls_total{job="p",tool="pay",version="1",objective="errors",instance="new"}', values: _x4 9040+10x6 9290 9310+10x18}
    promql_expr_test:
      - expr: sum(planward:slo_calls_total)
        eval_time: 10m
        exp_samples: [{labels: '{}', value: 9300}]
      - expr: sum(resets(planward:slo_calls_total[1h]))
        eval_time: 30m
        exp_samples: [{labels: '{}', value: 0}]

  - name: the last worker goes
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x5 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="PlanwardNoWorker",severity="page"}', value: 1}

  - name: an exporter is left but no worker
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x9}
      - {series: 'planward_workers{job="p"}', values: 1x5 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="PlanwardNoWorker",severity="page"}', value: 1}

  - name: one worker loses Redis, and then all do
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p",instance="a"}', values: 0x20}
      - {series: 'planward_store_up{job="p",instance="b"}', values: 1x15 0x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PlanwardWorkerCutOff",severity="ticket"}', value: 1}
      - expr: *firing
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="PlanwardStoreUnreachable",severity="page"}', value: 1}

  - name: the store fills
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x86}
      - {series: 'planward_store_memory_bytes{job="p"}', values: 80x40 90x40 101x5}
      - {series: 'planward_store_watermark_bytes{job="p"}', values: 100x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="PlanwardStoreFilling",severity="ticket"}', value: 1}
      - expr: *firing
        eval_time: 86m
        exp_samples:
          - {labels: '{alertname="PlanwardStoreFilling",severity="ticket"}', value: 1}
          - {labels: '{alertname="PlanwardStoreFull",severity="page"}', value: 1}

  - name: a store with no watermark is never full
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x40}
      - {series: 'planward_store_memory_bytes{job="p"}', values: 80x40}
      - {series: 'planward_store_watermark_bytes{job="p"}', values: 0x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m

  - name: steps, timers and a webhook fall behind, while unread results are no trouble
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x25}
      - {series: 'planward_queue_lag_seconds{job="p",kind="steps",queue="planward.steps"}', values: 0+60x25}
      - {series: 'planward_queue_lag_seconds{job="p",kind="results",queue="planward.results"}', values: 9000+60x25}
      - {series: 'planward_queue_lag_seconds{job="p",kind="webhook",queue="crm"}', values: 0+60x25}
      - {series: 'planward_timer_lag_seconds{job="p"}', values: 0x15 60+60x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 9m
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="PlanwardWorkWaits",severity="page",queue="planward.steps"}', value: 1}
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="PlanwardWorkWaits",severity="page",queue="planward.steps"}', value: 1}
          - {labels: '{alertname="PlanwardWebhookBehind",severity="ticket",queue="crm"}', value: 1}
          - {labels: '{alertname="PlanwardTimersLate",severity="page"}', value: 1}

  - name: a breaker whose probes keep failing, and one that nobody calls any more
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x20}
      - {series: 'planward_breaker_state{job="p",tool="pay"}', values: 1x20}
      - {series: 'planward_tool_errors_total{job="p",tool="pay"}', values: 5+2x20}
      - {series: 'planward_breaker_state{job="p",tool="idle"}', values: 2x20}
      - {series: 'planward_tool_errors_total{job="p",tool="idle"}', values: 0 5x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PlanwardBreakerOpen",severity="ticket",tool="pay"}', value: 1}

  - name: a case waits
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x10}
      - {series: 'planward_oldest_escalation_age_seconds{job="p"}', values: 14000+60x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PlanwardEscalationWaits",severity="ticket"}', value: 1}

  - name: messages are dropped for a while
    interval: 1m
    input_series:
      - {series: 'planward_store_up{job="p"}', values: 1x25}
      - {series: 'planward_dropped_messages_total{job="p",queue="planward.results"}', values: 7x5 20x25}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="PlanwardMessagesDropped",severity="ticket",queue="planward.results"}', value: 1}
      - expr: *firing
        eval_time: 25m
