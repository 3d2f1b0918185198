"""Real workers whose decisions keep raising."""

from pathlib import Path

import pytest

from planward.store.redis import keys
from planward.store.redis.bands import DUE
from support.console import console_of, words
from support.deployment import balance, send
from support.processes import until
from support.web import PRINCIPALS

pytestmark = pytest.mark.slow

MODULES = [str(Path(__file__).parents[1] / "support/planted_bugs.py")]


@pytest.mark.parametrize("executor", ["celery", "inline"])
def test_a_plan_whose_decision_keeps_raising_goes_to_a_person(site, bank, executor):
    client, redis = site.start(workers=0, modules=MODULES, lease="1s", executor=executor), site.redis.client
    site.submit(balance("r", retry=50), plan_id="record-read")
    for plan_id in ("begin", "record-write", "accept", "conclude", "stop", "fold"):
        site.submit(send(plan_id), plan_id=plan_id)
    redis.set(keys.shared("inbox:stop"), '[{"command":"cancel","by":"ida","note":null}]')
    redis.rpush(keys.journal("fold"), "private-damage")
    site.add_worker()

    until(lambda: len(client.escalations()) == 7, 60)
    cases = {case.plan_id: case for case in client.escalations()}
    stuck = ("accept", "conclude", "stop", "fold")
    reasons = {"begin": "failed", "record-read": "failed", "record-write": "in_doubt"}
    assert {name: case.reason for name, case in cases.items()} == reasons | dict.fromkeys(stuck, "plan_stuck")
    for case in cases.values():
        assert case.error.kind == "internal_error" and "private" not in case.model_dump_json()
    assert "JSONDecodeError" in site.cli("escalations", "show", cases["fold"].escalation_id).stdout
    site.configure(principals=PRINCIPALS)
    with console_of(site) as console:
        assert "JSONDecodeError" in words(console("rita").get("/"), 200)
        assert "JSONDecodeError" in words(console("rita").get(f"/cases/{cases['fold'].escalation_id}"), 200)

    client.resolve(cases.pop("accept").escalation_id, "dismiss", by="ida")
    until(lambda: site.timers(DUE).get(keys.timer("accept", ""), 0) > site.connection.now() + 3)
    assert len(client.escalations()) == 6

    site.write("mended", "")
    for plan_id, action in (("begin", "retry"), ("record-read", "retry"), ("record-write", "done")):
        client.resolve(cases[plan_id].escalation_id, action, by="ida")
    assert {site.ended(plan_id).status for plan_id in (*reasons, "accept", "conclude")} == {"success"}
    assert site.ended("stop").status == "cancelled"
    assert sorted(bank.refs()) == ["accept", "begin", "conclude", "record-write"]
