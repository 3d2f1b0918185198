import sqlite3
from contextlib import closing

from planward.store.redis.embedded import server_program
from support.processes import RedisServer


def refunds(checkout):
    with closing(sqlite3.connect(checkout.root / "examples/refund/out/shop.db")) as shop:
        return shop.execute("SELECT order_id, cents FROM refunds").fetchall()


def test_its_commands_refund_the_order_and_another_plan_does_not(checkout):
    [commands] = checkout.commands("examples/refund/README.md")
    another = "sed s/refund-1042/another/ plan.yaml | planward run -"

    printed = checkout.shell(commands + another, "examples/refund")

    assert "Refund 1: EUR 34.50" in printed
    assert "done before, by another step or plan" in printed
    assert refunds(checkout) == [(1042, 3450)]


def test_the_shipped_configurations_refuse_bad_refunds(checkout, site):
    server = site.write("server", f'#!/bin/sh\nexec "{server_program()}" "{site.folder}/config/redis.conf" "$@"')
    (site.folder / server).chmod(0o700)
    site.env["PLANWARD_CONFIG"] = "config/planward.yaml"
    site.start(redis=RedisServer(site.folder / "redis", program=str(site.folder / server)))

    too_much = site.run({"tool": "shop.refund", "args": {"order_id": 1043, "cents": 5901}})
    unknown = site.run({"tool": "shop.refund", "args": {"order_id": 7, "cents": 1}})

    assert (too_much.error.kind, unknown.error.kind) == ("rejected", "not_found")
    assert refunds(checkout) == []
