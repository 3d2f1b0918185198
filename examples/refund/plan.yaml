plan_id: refund-1042
goal: Refund an order that arrived broken
inputs:
  order_id: 1042
steps:
  - step_id: order
    tool: shop.get_order
    args:
      order_id: ${inputs.order_id}

  - step_id: refund
    tool: shop.refund
    args:
      order_id: ${inputs.order_id}
      cents: ${steps.order.output.cents}

  - step_id: receipt
    tool: shop.write_receipt
    args:
      order_id: ${inputs.order_id}
      customer: ${steps.order.output.customer}
      refund_id: ${steps.refund.output.refund_id}
      cents: ${steps.refund.output.cents}
