# A plan with an id runs once, however often it is sent. Change the id to run it anew.
plan_id: restock-1
goal: Fill the shelf with lamps
inputs:
  item: lamp
steps:
  - step_id: shelf
    tool: shelf.count
    args:
      item: ${inputs.item}

  - step_id: order
    tool: supplier.order
    when: ${steps.shelf.output.missing} > 0
    args:
      item: ${inputs.item}
      units: ${steps.shelf.output.missing}
