"""Agents of the real frameworks, with scripted models, on one Redis and one worker."""

import asyncio
import itertools
import json
import re
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import planward
from support import frameworks
from support.bank import Bank
from support.deployment import Deployment
from support.frameworks import NAMES, QUIET, Script
from support.pages import blocks_of
from support.web import Server

pytestmark = pytest.mark.slow

TOKEN = "token-of-the-support-bot"
SUPPORT = Path(frameworks.__file__).parent
_orders = itertools.count(1)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    site = Deployment(tmp_path_factory.mktemp("frameworks"), Bank())
    config = YAML(typ="safe").load(blocks_of("guides/frameworks.md", "yaml")[0])
    config["rules"].append({"name": "limits", "tool": "shop.set_limit", "then": "require_approval"})
    config["tools"]["shop.refund"]["breaker"] = {"failures": 1000}  # one test's failures must not stop the next
    site.write("tools.py", (SUPPORT / "shop_tools.py").read_text())
    site.write("books.jsonl", "")
    site.env |= {"SUPPORT_TOKEN": TOKEN}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUIET.items():
            patch.setenv(name, value)
        try:
            site.start(**config)
            site.await_workers()
            with planward.Client(site.redis.url, TOKEN) as site.bot:
                yield site
        finally:
            site.close()
            site.bank.close()


@pytest.fixture
def order():
    return next(_orders)


@pytest.fixture(params=NAMES)
def name(request):
    return request.param


@pytest.fixture
def agent(name, shop, order):
    """Makes a run of this framework in this test's chat."""

    def agent(script, client=shop.bot, chat=f"chat-{order}", **options):
        return import_module(f"support.frameworks.{name}").Run(script, client, chat, **options)

    return agent


def only_for(name):
    return pytest.mark.parametrize("name", [name])


def refund(order, cents=100, tool="shop__refund", **more):
    return tool, {"order_id": order, "cents": cents, **more}


def booked(shop, order):
    lines = map(json.loads, (shop.folder / "books.jsonl").read_text().splitlines())
    return sorted(cents for order_id, cents in lines if order_id == order)


def decide(shop, pause, action="approve", **fields):
    shop.client.resolve(pause["escalation_id"], action, by="ida", **fields)


def run_the_page(shop, folder, name, block, action, *turns):
    """In a process of its own. Gives None if that was killed."""
    paths = [str(SUPPORT.parents[1]), *filter(None, [shop.env.get("PYTHONPATH")])]
    env = shop.env | QUIET | {"PLANWARD_TOKEN": TOKEN, "PYTHONPATH": ":".join(paths)}
    command = [sys.executable, "-m", "support.frameworks", name, str(block), action, json.dumps(turns)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return None if done.returncode else json.loads(done.stdout)


def test_the_pages_agent_is_killed_repeats_itself_and_waits_for_an_amended_approval(shop, name, order, tmp_path):
    def run(action, *turns):
        return run_the_page(shop, tmp_path, name, 1 + NAMES.index(name), action, *turns)

    assert run("start", [refund(order, reason="Broken")], "crash") is None
    assert booked(shop, order) == [100]

    again, reworded, large = refund(order, reason="Broken"), refund(order, reason="It broke"), refund(order, 50_000)
    paused = run("start", [again], [reworded], [large])
    for told in paused["told"][-2:]:
        assert (told["state"], told["output"]) == ("done", {"refunded": 100})
        assert "nothing new was done" in told["message"]
    assert len(paused["answer"]) == 1

    assert run("resume") == {"answer": paused["answer"], "told": []}  # too early
    [case] = [case for case in shop.client.escalations() if case.args["order_id"] == order]
    assert booked(shop, order) == [100]

    shop.client.resolve(case.escalation_id, "approve", by="ida", args={"order_id": order, "cents": 9000})
    ended = run("resume")
    assert ended["answer"] == "Bye" and booked(shop, order) == [100, 9000]
    assert ended["told"][-1] == json.loads(blocks_of("guides/frameworks.md", "json")[0].replace("2077", str(order)))


def test_the_pages_first_example(shop, order, tmp_path):
    ended = run_the_page(shop, tmp_path, "langchain", 0, "none", [refund(order)], [refund(order)])
    assert [told["state"] for told in ended["told"]] == ["done", "done"] and booked(shop, order) == [100]


@pytest.fixture(scope="module")
def server(shop):
    return Server(shop)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [planward.Client, planward.AsyncClient])
@pytest.mark.parametrize("is_remote", [False, True])
def test_parallel_calls_with_any_client(shop, server, agent, order, is_async, kind, is_remote):
    client = kind(server.url if is_remote else shop.redis.url, TOKEN)
    script = Script([refund(order, cents) for cents in (1, 1, 2, 20_000, 30_000)])
    run = agent(script, client, is_async=is_async)
    first, second = run.start()
    assert booked(shop, order) == [1, 2]

    decide(shop, first)
    assert [pause["plan_id"] for pause in run.resume()] == [second["plan_id"]] and not script.told
    decide(shop, second, "reject", note="Too much")
    assert run.resume() == []

    assert sorted(script.states) == ["done"] * 4 + ["refused"] and len(booked(shop, order)) == 3
    messages = [told["message"] for told in script.told]
    assert sum("nothing new was done" in text for text in messages) == sum("Too much" in text for text in messages) == 1
    asyncio.run(client.close()) if kind is planward.AsyncClient else client.close()


def test_equal_calls_wait_for_one_approval_and_one_is_told_that_it_was_a_repeat(shop, agent, order):
    run = agent(script := Script([refund(order, 20_000)] * 2))
    first, second = run.start()
    assert first["escalation_id"] == second["escalation_id"]
    decide(shop, first)
    assert run.resume() == [] and booked(shop, order) == [20_000]
    assert sorted("nothing new was done" in told["message"] for told in script.told) == [False, True]


def test_an_idempotent_call_is_not_approved_twice(shop, agent, name, order):
    run = agent(script := Script([refund(order, tool="shop__set_limit")]))
    [pause] = run.start()
    assert [again["plan_id"] for again in run.resume()] == [pause["plan_id"]]
    decide(shop, pause)
    shop.ended(pause["plan_id"])
    if name != "openai_agents":  # which cannot keep the plan's id
        shop.bot.call_result(pause["plan_id"])
    assert run.resume() == [] and script.states == ["done"] and booked(shop, order) == [100]


def test_no_other_state_looks_like_success(shop, agent, name, order):
    lost = refund(order, reason="lose the reply")
    script = Script([refund(order, "many")], [refund(order, 20_000)], [lost], [lost])
    assert agent(script, pause=False).start() == []
    assert script.states == ["refused", "pending", "unknown", "unknown"] and booked(shop, order) == [100]
    assert [sorted(told) for told in script.told] == [["message", "state"]] * 4
    assert "cents" in script.told[0]["message"]
    assert name == "openai_agents" or all(script.errors)  # the SDK has no mark for an error


def test_a_call_in_doubt_is_told_to_the_model_and_does_not_pause(agent, order):
    assert agent(script := Script([refund(order, reason="lose the reply")])).start() == []
    assert "Do not try it with other arguments" in script.told[0]["message"]


def test_an_amendment_too_long_for_the_message_reaches_the_model(shop, agent, order):
    run, (_, args) = agent(script := Script([refund(order, 20_000)])), refund(order, 5, reason="why " * 500)
    decide(shop, run.start()[0], args=args)
    assert run.resume() == [] and script.told[0]["args"] == args


def test_a_call_that_outlasts_the_wait_pauses(shop, agent, order):
    shop.client.hold_tools("shop.refund", by="otto")
    try:
        run = agent(script := Script([refund(order)]), wait=0)
        [pause] = run.start()
    finally:
        shop.client.resume_tools("shop.refund", by="otto")
    shop.ended(pause["plan_id"])
    assert run.resume() == [] and script.states == ["done"] and booked(shop, order) == [100]


def test_awkward_names_schemas_and_arguments(agent):
    agent(listing := Script()).start()
    assert len(listing.schemas) == 5 and all(re.fullmatch(r"[\w-]{1,64}", name) for name in listing.schemas)
    echoes = [name for name, schema in listing.schemas.items() if "include" in schema["properties"]]
    kit = {"title": "${env.HOME}", "parts": [{"title": "naïve ☃", "parts": [{"title": ""}]}]}
    reserved = dict.fromkeys(["self", "config", "run_manager", "runtime", "context", "args"], 2**60)
    args = {"kit": kit, "labels": {"a b": 1}, **reserved}

    agent(script := Script([(name, args | {"include": ["x"]}) for name in echoes], [(echoes[0], {})])).start()

    assert script.states == ["done"] * 4, script.told
    *outputs, empty = [told["output"] for told in script.told]
    assert sorted(output["by"][:10] for output in outputs) == ["shop.a.b", "shop.a__b", "shop.long-"]
    assert [output["args"] for output in outputs] == [args | {"include[]": ["x"]}] * 3 and empty["args"] == {}


def test_a_caller_picks_tools(agent):
    for only, names in [("shop.refund", {"shop__refund"}), (["*.re*", "*.set_*"], {"shop__refund", "shop__set_limit"})]:
        agent(script := Script(), only=only).start()
        assert script.schemas.keys() == names
    with pytest.raises(planward.PlanwardError, match=r"'staff\.\*' matches no tool"):
        agent(Script(), only=["shop.refund", "staff.*"])


def test_each_scope_has_its_own_calls(shop, agent, order):
    for options in ({"chat": "a"}, {"chat": "b"}, {"chat": "c", "scope": "a"}, {"chat": "d", "scope": lambda _: "b"}):
        agent(Script([refund(order)]), **options).start()
    assert booked(shop, order) == [100, 100]


@pytest.mark.parametrize("scope", [None, "", lambda _: None, lambda _: object()])
def test_with_no_scope_that_survives_a_crash_nothing_is_called(shop, agent, name, order, scope):
    with pytest.raises(Exception, match="needs a scope that is the same after a crash"):
        run = agent(Script([refund(order)]), chat=None, scope=scope)
        if name == "langchain":  # a checkpointer would ask for the thread itself
            run.agent.checkpointer = None
        run.start()
    assert booked(shop, order) == []


@only_for("langchain")
def test_a_resume_value_decides_nothing(shop, agent, order):
    from langgraph.types import Command

    run = agent(script := Script([refund(order, 20_000)]))
    [pause] = run.start()
    for value in (True, {"state": "done"}, "approve"):
        assert run.invoke(Command(resume=value)) == [pause]
    decide(shop, pause)
    assert run.invoke(Command(resume=False)) == [] and booked(shop, order) == [20_000]
    assert script.told[0]["message"] == "The call succeeded."


@only_for("langchain")
def test_with_no_checkpointer_the_model_is_told_that_the_call_is_pending(agent, order):
    run = agent(script := Script([refund(order, 20_000)]))
    run.agent.checkpointer = None
    assert run.start() == [] and (script.states, script.errors) == (["pending"], [True])


@only_for("langchain")
def test_a_tool_node_in_a_subgraph_that_is_retried_and_paused(shop, agent, order):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import RetryPolicy

    from planward_adapters.frameworks.langchain import tools

    def fail_once(request, execute):
        result = execute(request)
        if failures:
            raise failures.pop()
        return result

    failures, run = [ConnectionError()], agent(Script())
    node = ToolNode(tools(shop.bot), wrap_tool_call=fail_once, handle_tool_errors=False)
    inner = StateGraph(MessagesState).add_node("tools", node, retry_policy=RetryPolicy(0, jitter=False))
    outer = StateGraph(MessagesState).add_node("inner", inner.set_entry_point("tools").compile())
    run.agent = outer.set_entry_point("inner").compile(InMemorySaver())
    amounts = (1, 20_000, 30_000)
    calls = [{"name": "shop__refund", "args": refund(order, cents)[1], "id": f"call_{cents}"} for cents in amounts]

    pauses = run.invoke({"messages": [AIMessage("", tool_calls=calls)]})
    for _ in range(2):
        decide(shop, *pauses)
        pauses = run.resume()

    told = [json.loads(message.content) for message in run.agent.get_state(run.config).values["messages"][1:]]
    assert not pauses and not failures
    assert [one["output"]["refunded"] for one in told] == booked(shop, order) == list(amounts)


@only_for("pydantic_ai")
def test_a_resume_without_the_metadata_finds_the_call_by_its_arguments(shop, agent, order):
    run = agent(script := Script([refund(order, 20_000)]))
    [pause] = run.start()
    assert run.resume(has_metadata=False)[0]["plan_id"] == pause["plan_id"]
    decide(shop, pause)
    assert run.resume(has_metadata=False) == [] and script.states == ["done"] and booked(shop, order) == [20_000]


@only_for("pydantic_ai")
def test_a_paused_call_that_planward_has_forgotten_is_not_made_again(shop, agent, order):
    run = agent(script := Script([refund(order, 20_000)]))
    run.start()[0]["plan_id"] = "forgotten"
    assert run.resume() == [] and script.states == ["unknown"]


@only_for("pydantic_ai")
def test_a_model_may_correct_arguments_that_are_no_object(agent, order):
    assert agent(script := Script([("shop__refund", "[1]")], [refund(order)])).start() == []
    assert script.states == ["done"]


@only_for("openai_agents")
def test_an_early_approval_in_the_sdk_is_no_success(shop, agent, order):
    run = agent(script := Script([refund(order, 20_000)]))
    [pause] = run.start()
    run.state.approve(*run.state.get_interruptions())
    assert not run.run(run.state).interruptions and script.states == ["pending"] and booked(shop, order) == []
    assert [case.plan_id for case in shop.client.escalations() if case.args["order_id"] == order] == [pause["plan_id"]]


@only_for("openai_agents")
def test_arguments_that_the_sdk_cannot_read_are_answered(agent):
    run = agent(script := Script([("shop__refund", text) for text in ('{"order_id": 1', "[1]", "")]))
    run.start()
    assert run.resume() == [] and script.states == ["refused"] * 3


@only_for("openai_agents")
def test_a_call_never_gets_past_a_tools_guardrail(shop, agent, order):
    from agents import ToolGuardrailFunctionOutput, UserError, tool_input_guardrail

    def guarded(**options):
        run = agent(script := Script([refund(order)]), only="shop.refund", **options)
        verdict = ToolGuardrailFunctionOutput.reject_content('{"state": "guarded"}')
        run.agent.tools[0].tool_input_guardrails = [tool_input_guardrail(lambda _: verdict)]
        run.start()
        return script.states

    with pytest.raises(UserError, match="pause=False"):
        guarded()
    assert guarded(pause=False) == ["guarded"] and booked(shop, order) == []


@only_for("openai_agents")
def test_the_applications_own_approvals_are_left_to_it(shop, agent, order):
    from agents import function_tool

    run = agent(Script([refund(order, 20_000), ("own", {})]))
    run.agent.tools.append(function_tool(lambda: "{}", name_override="own", needs_approval=True))
    decide(shop, *run.start())
    run.resume()
    assert [item.tool_name for item in run.state.get_interruptions()] == ["own"] and booked(shop, order) == [20_000]


def test_the_application_names_the_tenant(shop, agent, order):
    script = Script([refund(order)])
    agent(script, tenant=lambda context: "acme").start()
    assert script.states == ["refused"] and "may not name a tenant" in script.told[0]["message"]
    with pytest.raises(Exception, match="The `tenant` of tools"):
        agent(Script([refund(order)]), tenant=lambda context: None).start()
    assert booked(shop, order) == []
