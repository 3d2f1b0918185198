modules: [tools.py]
rules:
  - name: large-refund
    tool: cards.refund
    when: ${args.cents} > 10000
    then: require_approval
