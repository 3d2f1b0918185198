steps:
  - id: charge
    tool: provider.charge
    args:
      invoice: ${inputs.number}
      cents: ${inputs.cents}

  - id: record
    tool: provider.record
    args:
      invoice: ${inputs.number}
      charge: ${steps.charge.output.id}

  - id: mail # last, since it cannot be undone
    tool: provider.mail
    args:
      invoice: ${inputs.number}
outputs:
  cents: ${steps.charge.output.cents}
