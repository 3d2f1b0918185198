"""Real workers on a Redis that comes back with less than it had. tests/machine/test_rewinds.py has the details."""

import shutil

import pytest

from planward.store.redis import keys
from support.bank import HANG
from support.deployment import send
from support.processes import until

TOOLS = ["bank.send", "bank.send_keyed", "bank.send_findable"]
PLAN = {"plan_id": "order-1", "steps": [send(tool[5:], tool) for tool in TOOLS]}
REFS = [tool[5:] for tool in TOOLS]


def back_up(site):
    """Returns what restores the backup."""
    files, backup = site.redis.folder / "appendonlydir", site.folder / "backup"
    shutil.copytree(files, backup)

    def restore():
        site.redis.crash()
        shutil.rmtree(files)
        shutil.copytree(backup, files)
        site.redis.start()

    return restore


def await_a_look(site):
    """Until the worker has begun and finished a look at the store."""
    for _ in range(2):
        seen = site.redis.client.zrange(keys.WITNESSES, 0, -1, withscores=True)
        until(lambda seen=seen: site.redis.client.zrange(keys.WITNESSES, 0, -1, withscores=True) != seen)


def rewound(site):
    [case] = until(lambda: [case for case in site.client.escalations() if case.reason == "store_rewound"])
    return case


@pytest.mark.parametrize("pool", ["threads", "prefork"])
@pytest.mark.slow
def test_a_lost_plan_is_submitted_again_and_repeats_nothing(site, bank, pool):
    client = site.start(workers=0)
    worker = site.add_worker("--pool", pool, "--concurrency", "2")
    site.run(send("before"))
    restore = back_up(site)
    bank.plan("send", "send_findable", HANG)
    client.submit(PLAN)
    until(lambda: bank.made("send_findable"))

    restore()
    case = rewound(site)
    bank.wake.set()
    plan = site.ended(client.submit(PLAN))

    assert (plan.status, bank.refs()) == ("success", ["before", *REFS])
    assert [plan.steps[ref].output for ref in REFS] == bank.transfers[1:]
    assert "Writes put back: 3." in case.error.message and case.body == "order-1"
    assert "Redis has lost some of what it had" in site.cli("escalations", "show", case.escalation_id).stdout
    assert "The store has gone backwards" in worker.output()


def test_a_flush_lifts_no_stop_switch_and_no_hold(site, bank):
    client = site.start()
    plan = {"plan_id": "held", "steps": [{"sleep": "1h"}]}
    client.hold(client.submit(plan), by="ida")
    client.hold_tools("bank.send", by="ida")
    until(lambda: '"plan_held"' in site.workers[0].output())
    await_a_look(site)

    site.redis.client.flushall()
    stopped = site.submit(send("a"))
    rewound(site)

    until(lambda: client.status(stopped).steps["a"].waiting_on == "the stop switch on bank.send")
    client.submit(plan)
    until(lambda: client.status("held").status == "held")
    assert bank.refs() == []


@pytest.mark.slow
def test_recover_doubts_what_no_worker_has_seen_until_its_case_is_dismissed(site, bank):
    client = site.start()
    site.run(send("before"))
    restore = back_up(site)
    site.ended(client.submit(PLAN))
    site.workers[0].crash()
    restore()

    recovered = site.cli("recover", "--by", "ida")
    site.add_worker()
    client.submit(PLAN)
    [doubt] = until(lambda: client.escalations("order-1"))
    client.resolve(doubt.escalation_id, "done", by="ida")

    assert (doubt.reason, doubt.step_id, site.ended("order-1").status) == ("in_doubt", "send", "success")
    assert bank.refs() == ["before", *REFS] and not client.escalations("order-1")
    assert site.run(send("new")).status == "success"
    assert site.cli(*recovered.stderr.split("planward ")[-1].split()).returncode == 0
    assert site.run(send("named"), plan_id="order-2").status == "success" and not client.escalations()


def test_a_worker_forgets_the_data_of_a_plan_that_is_erased(site, bank):
    client = site.start()
    site.run(send("before"))
    restore = back_up(site)
    site.ended(client.submit({"plan_id": "erased", "steps": [send("personal")]}))
    client.erase("erased", by="ida")
    await_a_look(site)

    restore()

    assert "Writes put back: 1." in rewound(site).error.message
    put_back = site.redis.client.mget(site.redis.client.keys(keys.shared("lost:*")))
    assert put_back and '"ref"' not in str(put_back)
