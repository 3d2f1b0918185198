"""`Client` and `AsyncClient`, on Redis and on `planward serve` behind a proxy."""

import asyncio
import inspect
import ssl
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from decimal import Decimal

import pytest

from planward import AsyncClient, CallResult, Client, ExecutionPlan, PlanwardError
from planward.client import api as methods
from planward.client import requests
from planward.contracts.errors import location_of, spell
from support.bank import LOST_REPLY
from support.certificates import Certificates
from support.deployment import balance, send
from support.processes import free_port, until
from support.reverse_proxy import Fault, ReverseProxy
from support.web import TOKENS, Server

anywhere = pytest.mark.parametrize("connect", ["redis", "redis-async", "http", "http-async"], indirect=True)
over_http = pytest.mark.parametrize("connect", ["http", "http-async"], indirect=True)

LOST = {
    "cut": Fault(),
    "504": Fault(504),
    "408": Fault(408),
    "half": Fault(raw=b'HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{"sta'),
}


class Awaited:
    """An AsyncClient with a blocking face, on a loop in another thread."""

    def __init__(self, client, loop):
        self._client, self._loop = client, loop

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **options: asyncio.run_coroutine_threadsafe(method(*args, **options), self._loop).result()


@pytest.fixture(scope="module")
def loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)


@pytest.fixture(scope="module")
def server(api):
    server = Server(api.site)
    yield server
    server.process.crash()


@pytest.fixture
def proxy(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ReverseProxy(server.url) as proxy:
        yield proxy


@pytest.fixture
def connect(request, api, proxy, loop):
    way = getattr(request, "param", "http")
    with ExitStack() as stack:

        def connect(name="billing", url=None):
            given = url or (api.site.redis.url if "redis" in way else f"{proxy.url}/"), TOKENS.get(name, name)
            client = Awaited(AsyncClient(*given), loop) if "async" in way else Client(*given)
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def pay(api):
    return {"ref": api.unique("client"), "cents": 100}


@contextmanager
def raises(code, words=None):
    with pytest.raises(PlanwardError, match=words) as caught:
        yield caught
    assert caught.value.code == code
    assert TOKENS["billing"] not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)


@anywhere
def test_a_call_is_made_once_and_a_mistake_is_a_result(api, connect, pay):
    client, args = connect(), pay | {"card": "${plan_id} é"}
    first, again = (client.call("bank.send", args, scope="chat") for _ in range(2))
    assert (first.state, first.repeated, again.repeated, again.output) == ("done", False, True, first.output)
    assert client.call_result(first.plan_id) == first
    assert [made["card"] for made in api.site.bank.made(pay["ref"])] == [args["card"]]

    for wrong, words in (({"cents": Decimal(1)}, "args.cents: A Decimal"), ([1], "args"), ({"ref": "a"}, "cents")):
        result = client.call("bank.send", wrong)
        assert result.state == "refused" and words in result.message
    with raises("invalid_input", "scope"):
        client.call("bank.send", pay, scope="")
    with raises("invalid_input", "wait"):
        client.call("bank.send", pay, wait=-1)
    with raises("not_found"):
        client.call_result("no such call")
    assert [tool.name for tool in connect("shop").tools()] == ["bank.balance", "py.ask"]


@anywhere
def test_a_plan_is_steered_and_read_whatever_its_id(api, connect, monkeypatch):
    monkeypatch.setattr(methods, "_PAGE", 2)
    client, operator, direct = connect(), connect("otto"), api.site.client
    plan_id, signal = api.unique("a/../b c%2F?#é."), "go"
    plan = {"plan_id": plan_id, "steps": [{"id": "w", "wait_for": signal}, *(balance(name) for name in "abc")]}
    assert client.submit(plan) == client.submit(ExecutionPlan.model_validate(plan)) == plan_id
    with raises("wait_timeout", "is still"):
        client.wait(plan_id, 0.05)
    client.hold(plan_id, by="billing", note="a & b")
    assert client.wait(plan_id).status == "held"
    client.resume(plan_id, by="billing")
    client.signal(plan_id, signal, {"n": 1})
    assert client.wait(plan_id).steps["w"].output == {"n": 1}
    assert client.status(plan_id).steps == direct.status(plan_id).steps
    assert client.changes(plan_id) == direct.changes(plan_id)
    assert [event.step_id for event in client.events(plan_id)] == ["a", "b", "c"]
    with raises("invalid_action"):
        client.cancel(plan_id, by="billing")
    with raises("plan_conflict"):
        client.submit(plan | {"goal": "another"})
    operator.erase(plan_id, by="otto", note="asked & told")
    with raises("not_found", "erased"):
        operator.status(plan_id)


@pytest.mark.parametrize("name", [".", "..", "@.", "%2e%2e", " ", "/"])
def test_an_id_that_looks_like_a_part_of_a_path_arrives_whole(connect, name):
    with raises("not_found") as caught:
        connect("otto").resolve(name, "approve", by="otto")
    assert str(caught.value) == f'There is no escalation "{name}".'


@anywhere
def test_people_decide_undo_and_stop(api, connect, pay):
    client, operator = connect(), connect("otto")
    asked = client.call("bank.send_keyed", pay)
    assert operator.escalations(asked.plan_id) == api.site.client.escalations(asked.plan_id) != []
    with raises("invalid_action", "who decides"):
        operator.resolve(asked.escalation_id, "approve", by="")
    operator.resolve(asked.escalation_id, "approve", by="otto", args=pay | {"cents": 60})
    assert client.call_result(asked.plan_id, wait=30).args["cents"] == 60
    with raises("already_resolved"):
        operator.resolve(asked.escalation_id, "reject", by="otto")

    paid = client.call("bank.send", pay)
    client.rollback(paid.plan_id, by="billing")
    until(lambda: client.status(paid.plan_id).status == "rolled_back")
    operator.hold_tools("py.e*", by="otto")
    assert "py.e*" in api.service.stop_switches()
    operator.resume_tools("py.e*", by="otto")
    assert "py.e*" not in api.service.stop_switches()


def test_a_stop_switch_for_one_tenant_is_its_own_switch(api, connect):
    operator = connect("otto")
    operator.hold_tools("py.e*", by="otto", tenant="acme")
    [switch] = api.ask("otto", "GET /v1/stop-switches").json()["items"]
    assert (switch["pattern"], switch["tenant"]) == ("py.e*", "acme")
    with pytest.raises(PlanwardError, match="is not stopped"):
        operator.resume_tools("py.e*", by="otto")
    operator.resume_tools("py.e*", by="otto", tenant="acme")
    for pattern, tenant, why in [("", "acme", "pattern is empty"), ("*", "", "not a tenant"), ("*", 7, "Use text")]:
        with pytest.raises(PlanwardError, match=why):
            operator.hold_tools(pattern, by="otto", tenant=tenant)
    assert api.service.stop_switches() == {}


@pytest.mark.parametrize("plan", [{"steps": [{"tool": "py.echo", "a b": 1}]}, {"steps": [{"args": {"a": {1}}}]}, [], 7])
def test_a_malformed_plan_has_the_same_problems_either_way(api, connect, plan):
    with raises("invalid_plan") as direct:
        api.site.client.submit(plan)
    with raises("invalid_plan") as remote:
        connect().submit(plan)
    assert remote.value.problems == direct.value.problems != []


@pytest.mark.parametrize("location", [(), ("steps", 2, "args", "first name"), (0, 'a"].b', "é", "", "7")])
def test_a_problems_path_is_read_back(location):
    assert location_of(spell(location)) == location


def test_what_is_too_large_for_the_server_or_its_proxy(connect, proxy):
    client, text = connect(), "x" * 2_000_001
    with raises("too_large"):
        connect(url=proxy.upstream).signal("any", "go", text)
    proxy.faults.append(Fault(413, is_passed_on=False))
    assert client.call("py.echo", {"data": 1}).error.kind == "too_large"


@over_http
@pytest.mark.parametrize("fault", LOST)
def test_a_lost_reply_repeats_no_plan_and_no_call(api, connect, proxy, pay, fault):
    client, ref = connect(), api.unique("lost")
    proxy.faults += [LOST[fault]] * 2
    assert client.wait(client.submit({"steps": [send(ref)]})).status == "success"
    proxy.faults += [LOST[fault]] * 2
    result = client.call("bank.send_idempotent", pay)  # which would run again, were it a repeat
    assert (result.state, result.repeated) == ("done", False)
    assert len(api.site.bank.asked("send", ref)) == len(api.site.bank.asked("send", pay["ref"])) == 1


@over_http
@pytest.mark.parametrize("fault", LOST)
def test_a_command_that_may_have_come_is_not_sent_again(api, connect, proxy, fault):
    plan_id = api.submit("billing", {"wait_for": "never"})
    proxy.faults.append(LOST[fault])
    with raises("store_unavailable", "may have taken effect"):
        connect().cancel(plan_id, by="billing")
    assert len(proxy.requests) == 1 and api.site.ended(plan_id).status == "cancelled"


@pytest.mark.parametrize(
    ("faults", "code"),
    [
        ([Fault(502)] * 100, "store_unavailable"),
        ([Fault(200)], "invalid_config"),
        ([Fault(), Fault(413, is_passed_on=False)], "store_unavailable"),
    ],
)
def test_an_error_after_a_request_that_may_have_come_has_its_id(api, connect, proxy, pay, monkeypatch, faults, code):
    monkeypatch.setattr(requests, "PATIENCE", 0.3)
    client, plan = connect(), {"steps": [send(api.unique("doubt"))]}
    proxy.faults[:] = faults
    with raises(code, "may be stored") as of_the_plan:
        client.submit(plan)
    proxy.faults[:] = faults
    with raises(code, "may run") as of_the_call:
        client.call("bank.send", pay, wait=0)
    proxy.faults.clear()
    assert client.call_result(of_the_call.value.plan_id, wait=30).state == "done"
    assert client.wait(client.submit(plan | {"plan_id": of_the_plan.value.plan_id})).status == "success"
    assert len(api.site.bank.made(plan["steps"][0]["step_id"])) == 1


@over_http
@pytest.mark.parametrize("status", [302, 307])
def test_no_redirect_is_followed(connect, proxy, pay, status):
    proxy.faults.append(Fault(status, False, {"Location": f"{proxy.url}/{TOKENS['billing']}"}))
    with raises("invalid_config", "redirects to"):
        connect().call("bank.send", pay)
    assert len(proxy.requests) == 1


@over_http
def test_a_wrong_address_or_token_is_named_and_the_token_is_not_shown(connect, proxy, monkeypatch):
    monkeypatch.setattr(requests, "PATIENCE", 0)
    with raises("store_unavailable", "Nothing was sent"):
        connect(url=f"http://127.0.0.1:{free_port()}").hold("any", by="billing")
    with raises("invalid_config", "any prefix of its proxy"):
        connect(url=proxy.url.removesuffix("/planward")).tools()
    with raises("invalid_config", "does not speak TLS"):
        connect(url=proxy.upstream.replace("http", "https")).tools()
    proxy.faults.append(Fault(raw=f"Bearer {TOKENS['billing']}\r\n\r\n".encode()))
    with raises("store_unavailable", "does not answer"):
        connect().tools()
    with raises("unauthenticated", "That token is no principal's"):
        connect("t").tools()
    with raises("unauthenticated", "PLANWARD_TOKEN"):
        connect("")
    with raises("invalid_config", "line break"):
        connect(TOKENS["billing"] + "\n")
    for url in ("http://", f"http://a:{TOKENS['billing']}@127.0.0.1", f"{proxy.url}?token={TOKENS['billing']}"):
        with raises("invalid_config", "The URL"):
            connect(url=url)
    with raises("forbidden"):
        connect("audrey").submit({"steps": [balance("a")]})


@over_http
def test_a_certificate_is_checked(connect, server, tmp_path, monkeypatch):
    folder, tls = Certificates(tmp_path / "tls").folder, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    with ReverseProxy(server.url, tls) as proxy:
        with raises("invalid_config", "certificate"):
            connect(url=proxy.url).tools()
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "ca.crt"))
        assert connect(url=proxy.url).call("py.echo", {"data": 1}).output == {"data": 1}


@over_http
def test_a_long_wait_is_continued_until_there_is_news(api, connect, proxy, pay, monkeypatch):
    monkeypatch.setattr(methods, "LONGEST_WAIT", 0.05)
    client = connect()

    def after_three_requests(wait, then):
        proxy.requests.clear()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(wait)
            until(lambda: len(proxy.requests) >= 3 or waiting.done())
            was_waiting = not waiting.done()
            then()
        assert was_waiting
        return waiting.result()

    api.service.hold_tools("py.ask", by="otto")
    asked = after_three_requests(
        lambda: client.call("py.ask", {"data": pay["ref"]}, wait=30),
        lambda: api.service.resume_tools("py.ask", by="otto"),
    )
    assert (asked.state, asked.repeated, bool(asked.escalation_id)) == ("pending", False, True)
    assert client.call_result(asked.plan_id, wait=0.2) == asked
    answered = after_three_requests(
        lambda: client.call_result(asked.plan_id, wait=None),
        lambda: api.service.resolve(asked.escalation_id, "answer", by="ida", answer=7),
    )
    assert answered.output == {"data": 7}
    plan_id = api.submit("billing", {"wait_for": "go"})
    ended = after_three_requests(lambda: client.wait(plan_id, None), lambda: api.service.signal(plan_id, "go"))
    assert ended.status == "success"


def test_a_wait_outlives_its_server(api, connect, proxy, server, pay):
    leaving = Server(api.site)
    proxy.upstream, client = leaving.url, connect()
    asked = connect(url=server.url).call("bank.send_keyed", pay)
    channel = f"*changed*{asked.plan_id}*"
    until(lambda: not api.site.redis.client.pubsub_channels(channel))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.call_result, asked.plan_id, wait=50)
        until(lambda: api.site.redis.client.pubsub_channels(channel))
        proxy.upstream = server.url
        leaving.process.terminate()
        assert leaving.process.wait(30) == 0
        api.service.resolve(asked.escalation_id, "approve", by="ida")
        assert waiting.result().state == "done"


def test_what_the_api_lacks_is_said(connect, proxy):
    client = connect()
    lacking = [
        lambda: client.listen("a"),
        lambda: client.status("a", at=1),
        lambda: AsyncClient(proxy.url, "t").listen("a"),
    ]
    for method in (*lacking, client.consume_results, client.consume_escalations):
        with raises("invalid_config", "needs a client with a Redis URL"):
            method()
    assert proxy.requests == []


@pytest.mark.parametrize("way", ["redis", "http"])
def test_a_cancelled_wait_leaves_the_call_and_a_client_outlives_a_loop(api, proxy, pay, way):
    client = AsyncClient(api.site.redis.url if way == "redis" else proxy.upstream, TOKENS["billing"])
    asked = asyncio.run(client.call("bank.send_keyed", pay))

    async def go_on():
        async with client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.call_result(asked.plan_id, wait=None), 0.1)
            waiters = asyncio.gather(*(client.call_result(asked.plan_id, wait=30) for _ in range(50)))
            await asyncio.to_thread(api.service.resolve, asked.escalation_id, "approve", by="ida")
            return await waiters

    assert {result.state for result in asyncio.run(go_on())} == {"done"}


def test_the_async_client_listens(api):
    plan_id = api.submit("billing", {"wait_for": "go"}, {"tool": "py.context", "args": {"data": "Halfway"}})

    async def listen():
        async with AsyncClient(api.site.redis.url) as client:
            events = client.listen(plan_id)
            await client.signal(plan_id, "go")
            return [event.text async for event in events]

    assert asyncio.run(listen()) == ["Halfway"]


def test_the_clients_are_twins():
    blocking, awaited = ({name for name in vars(kind) if name[0] != "_"} for kind in (Client, AsyncClient))
    assert blocking ^ awaited == {"consume_results", "consume_escalations"}
    for name in awaited - {"listen"}:
        assert inspect.signature(getattr(Client, name)) == inspect.signature(getattr(AsyncClient, name))
        assert inspect.iscoroutinefunction(getattr(AsyncClient, name))
    assert inspect.signature(Client.call).return_annotation is CallResult


def plan_ids(plans):
    return [plan.plan_id for plan in plans]


@anywhere
def test_a_plan_is_found_by_each_filter(api, connect):
    client, run = connect(), {"run": api.unique("run")}

    def plans(metadata=None, **filters):
        return client.plans(metadata=run | (metadata or {}), **filters)

    odd = {"a.b=c &d": "x y+z", "": "", "n": 1042, "vip": True, "deep": {"mail": ["Zoë@Example.com"]}}
    about = {"goal": "Größe ändern, IŞIK", "correlation_id": "order-7", "metadata": run | odd}
    wanted = client.submit({"steps": [balance("b")], **about})
    other = client.submit({"steps": [{"wait_for": "go"}], "metadata": run, "correlation_id": "order-77"})
    client.wait(wanted)

    [_, plan] = everything = plans()
    assert plan_ids(everything) == [other, wanted] and plan.model_dump(include={*about}) == about
    for filters in (
        {"status": "success"},
        {"correlation_id": "order-7"},
        {"metadata": odd},
        {"metadata": {"n": "1042", "vip": "true"}},
        *(
            {"text": text}
            for text in ("GRÖSSE ÄN", "\u0131ş\u0131k", "zoe\u0308@example", "X Y+Z", wanted[3:20].upper())
        ),
    ):
        assert plan_ids(plans(**filters)) == [wanted], filters
    for filters in (
        {"metadata": {"n": 104}},
        {"metadata": {"nothing": None}},
        {"text": "vip"},
        {"until": "1h"},
        {"tenant": "x"},
    ):
        assert plans(**filters) == [], filters
    at = plan.submitted_at
    assert wanted in plan_ids(plans(since=at, until=at + timedelta(milliseconds=1)))
    assert plans(until=at) == []
    assert len(plans(since=timedelta(hours=1), until=at.astimezone().date())) == 2
    client.cancel(other, by="billing")
    with raises("invalid_input", 'Did you mean "success"'):
        client.plans(status="sucess")


@anywhere
def test_decisions_are_listed_and_outlast_an_erasure_by_filter(api, connect):
    client, ref = connect("otto"), api.unique("decided")
    api.site.bank.plan("send", ref, LOST_REPLY)
    plan_id = api.submit("billing", send(ref, requires_approval=True), metadata={"of": ref}, until_it_is="escalated")
    client.resolve(
        api.site.case(plan_id).escalation_id, "approve", by="otto", args={"ref": ref, "cents": 9}, note="Less"
    )
    client.wait(plan_id)
    doubt = api.site.case(plan_id)
    client.hold(plan_id, by="otto", note="Wait")
    assert list(client.erase(metadata={"of": ref}, by="otto").refused) == [plan_id]
    client.resume(plan_id, by="otto")
    client.resolve(doubt.escalation_id, "done", by="otto", output={"id": "t-1"})
    api.site.ended(plan_id)

    before = client.decisions(plan_id)
    assert [(one.by, one.action, one.step_id, one.note, one.args, one.output) for one in before] == [
        ("otto", "approve", ref, "Less", {"ref": ref, "cents": 9}, None),
        ("otto", "hold", None, "Wait", None, None),
        ("otto", "resume", None, None, None, None),
        ("otto", "done", ref, None, None, {"id": "t-1"}),
    ]
    for empty in ({}, {"metadata": {}}, {"status": "success", "text": " "}, {"plan_id": plan_id, "text": ref}):
        with raises("invalid_input"):
            client.erase(by="otto", **empty)
    assert dict(client.erase(text=ref, by="otto", metadata={"of": ref})) == {
        "erased": [plan_id],
        "refused": {},
        "dead_letters": [],
    }
    assert client.plans(metadata={"of": ref}) == []
    assert client.decisions(plan_id) == [one.without_data() for one in before]
