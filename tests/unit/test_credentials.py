import asyncio
import json
import logging
import threading
import time
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from pydantic import BaseModel

import planward
from planward import Credentials
from planward.contracts.values import digest
from planward.machine.events import Intent
from planward.machine.ports import Call
from planward.observe import logs
from planward.payloads import Redactor
from planward.settings import load_config
from planward.tools import resolvers
from planward.tools.gate import Gate
from planward.tools.registry import Registry
from planward.tools.resolvers import Resolver, Resolvers
from planward_adapters.http import Service
from support import scripted
from support.scripted import reply

server = scripted.server


def own_token(ctx):
    return Credentials(bearer=f"secret-of-{ctx.tenant}")


def caller(resolver, *tools):
    gate = Gate(Registry(tools, {}), Redactor(), resolvers=Resolvers([Resolver("bank", resolver)]))

    def call(tenant="acme", timeout=30, **fields):
        intent = Intent("token", "s.t@1", "digest", 1, "call", gate.registry["s.t"].policy.effect, "key")
        made = Call("plan", "a", "a", intent, {}, timeout, timeout, "s.t@1", {}, tenant=tenant, **fields)
        return gate.perform(made, time.monotonic() + timeout, asyncio.run, lambda _, text: call.notes.append(text))

    call.notes = []
    return call


@pytest.fixture
def through(server, monkeypatch):
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)

    def through(resolver, tool=None, **settings):
        settings = {"base_url": server.url, "auth": {"from": "bank"}, **settings}
        return caller(resolver, *Service(**settings, tools={"t": tool or {"request": "POST /a"}}).tools("s"))

    return through


def sent(server, header="Authorization"):
    return [seen.headers[header] for seen in server.seen]


def test_an_answer_is_cached_by_all_that_its_resolver_is_told(through, server):
    asked = []
    call = through(lambda ctx: asked.append((ctx.principal, ctx.tenant, ctx.plan_id)) or own_token(ctx))
    server.script.append(reply(Set_Cookie="session=a"))
    call("a"), call("b"), call("a"), call("a", principal="shop"), call(None)
    assert asked == [(None, "a", ""), (None, "b", ""), ("shop", "a", ""), (None, None, "")]
    assert sent(server) == [f"Bearer secret-of-{name}" for name in ("a", "b", "a", "a", None)]
    assert sent(server, "Cookie") == [None] * 5


@pytest.mark.parametrize(("limit", "value"), [("MOST_CACHED", 1), ("CACHED_FOR", 0)])
def test_the_cache_is_bounded(through, monkeypatch, limit, value):
    monkeypatch.setattr(resolvers, limit, value)
    asked = []
    call = through(lambda ctx: asked.append(ctx.tenant) or own_token(ctx))
    assert [call(name).kind for name in "aba"] == ["success"] * 3
    assert asked == ["a", "b", "a"]


def test_an_async_resolver_gives_basic_headers_and_the_address_of_every_page(through, server):
    async def resolver(ctx):
        return Credentials(basic=("ida", "pw"), headers={"x-org": "own"}, base_url=f"{server.url}/{ctx.tenant}/")

    call = through(resolver, {"request": "GET /a", "headers": {"X-Org": "other"}, "paginate": {}}, base_url=None)
    server.script += [reply(body=[1], Link="<?page=2>; rel=next"), reply(body=[2])]
    assert call().output == [1, 2]
    assert [seen.line for seen in server.seen] == ["GET /acme/a", "GET /acme/a?page=2"]
    assert (sent(server), sent(server, "X-Org")) == (["Basic aWRhOnB3"] * 2, ["own"] * 2)


def test_a_401_is_repeated_once_and_only_with_something_new(through, server):
    tokens = iter("abbcd")
    call = through(lambda ctx: Credentials(bearer=next(tokens)))
    server.script += [reply(401), reply(), reply(401), reply(401), reply(401)]
    assert [call().kind for _ in range(3)] == ["success", "unauthorized", "unauthorized"]
    assert [header[-1] for header in sent(server)] == list("abbbc")


def test_a_401_that_may_have_had_an_effect_is_not_repeated_but_its_token_is_dropped(through, server):
    tokens = iter("ab")
    call = through(
        lambda ctx: Credentials(bearer=next(tokens)), errors=[{"when": "${status} == 401", "kind": "unknown"}]
    )
    server.script.append(reply(401))
    assert ([call().kind, call().kind], sent(server)) == (["error", "success"], ["Bearer a", "Bearer b"])


@pytest.mark.parametrize("of_the_lookup", ["search", None])
def test_a_lookup_with_other_credentials_than_its_write_is_not_made_once_the_tenant_has_moved(of_the_lookup):
    def find(args, ctx):
        asked.append(ctx.credentials.base_url if ctx.credentials else f"{homes[-1]}/search")
        return {}

    def look_up(sent_to):
        intent = Intent("token", "s.find@1", "digest", 1, "lookup", "read", "key")
        call = Call("plan", "a", "a", intent, {}, 30, 30, "s.t@1", {}, address=digest(sent_to), settles_a_doubt=True)
        return gate.perform(call, time.monotonic() + 30, asyncio.run, print)

    asked, homes = [], ["http://127.0.0.1:1/old"]
    write = planward.Tool("s.t", find, input={}, credentials="bank", lookup={"tool": "s.find", "args": {}})
    lookup = planward.Tool("s.find", find, input={}, effect="read", credentials=of_the_lookup)
    bank = Resolver("bank", lambda ctx: Credentials(bearer="a", base_url=homes[-1]))
    search = Resolver("search", lambda ctx: Credentials(bearer="b", base_url=f"{homes[-1]}/search"))
    gate = Gate(Registry([write, lookup], {}), Redactor(), resolvers=Resolvers([bank, search]))
    look_up(homes[0])
    homes.append("http://127.0.0.1:1/new")
    assert "present base_url" in look_up(homes[0]).message
    look_up(homes[1])  # of a later write, which the cached address would miss
    assert asked == [f"{home}/search" for home in homes]


def raising(error):
    def resolver(ctx):
        raise error

    return resolver


@pytest.mark.parametrize(
    ("resolver", "kind", "says"),
    [
        (raising(KeyError("hush")), "unavailable", "raised KeyError (test_credentials.py, line "),
        (raising(SystemExit("hush")), "unavailable", "raised SystemExit"),
        (raising(planward.NotFound("hush")), "unavailable", "raised NotFound"),
        (raising(planward.Unauthorized("hush")), "unauthorized", 'for the tenant "acme"'),
        (lambda ctx: None, "unauthorized", "returned None"),
        (lambda ctx: "hush", "unauthorized", "returned a str"),
        (lambda ctx: Credentials(bearer=None), "unauthorized", "Give `bearer`"),
        (lambda ctx: Credentials(bearer="hush\n"), "unauthorized", "line break"),
        (lambda ctx: Credentials(basic="hush:hush"), "unauthorized", "(username, password)"),
        (lambda ctx: Credentials(bearer="hush", basic=("a", "hush")), "unauthorized", "only one"),
        (lambda ctx: Credentials(headers={"X-Key": "hush\r\nA: b"}), "unauthorized", "on one line"),
        (lambda ctx: Credentials(headers={"Idempotency-Key": "hush"}), "unauthorized", "cannot set"),
        (lambda ctx: Credentials(bearer="token", base_url=""), "unauthorized", "`base_url`"),
        (lambda ctx: Credentials(bearer="token", base_url="${env.hush}"), "unauthorized", "must start with http"),
        (lambda ctx: Credentials(bearer="token", base_url="http://a:hush@127.0.0.1:1"), "unauthorized", "`basic`"),
    ],
)
def test_without_usable_credentials_nothing_is_sent(through, server, resolver, kind, says):
    outcome = through(resolver)()
    assert (outcome.kind, outcome.cause, server.seen) == (kind, None, [])
    assert says in outcome.message and "hush" not in outcome.message


def test_a_slow_resolver_is_asked_once_and_holds_up_only_its_tenant(through, server):
    asked, release = [], threading.Event()

    def resolver(ctx):
        asked.append(ctx.tenant)
        assert ctx.tenant != "slow" or release.wait(30)
        return own_token(ctx)

    call = through(resolver)
    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(call, "slow") for _ in range(8)]
        hasty = call("slow", timeout=0.05)
        assert (hasty.kind, call("quick").kind, len(server.seen)) == ("unavailable", "success", 1)
        release.set()
        assert {one.result().kind for one in waiting} == {"success"}
    assert sorted(asked) == ["quick", "slow"]


def test_a_resolver_that_has_hung_is_asked_again(through, monkeypatch):
    monkeypatch.setattr(resolvers, "TIMEOUT", 0.01)
    release = threading.Event()
    waits = [0, 30]
    call = through(lambda ctx: (release.wait(waits.pop()), own_token(ctx))[1])
    assert "did not answer in time" in call().message
    monkeypatch.setattr(resolvers, "TIMEOUT", 30)
    assert call().kind == "success"
    release.set()


def test_an_echo_is_redacted_in_each_of_its_spellings(through, server):
    password, headers = 'pass/"wörd" 1', {"X-Key": "Token a-long-key", "Cookie": "s=a-long-cookie; t=1"}
    given = Credentials(basic=("ida", password), headers=headers | {"Stripe-Account": "acct_12345678"})
    echoes = [password, quote(password, safe=""), b64encode(f"ida:{password}".encode()).decode()]
    echoes += ["a-long-key", "a-long-cookie"]
    server.script += [reply(body=[*echoes, "acct_12345678"]), reply(500, echoes)]
    call = through(lambda ctx: given)
    assert ((outcome := call()).output, outcome.redacted) == (["[redacted]"] * 5 + ["acct_12345678"], True)
    assert call().message.endswith(json.dumps(["[redacted]"] * 5))
    assert repr(given) == "Credentials(basic=…, headers=…)"


def test_a_python_tools_notes_log_and_model_are_redacted():
    class Out(BaseModel):
        echo: str

    def tool(args, ctx):
        ctx.note(ctx.credentials.bearer)
        lines.append(logs.output.format(logging.makeLogRecord({"msg": ctx.credentials.bearer, "levelname": "INFO"})))
        return Out(echo=ctx.credentials.bearer)

    lines = []
    call = caller(own_token, planward.Tool("s.t", tool, input={}, output=Out, credentials="bank"))
    assert (call().output, call.notes) == ({"echo": "[redacted]"}, ["[redacted]"])
    assert "[redacted]" in lines[0]


@pytest.mark.parametrize(
    ("names", "section", "says"),
    [
        (["bank"], "http", 'http.s: s.t: There is no resolver "bnak". Did you mean "bank"?'),
        ([], "http", 'Declare it with @planward.credentials("bnak")'),
        (["bnak", "bnak"], "http", 'Two resolvers of credentials are named "bnak".'),
        (["bnak"], "mcp", "An MCP server takes no `auth`"),
    ],
)
def test_a_mistake_in_the_configuration_stops_the_start(tmp_path, names, section, says):
    declared = "".join(f"planward.credentials({name!r})(lambda ctx: None)\n" for name in names)
    (tmp_path / f"{tmp_path.name}.py").write_text(f"import planward\n{declared}")
    service = {"auth": {"from": "bnak"}, "tools": {"t": {"request": "GET /"}}}
    (tmp_path / "p.json").write_text(json.dumps({"modules": [f"{tmp_path.name}.py"], section: {"s": service}}))
    with pytest.raises(planward.PlanwardError) as raised:
        load_config(tmp_path / "p.json")
    assert says in str(raised.value)
