plan_id: report-1042
goal: Tell the warehouse about a broken delivery
inputs:
  order_id: 1042
steps:
  - step_id: issue
    tool: gitea.open_issue
    args:
      title: Order ${inputs.order_id} arrived broken
      body: Please check how this item is packed.

  - step_id: comment
    tool: gitea.comment
    args:
      number: ${steps.issue.output.number}
      body: Reported by plan ${plan_id}.
