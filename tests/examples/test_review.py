def test_the_manual_takes_a_stuck_refund_to_its_end_and_back(checkout):
    approve_me, approve, look, finish, undo = checkout.commands("docs/guides/reviewing.md")
    out = checkout.root / "examples/review/out"

    asked = checkout.shell(approve_me, "examples/review")
    assert "large-refund" in asked and "exit status 3" in asked and not out.exists()
    doubted = checkout.shell(approve + look, "examples/review")
    assert "in_doubt" in doubted and "refunded 24900 cents" in doubted
    finished = checkout.shell(finish, "examples/review")
    assert "Plan refund-2077: success" in finished and "chose done: On the statement" in finished
    assert (out / "outbox.txt").read_text() == "To customer@example.com: Your refund re_1 is on its way.\n"

    undone = checkout.shell(undo, "examples/review")
    assert all(words in undone for words in ("will be undone with cards.reverse", "undone: refund", "applied: mail"))
    assert [line[:14] for line in (out / "statement.txt").read_text().splitlines()] == [
        "re_1: refunded",
        "re_1: reversed",
    ]
    assert "4000056655665556" not in asked + doubted + finished + undone
