"""The OpenAI driver against the wire format of the Responses API."""

import json
from contextlib import closing

import pytest
from pydantic import ValidationError

from planward import InvalidArgs, ModelReply, Unavailable
from planward_adapters.models.openai import OpenAI
from support.model_server import CALLS, KEY, ModelServer, answered, streamed, whole

USAGE = {"input_tokens": 30, "output_tokens": 12, "total_tokens": 42}
TOOLS = [{"name": "finish", "description": "End.", "parameters": {}}]


@pytest.fixture
def server():
    with closing(ModelServer()) as server:
        yield server


def driver(server, **settings):
    usual = {"driver": "openai", "api": "responses", "model": "gpt-6", "api_key": KEY, "base_url": f"{server.url}/v1"}
    return OpenAI(**usual | settings)


def use(call, **fields):
    named = {"call_id": call["id"], "name": call["name"], "arguments": call["arguments"]}
    return {"type": "function_call"} | named | fields


def says(words, kind="output_text", **fields):
    part = {"type": kind, "refusal" if kind == "refusal" else "text": words}
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]} | fields


def thinks(secret, **fields):
    return {"type": "reasoning", "summary": [], "encrypted_content": secret} | fields


def response(*output, reason=None):
    status, details = ("incomplete", {"reason": reason}) if reason else ("completed", None)
    return {"status": status, "error": None, "incomplete_details": details, "output": output, "usage": USAGE}


def events(*output, reason=None):
    sent = [{"type": "response.created", "response": {"status": "in_progress", "error": None, "output": []}}]
    for item in output:
        sent.append({"type": "response.output_item.added", "item": item | {"encrypted_content": "incomplete"}})
        for part in item.get("content", ()):
            words = part.get("text") or part["refusal"]
            sent += [{"type": f"response.{part['type']}.delta", "delta": half} for half in (words[:2], words[2:])]
        sent.append({"type": "response.output_item.done", "item": item})
    end = response(*output, reason=reason)
    return [*sent, {"type": f"response.{end['status']}", "response": end}]


def both_ways(*output, reason=None):
    return streamed(events(*output, reason=reason)), whole(response(*output, reason=reason))


def test_the_request(server):
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go"}]
    messages = [*opening, *answered(ModelReply(calls=CALLS[:1]))]
    model = driver(server, max_reply_tokens=48, options={"reasoning": {"effort": "low"}})
    server.ask(model, whole(response()), messages=messages, tools=TOOLS)
    [request] = server.requests
    assert request.path == "/v1/responses"
    assert request.body == {
        "model": "gpt-6",
        "input": [
            *({"type": "message"} | message for message in opening),
            use(CALLS[0], call_id="call00000"),
            {"type": "function_call_output", "call_id": "call00000", "output": "750"},
        ],
        "tools": [TOOLS[0] | {"type": "function", "parameters": {"type": "object", "properties": {}}, "strict": False}],
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 48,
        "reasoning": {"effort": "low"},
    }


def test_a_model_that_refuses_tools_on_chat_completions_names_the_setting(server):
    with pytest.raises(InvalidArgs, match=r"not supported for gpt-6 .* Set `api: responses` for this model\.$"):
        server.ask(driver(server, api=None), whole({}), tools=TOOLS)


@pytest.mark.parametrize("name", ["store", "previous_response_id", "conversation", "background", "input"])
def test_no_option_has_the_server_keep_the_conversation(server, name):
    with pytest.raises(ValidationError, match=f"decides {name}"):
        driver(server, options={name: True})
    assert driver(server, api="chat", options={name: True}).options == {name: True}


def test_text_calls_and_usage(server):
    model = driver(server)
    for answer, chunks in zip(both_ways(says("Here"), *map(use, CALLS)), (["He", "re"], ["Here"]), strict=True):
        server.chunks.clear()
        assert server.ask(model, answer) == ModelReply(text="Here", calls=CALLS, tokens=42)
        assert list(filter(None, server.chunks)) == chunks


def test_a_stream_that_gives_its_items_only_once(server):
    *start, end = events(says("Here"), use(CALLS[0]))
    for sent in [*start, end | {"response": response()}], [end]:
        assert server.ask(driver(server), streamed(sent)) == ModelReply(text="Here", calls=CALLS[:1], tokens=42)
    assert "".join(server.chunks) == "HereHere"


def test_encrypted_reasoning_and_the_phase_go_back_in_their_places(server):
    model, summary = driver(server), [{"type": "summary_text", "text": "Hm, é."}]
    output = [
        thinks("one", id="rs_1", summary=summary, status="completed"),
        says("So", phase="commentary"),
        use(CALLS[0], id="fc_1"),
        thinks(None, id="rs_2"),
        thinks("two", id="rs_3"),
        use(CALLS[1], id="fc_2"),
        thinks("leads to nothing", id="rs_4"),
    ]
    for answer in both_ways(*output):
        server.ask(model, whole(response()), messages=answered(server.ask(model, answer)))
        assert server.requests[-1].body["input"][:-2] == [
            thinks("one", summary=summary),
            {"type": "message", "role": "assistant", "content": "So", "phase": "commentary"},
            use(CALLS[0], call_id="call00000"),
            thinks("two"),
            use(CALLS[1], call_id="call00001"),
        ]


@pytest.mark.parametrize(
    ("reason", "status"), [("max_output_tokens", None), ("reasoning_deadline_exceeded", None), (None, "incomplete")]
)
def test_cut_off_arguments_are_not_repaired(server, reason, status):
    model, call = driver(server), {"id": "a", "name": "bank__send", "arguments": '{"cents": 10'}
    for answer in both_ways(use(call, status=status), reason=reason):
        assert server.ask(model, answer) == ModelReply(calls=[call], stop="cut_off", tokens=42)


def test_a_filter_or_a_refusal_is_blocked(server):
    model = driver(server)
    for answer in *both_ways(says("No.", "refusal")), *both_ways(says("No."), reason="content_filter"):
        assert server.ask(model, answer) == ModelReply(text="No.", stop="blocked", tokens=42)


def test_a_reply_that_does_not_finish_is_retried_though_its_call_looks_whole(server):
    for answer in streamed(events(use(CALLS[1]))[:-1]), whole(response(use(CALLS[1])) | {"status": "cancelled"}):
        with pytest.raises(Unavailable, match="broke off"):
            server.ask(driver(server), answer)


@pytest.mark.parametrize(
    ("code", "raised"),
    [("server_error", Unavailable), ("rate_limit_exceeded", Unavailable), ("invalid_prompt", InvalidArgs)],
)
def test_a_failed_response_is_typed_and_shows_no_key(server, code, raised):
    model, error = driver(server), {"code": code, "message": f"Not with {KEY}."}
    failed = response() | {"status": "failed", "error": error}
    ends = {"type": "response.failed", "response": failed}, {"type": "error"} | error
    for answer in whole(failed), *(streamed([*events(use(CALLS[1]))[:-1], end]) for end in ends):
        with pytest.raises(raised, match=r"with an error\. Not with \*\*\*"):
            server.ask(model, answer)


@pytest.mark.slow
def test_a_turn_through_a_worker_gets_its_reasoning_back_from_the_journal(site):
    calls = [{"id": "a", "name": "bank__balance", "arguments": json.dumps(args)} for args in ({}, {"ref": "main"})]
    rules = {"cents": {"action": "bank.balance", "path": "balance"}}
    agent = {"goal": "Find it", "mode": "leaf", "allowed_actions": ["bank.balance"], "output_rules": rules}
    with closing(ModelServer()) as server:
        server.answers += [streamed(events(thinks("sealed", id="rs_1"), use(call))) for call in calls]
        model = {"driver": "openai", "api": "responses", "model": "gpt-6", "api_key": KEY, "base_url": server.url}
        site.configure(models={"default": model})
        done = site.cli("run", site.write("plan.yaml", {"steps": [{"agent": agent}]}))
    assert done.returncode == 0, done.stderr
    assert thinks("sealed") in server.requests[1].body["input"]
    assert len(site.bank.asked("balance", "main")) == 1
