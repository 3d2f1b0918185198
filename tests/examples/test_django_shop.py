import signal
import sqlite3
from contextlib import closing

from support.processes import until

FOLDER = "examples/django_shop"


def test_the_readme_charges_and_mails_only_the_order_that_commits(checkout, site):
    order, start, look = checkout.commands(f"{FOLDER}/README.md")
    ordered = checkout.shell(order, FOLDER)
    assert "order-1\n" in ordered and "The order is rolled back" in ordered

    honcho = site.spawn("sh", "-c", f"cd {FOLDER} && exec {start}")
    try:
        until(lambda: "plan_ended" in honcho.output() or honcho.poll() is not None, timeout=60)
        seen = checkout.shell(look, FOLDER)
    finally:
        honcho.send_signal(signal.SIGTERM)
        honcho.wait(60)

    assert "Plan order-1: success" in seen and "order-2" not in seen and "bob@" not in seen
    assert (seen.count("To: ada@example.com"), seen.count("Payment 1: 4200 cents.")) == (1, 1)
    with closing(sqlite3.connect(checkout.root / FOLDER / "out/shop.db")) as shop:
        assert shop.execute("SELECT order_id FROM shop_payment").fetchall() == [(1,)]
        assert shop.execute("SELECT * FROM planward_pending_plans").fetchall() == []
