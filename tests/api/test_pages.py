import json

import pytest

from planward import record
from planward.contracts.record import PlanFilter
from planward.store.archive.stored import StoredPlans
from planward.store.redis import keys, queries, search
from planward.store.redis.journals import Journals
from planward.web.api import changes
from support.deployment import balance
from support.processes import RedisServer, until


@pytest.fixture
def connection(tmp_path):
    server = RedisServer(tmp_path)
    yield Journals(server.url, timeout=10)
    server.crash()


def test_plans_of_one_millisecond_come_once_each_while_others_come_and_go(connection, monkeypatch):
    monkeypatch.setattr(search, "_BATCH", 4)
    monkeypatch.setattr(record, "_LONGEST_SCAN", 9)

    def add(name, at, status="running"):
        connection.execute("ZADD", keys.PLANS, at, name)
        connection.execute("HSET", keys.STATUSES, name, status)

    names = [f"é/{number:02}" for number in range(60)]
    for number, name in enumerate(names):
        add(name, 1000 + number // 25, "running" if number < 30 or number > 50 else "failed")

    plans, running = (
        record.Record(connection, StoredPlans(connection, None), forget=print),
        PlanFilter(status="running"),
    )
    seen, page = [], plans.page(running, 7, None)
    while page.next:
        seen += page.items
        add(f"new-{len(seen)}", 2000)
        for gone in page.items[-1:]:  # the very plan that the cursor names
            connection.execute("ZREM", keys.PLANS, gone.plan_id)
        page = plans.page(running, 7, page.next)
    assert [plan.plan_id for plan in seen + page.items] == (names[:30] + names[51:])[::-1]


def test_cases_come_once_each_while_they_are_being_resolved(api, empty_inbox):
    plan_id = api.submit("shop", {"tool": "py.ask", "for_each": list(range(7)), "args": {}}, until_it_is="escalated")
    opened = until(lambda: len(cases := api.service.escalations(plan_id)) == 7 and cases)
    ids = [case.escalation_id for case in sorted(opened, key=queries.place_of)]
    assert api.all("shop", "/v1/escalations", "escalation_id", plan_id=plan_id, limit=2) == ids

    seen = []
    for page in api.pages("rita", "/v1/escalations", tool="py.ask", limit=2):
        seen += (case["escalation_id"] for case in page)
        answer = {"action": "answer", "answer": "That"}
        assert api.ask("rita", f"POST /v1/escalations/{seen[-1]}/resolve", answer).status_code == 204
    assert seen == ids


def test_a_list_is_the_same_in_pages_of_any_size(api, monkeypatch):
    plan_id = api.submit("shop", *(balance(f"b{number}") for number in range(4)), until_it_is="success")
    sequences = [change.sequence for change in api.service.changes(plan_id)]
    tools = api.all("otto", "/v1/tools", "name", limit=500)
    for limit in (1, 2, 3, 4):
        assert api.all("shop", f"/v1/plans/{plan_id}/changes", "sequence", limit=limit) == sequences
        assert api.all("shop", f"/v1/plans/{plan_id}/events", "step_id", limit=limit) == ["b0", "b1", "b2", "b3"]
        assert api.all("otto", "/v1/tools", "name", limit=limit) == tools
        assert plan_id in api.all("shop", "/v1/plans", "plan_id", limit=limit, status="success")
    assert [len(page) for page in api.pages("shop", f"/v1/plans/{plan_id}/events", limit=2)] == [2, 2]

    monkeypatch.setattr(changes, "PAGE", 2)
    lines = api.ask("shop", f"GET /v1/plans/{plan_id}/changes/stream?after=1").text.splitlines()
    assert [json.loads(line[5:])["sequence"] for line in lines if line.startswith("data:")] == sequences[1:]


def test_a_quiet_stream_is_kept_alive_and_ends_with_the_server(api, monkeypatch):
    plan_id = api.submit("shop", {"wait_for": "never"}, until_it_is="running")
    monkeypatch.setattr(changes, "KEEP_ALIVE", 0)  # so that each pass is due, however quick the last was
    monkeypatch.setattr(api, "is_stopping", iter([False, False, False, True]).__next__)
    assert api.ask("shop", f"GET /v1/plans/{plan_id}/changes/stream?after=99").text == ": ping\n\n" * 3
