def test_each_invoice_is_whole_or_undone_after_a_killed_worker(checkout):
    [command] = checkout.commands("examples/billing/README.md")

    printed = checkout.shell(f"echo 'lease: 2s' >> planward.yaml; {command.strip()} --invoices 50", "examples/billing")

    assert "41 whole, 5 declined, 4 undone, 0 broken, 0 charged twice" in printed
    assert "the plan's status is success" in printed
