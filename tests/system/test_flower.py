import json
import socket
import sys
from pathlib import Path

import celery
import pytest

from support.bank import refusal
from support.deployment import send
from support.flower import Flower
from support.processes import until

CARD = "card-4000-1234"


@pytest.mark.slow
def test_steps_are_named_tasks_with_no_data_on_loopback(site, bank):
    site.start()
    flower = Flower(site)

    def finished_steps():
        steps = dict(flower.steps())
        return len(steps) == 4 and set(steps.values()) <= {"SUCCESS", "FAILURE"} and steps

    def names_counted():
        stats = [worker.get("stats", {}) for worker in flower.api("workers?refresh=1").values()]
        return len(names := sorted(name for one in stats for name in one.get("total", ()))) >= 3 and names

    echo = {"step_id": "say", "tool": "py.echo", "args": {"data": CARD}}
    bank.plan("send", "refused", refusal(422))
    site.submit(echo, send("paid") | {"args": {"ref": "paid", "cents": 1, "card": CARD}}, plan_id="by-client")
    plan = {"plan_id": "by-celery", "inputs": {"card": CARD}, "steps": [echo, send("refused")]}
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        app.send_task("planward.dispatch", [plan], queue="planward")

    assert until(finished_steps) == {
        "by-client / say / py.echo": "SUCCESS",
        "by-client / paid / bank.send": "SUCCESS",
        "by-celery / say / py.echo": "SUCCESS",
        "by-celery / refused / bank.send": "FAILURE",
    }
    # Both keep these for as long as they run, so there must be no name for each plan.
    assert until(names_counted) == ["bank.send", "planward.dispatch", "py.echo"]
    assert until(names_counted) == flower.api("task/types")["task-types"]
    shown = json.dumps([flower.api("tasks"), flower.api("workers?refresh=1")])
    assert [word for word in (CARD, "cents", "booked", "answered 422") if word in shown] == []
    if sys.platform == "linux":
        sockets = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
        listening = [row[1] for row in sockets if row[1].endswith(f":{flower.port:04X}") and row[3] == "0A"]
        assert listening == [f"0100007F:{flower.port:04X}"]  # 127.0.0.1, and no other address


def test_an_undo_is_named_as_one_and_is_no_success_unless_it_ran(site, bank):
    site.start(tools={"bank.send": {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}})
    flower = Flower(site)
    bank.plan("send", "refused", refusal(422))
    site.submit(send("back"), send("kept", "bank.send_idempotent"), send("refused"), plan_id="p", on_failure="rollback")

    def undos():
        found = {name: state for name, state in flower.steps() if ":undo" in name and state in ("SUCCESS", "FAILURE")}
        return len(found) == 2 and found

    assert until(undos) == {
        "p / kept:undo / undo of bank.send_idempotent": "FAILURE",
        "p / back:undo / undo of bank.send": "SUCCESS",
    }


def test_it_says_when_the_port_is_taken(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = site.cli("flower", "--port", str(port))

    assert refused.returncode == 1
    assert refused.stderr == f"Flower cannot start on 127.0.0.1:{port}: Address already in use.\n"
