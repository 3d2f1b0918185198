"""Branches, fan-out and limits across real workers."""

import pytest

from support.bank import HANG
from support.deployment import balance, send
from support.processes import until


def test_branches_run_side_by_side_and_join_once(site, bank):
    site.start(workers=2)
    branches = [f"b{n}" for n in range(5)]
    for name in branches:
        bank.plan("send", name, HANG)
    plan_id = site.submit(*(send(name, needs=[]) for name in branches), send("join", needs=branches))
    until(lambda: bank.busy == 5)
    bank.wake.set()
    assert (site.ended(plan_id).status, bank.refs()[5:]) == ("success", ["join"])


@pytest.mark.slow
def test_a_fan_out_survives_a_worker_and_pays_each_item_once(site, bank):
    site.start(workers=2, lease="1s")
    site.await_workers(2)
    bank.delay = 0.01
    refs = [f"r{n}" for n in range(200)]
    plan_id = site.submit(send("${item}", "bank.send_keyed", step_id="all", for_each=refs, parallel=12))
    until(lambda: len(bank.transfers) > 50)
    site.workers[0].crash()
    assert [transfer["ref"] for transfer in site.ended(plan_id).steps["all"].output] == refs
    assert len(bank.transfers) == 200


def test_a_line_for_slots_holds_no_thread_and_delays_no_other_tool(site, bank):
    client = site.start(workers=0, tools={"bank.send": {"concurrency": 2}})
    for _ in range(2):
        site.add_worker("--concurrency", "3")
    for n in range(20):
        bank.plan("send", f"t{n}", HANG)
    plans = [site.submit(send(f"t{n}")) for n in range(20)]

    def waiting():
        return [step.waiting_on for plan_id in plans for step in client.status(plan_id).steps.values()]

    until(lambda: waiting().count("a free slot of bank.send") == 18 and bank.busy == 2)
    assert site.run(balance("other")).status == "success"
    bank.busiest = 0
    bank.wake.set()
    assert [site.ended(plan_id).status for plan_id in plans] == ["success"] * 20 and bank.busiest <= 2


def test_a_deadline_and_a_sleep_need_no_worker_to_keep_them(site, bank):
    client = site.start()
    late = site.submit({"wait_for": "never"}, send("late"), deadline="1s")
    sleeper = site.submit({"sleep": "1s"}, send("rested"))
    until(lambda: client.status(sleeper).steps["1"].status not in ("pending", "queued"))
    site.workers[0].crash()
    site.add_worker()
    assert (site.ended(late).error.kind, site.ended(sleeper).status, bank.refs()) == ("deadline", "success", ["rested"])
