"""Single calls whose caller hangs up, or whose plans expire, are erased or are lost."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from planward import AsyncClient, PlanwardError
from support.bank import HANG, refusal
from support.gateway import connected
from support.processes import until
from support.web import PRINCIPALS, TOKENS, Server

pytestmark = pytest.mark.slow

PAY = {"ref": "a", "cents": 100}
ASK = [{"name": "ask", "tool": "bank.send", "then": "require_approval"}]


def serve(site, **config):
    site.start(principals=PRINCIPALS, **config)
    site.server = Server(site)
    site.await_workers()


def tombstone(site, plan_id):
    return site.redis.client.keys(f"*tombstone*{plan_id}")


@pytest.mark.parametrize("way", ["api", "auto", "legacy"], ids=["HTTP", "MCP 2026", "MCP 2025"])
def test_a_caller_who_has_hung_up_has_not_been_given_the_result(site, bank, way):
    serve(site, repeat_window="1ms")
    bank.plan("send", "a", HANG)

    def is_awaited():
        return site.redis.client.pubsub_channels("*changed*")

    async def hang_up():
        async with (
            AsyncClient(site.server.url, TOKENS["billing"]) as client,
            connected(site, mode=way.replace("api", "auto")) as mcp,
        ):
            call = client.call("bank.send", PAY) if way == "api" else mcp.call_tool("bank__send", PAY)
            waiting = asyncio.create_task(call)
            await asyncio.to_thread(until, lambda: bank.made("a") and is_awaited())
            waiting.cancel()

    asyncio.run(hang_up())
    until(lambda: not is_awaited())
    bank.wake.set()
    with site.server.as_("billing") as http:
        until(lambda: http.get("/v1/plans?status=success").json()["items"])
        assert http.post("/v1/calls", json={"tool": "bank.send", "args": PAY}).json()["repeated"]
    assert len(bank.made("a")) == 1


@pytest.mark.parametrize("how", ["erased", "expired"])
def test_the_window_of_a_result_that_nobody_was_given_begins_with_its_first_repeat(site, bank, how):
    client = site.start(repeat_window="1ms", **({"retention": "1s"} if how == "expired" else {}))
    bank.plan("send", "a", HANG)
    first = client.call("bank.send", PAY, wait=0)
    bank.wake.set()
    if how == "erased":
        site.ended(first.plan_id)
        client.erase(first.plan_id, by="ida")
    until(lambda: tombstone(site, first.plan_id))
    assert client.call("bank.send", PAY).repeated and len(bank.made("a")) == 1
    until(lambda: not client.call("bank.send", PAY).repeated)


def test_the_id_of_an_expired_repeat_still_gives_the_result(site):
    client = site.start(workers=0, retention="1s", rules=ASK)
    ids = [client.call("bank.send", PAY, scope="chat", wait=0).plan_id for _ in range(2)]
    site.add_worker()
    [case] = until(client.escalations)
    [repeat] = set(ids) - {case.plan_id}
    until(lambda: tombstone(site, repeat))
    assert client.call_result(repeat).escalation_id == case.escalation_id


def test_a_call_that_was_amended_into_one_that_has_failed_and_is_gone_can_be_made(site, bank):
    client = site.start(rules=ASK)
    small, large = (client.call("bank.send", PAY | {"cents": cents}, scope="chat") for cents in (100, 900))
    client.resolve(large.escalation_id, "approve", by="ida", args=PAY)
    site.ended(large.plan_id)
    bank.plan("send", "a", refusal(422))
    client.resolve(small.escalation_id, "approve", by="ida")
    assert client.call_result(small.plan_id, wait=30).state == "refused"
    client.erase(small.plan_id, by="ida")
    assert client.call("bank.send", PAY | {"cents": 900}, scope="chat").state == "pending"


def test_an_expired_plan_id_with_another_key_is_a_conflict(site):
    serve(site, retention="1s")
    body = {"tool": "bank.send", "args": PAY, "plan_id": "order-1"}
    with site.server.as_("billing") as http:
        assert http.post("/v1/calls", json=body | {"key": "first"}).json()["state"] == "done"
        until(lambda: tombstone(site, "order-1"))
        assert [http.post("/v1/calls", json=body | {"key": key}).status_code for key in ("second", "first")] == [
            409,
            200,
        ]


def test_a_caller_is_told_that_a_call_may_have_run_if_the_store_loses_it(site, bank):
    client = site.start()
    bank.plan("send", "a", HANG)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.call, "bank.send", PAY, scope="chat", wait=60)
        until(lambda: bank.made("a"))
        site.redis.client.flushall()
        bank.wake.set()
        with pytest.raises(PlanwardError, match="may have run"):
            waiting.result()
    assert (client.call("bank.send", PAY, scope="chat").state, len(bank.made("a"))) == ("done", 1)


def test_a_repeat_does_not_follow_a_reused_id_to_another_principal(site):
    serve(site)
    body = {"tool": "bank.send", "args": PAY, "scope": "chat"}
    with site.server.as_("billing") as billing, site.server.as_("shop") as shop:
        billing.post("/v1/calls", json=body | {"plan_id": "order-1"})
        assert billing.post("/v1/calls", json=body | {"plan_id": "again"}).json()["repeated"]
        site.client.erase("order-1", by="ida")
        site.redis.client.delete(*tombstone(site, "order-1"))  # as after key_retention
        theirs = {"tool": "bank.send", "args": {"ref": "b", "cents": 7}, "plan_id": "order-1"}
        assert shop.post("/v1/calls", json=theirs).json()["state"] == "done"
        assert billing.get("/v1/calls/again").status_code == 404
