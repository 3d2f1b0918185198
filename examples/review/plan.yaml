plan_id: refund-2077
goal: Refund a desk that never arrived
steps:
  - step_id: refund
    tool: cards.refund
    args: {card: "4000056655665556", cents: 24900}

  - step_id: mail
    tool: mail.send
    args:
      to: customer@example.com
      text: Your refund ${steps.refund.output.refund_id} is on its way.
