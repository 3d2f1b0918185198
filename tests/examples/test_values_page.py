def test_the_refund_is_made_once_however_it_is_spelled(checkout):
    site, [tools] = checkout.site, checkout.blocks("docs/reference/values.md", "python")
    site.start(modules=[site.write("refunds.py", tools)])
    calls = [
        {"email": "Ida@Example.com", "amount": "19.90"},
        {"email": "ida@example.com", "amount": 19.9, "currency": "EUR", "reason": "Again"},
        {"email": "ida@example.com", "amount": 19.9, "currency": "USD"},
    ]
    first, again, other = (site.run({"tool": "shop.refund", "args": args}).steps["1"] for args in calls)
    assert (first.status, first.deduplicated, again.deduplicated) == ("success", False, True)
    assert other.error.kind == "key_conflict"
