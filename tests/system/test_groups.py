"""Groups, procedures and continuing, on real workers."""

import signal
from typing import get_args

import pytest

from planward import PlanwardError, fault_points
from planward.service import Service
from planward.store.redis import retention, workers
from support.bank import refusal
from support.deployment import balance, send
from support.processes import until

pytestmark = pytest.mark.slow

UNDO = {"bank.send_findable": {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}}
INVOICE = {
    "steps": [
        {"id": "total", "compute": {"cents": "${inputs.n} * 100 + 1"}},
        send("charge-${inputs.n}", "bank.send_findable", "${steps.total.output.cents}", step_id="charge"),
        balance("main", step_id="poll", poll={"until": "${output.balance} > 0"}),
        {"sleep": "2020-01-01T00:00:00Z"},
        send("record-${inputs.n}", "bank.send_keyed", step_id="record"),
    ]
}


@pytest.mark.parametrize("executor", ["celery", "inline"])
def test_a_continued_billing_run_survives_a_kill_at_each_fault_point(site, bank, executor):
    procedures = {"billing.invoice": {"file": site.write("invoice.json", INVOICE)}}
    client = site.start(workers=0, lease="1s", executor=executor, procedures=procedures, tools=UNDO)
    points = [point for point in get_args(fault_points.Point) if point.split("_")[-1] not in ("taken", "publish")]
    numbers = list(range(len(points) + 1))
    invoices = {"id": "all", "for_each": numbers, "parallel": 1, "tool": "billing.invoice", "args": {"n": "${item}"}}
    for number in numbers[1::2]:
        bank.plan("send", f"record-{number}", *[refusal(402)] * 3)

    def run_until_killed_at(point, job):
        assert site.add_worker(env={"FAULT": f"SIGKILL:{point}:{job}:1"}).wait(60) == -signal.SIGKILL

    site.submit(invoices | {"for_each": [0]}, {"wait_for": "never"}, plan_id="old")
    run_until_killed_at("after_call", "all[0].charge")
    site.submit(invoices | {"on_failure": "rollback"}, plan_id="new", continues="old")
    for point in ("before_publish", "after_publish") if executor == "celery" else ():
        run_until_killed_at(point, "")
    for number, point in enumerate(points, 1):
        run_until_killed_at(point, f"all[{number}].charge:undo" if number % 2 else f"all[{number}].record")
    site.add_worker()

    plan = site.ended("new")
    assert (plan.status, client.status("old").status, client.escalations()) == ("success", "cancelled", [])
    assert plan.steps["all[0].charge"].deduplicated
    assert bank.refs() == [f"{name}-{number}" for number in numbers[::2] for name in ("charge", "record")]


def test_an_old_plans_callback_reaches_the_new_one_which_keeps_it_until_it_is_erased(site, bank):
    client = site.start(public_url="https://example.com")
    steps = send("${callbacks.ready}", step_id="a"), {"id": "wait", "wait_for": "ready"}
    site.submit(*steps, plan_id="old")
    [url] = until(bank.refs)
    site.submit(*steps, {"wait_for": "go"}, plan_id="new", continues="old")
    site.ended("old")
    site.connection.skew = 8 * 86400
    retention.expire(site.connection, workers.storage(site.connection))
    token = url.rpartition("/")[2]
    with Service(site.redis.url) as service:
        with pytest.raises(PlanwardError, match="no such callback"):
            service.call_back(token[:-32] + "0" * 32, None)
        service.call_back(token, {"state": "up"})
    assert until(lambda: client.status("new").steps["wait"].output) == {"state": "up"} and bank.refs() == [url]

    with pytest.raises(PlanwardError, match="Erase that one"):
        client.erase("old", by="ida")
    client.cancel("new", by="ida")
    client.erase("new", by="ida")
    with pytest.raises(PlanwardError, match="was erased"):
        client.status("old")
