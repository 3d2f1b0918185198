goal: Bill the invoices that are due
inputs:
  scheduled_at: "2000-01-01T00:00:00Z" # the schedule replaces it
steps:
  - id: due
    tool: provider.due
    args:
      before: ${inputs.scheduled_at}

  - id: invoices
    for_each: ${steps.due.output}
    parallel: 16
    tool: billing.invoice
    args:
      number: ${item.number}
      cents: ${item.cents}
    on_failure: rollback # of that invoice alone, whose output is then null

  - id: total
    compute:
      invoices: size(${steps.invoices.output}.filter(one, one != null))
      cents: sum(${steps.invoices.output}.map(one, one != null, one.cents))
outputs:
  invoices: ${steps.total.output.invoices}
  cents: ${steps.total.output.cents}
