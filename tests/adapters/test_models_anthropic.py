"""The Anthropic driver against the wire format of the Messages API."""

import json
from contextlib import closing

import pytest

from planward import ModelReply, Unavailable
from planward_adapters.models.anthropic import Anthropic
from support.model_server import KEY, ModelServer, answered, streamed, whole

TOOLS = [{"name": "finish", "description": "End.", "parameters": {"required": []}}]
CALLS = [
    {"id": "a", "name": "bank__balance", "arguments": '{"ref": "é"}'},
    {"id": "b", "name": "finish", "arguments": "{}"},
]
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Go"},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": "Choose."},
    {"role": "assistant", "content": "\n", "calls": [CALLS[0], {"id": "a", "name": "pay.now", "arguments": '{"c'}]},
    {"role": "tool", "content": "750", "call_id": "a"},
    {"role": "tool", "content": "", "call_id": "a"},
    {"role": "user", "content": "Last chance."},
]


@pytest.fixture
def server():
    with closing(ModelServer()) as server:
        yield server


def driver(server, **settings):
    return Anthropic(driver="anthropic", model="small", api_key=KEY, base_url=server.url, **settings)


def text(words):
    return {"type": "text", "text": words}


def use(call_id, name, **args):
    return {"type": "tool_use", "id": call_id, "name": name, "input": args}


def message(*content, reason="end_turn"):
    usage = {"input_tokens": 30, "output_tokens": 12, "cache_read_input_tokens": None}
    return whole({"type": "message", "role": "assistant", "content": content, "stop_reason": reason, "usage": usage})


def stream(*blocks, reason):
    """Each block is its start, then its deltas."""
    usage = {"input_tokens": 20, "cache_read_input_tokens": 10, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}, {"type": "ping"}]
    for index, (start, *deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 12}})
    return streamed([*events, {"type": "message_stop"}])


def says(words):
    return {"type": "text_delta", "text": words}


def writes(arguments):
    return {"type": "input_json_delta", "partial_json": arguments}


def test_the_request_with_a_history_of_mistakes(server):
    model = driver(server, max_reply_tokens=48, options={"temperature": 0})
    server.ask(model, message(), messages=HISTORY, tools=TOOLS)
    [request] = server.requests
    assert (request.path, "anthropic-version" in request.headers) == ("/v1/messages", True)
    uses = [use("call00000", "bank__balance", ref="é"), use("call00001", "pay__now", invalid_arguments='{"c')]
    results = [
        {"type": "tool_result", "tool_use_id": "call00000", "content": "750"},
        {"type": "tool_result", "tool_use_id": "call00001", "content": "(empty)"},
    ]
    schema = {"type": "object", "properties": {}, "required": []}
    assert request.body == {
        "model": "small",
        "system": "Be brief.",
        "messages": [
            {"role": "user", "content": [text("Go")]},
            {"role": "assistant", "content": [text("(empty)")]},
            {"role": "user", "content": [text("Choose.")]},
            {"role": "assistant", "content": uses},
            {"role": "user", "content": [*results, text("Last chance.")]},
        ],
        "tools": [{"name": "finish", "description": "End.", "input_schema": schema}],
        "stream": True,
        "max_tokens": 48,
        "temperature": 0,
    }


def test_the_smallest_request(server):
    server.ask(driver(server, stream=False), message())
    messages = [{"role": "user", "content": [text("Go")]}]
    assert server.requests[0].body == {"model": "small", "messages": messages, "stream": False, "max_tokens": 4096}


def test_with_no_tools_on_offer_earlier_calls_are_sent_as_text(server):
    server.ask(driver(server), message(), messages=HISTORY)
    *_, asked, answered = server.requests[0].body["messages"]
    assert asked["content"][0] == text('Called bank__balance with {"ref": "é"}')
    assert answered["content"] == [text("750"), text("(empty)"), text("Last chance.")]


@pytest.mark.parametrize("mode", ["enabled", "adaptive"])
def test_thinking_goes_back_with_its_calls_only_under_a_budget(server, mode):
    thought, hidden = (
        {"type": "thinking", "thinking": "Hm, é.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "eA=="},
    )
    deltas = [{"type": "thinking_delta", "thinking": words} for words in ("Hm, ", "é.")]
    start, signed = {"type": "thinking", "thinking": ""}, {"type": "signature_delta", "signature": "c2ln"}
    model, said = driver(server, options={"thinking": {"type": mode}}), [text("So"), use("call00000", "finish")]
    in_parts = stream([start, *deltas, signed], [hidden], *([block] for block in said), reason="tool_use")
    for answer in in_parts, message(thought, hidden, *said, reason="tool_use"):
        reply = server.ask(model, answer, tools=TOOLS)
        server.ask(model, message(), messages=[HISTORY[1], *answered(reply)], tools=TOOLS)
        assert server.requests[-1].body["messages"][1]["content"] == [thought, hidden] * (mode == "enabled") + said


def test_a_schema_is_offered_with_no_choice_at_its_top(server):
    choices = [{"properties": {"id": {"type": kind}, "note": {}}, "required": ["id"]} for kind in ("string", "integer")]
    server.ask(
        driver(server), message(), tools=[TOOLS[0] | {"parameters": {"oneOf": choices, "properties": {"a": {}}}}]
    )
    properties = {"id": {"anyOf": [{"type": "string"}, {"type": "integer"}]}, "note": {}, "a": {}}
    assert server.requests[0].body["tools"][0]["input_schema"] == {"type": "object", "properties": properties}


def test_argument_names_that_the_api_refuses_have_aliases_and_come_back_true(server):
    aliases = {"include[]": "include_3", "include": "include", "$include": "include_2", "größe": "gr_e"}
    aliases |= {"名": "argument", "n" * 70: "n" * 58}
    properties = {name: {} for name in aliases} | {"include": {"$ref": "#/properties/include%5B%5D"}}
    tools = [{"name": "list", "description": "", "parameters": {"properties": properties, "required": ["include[]"]}}]
    args = {name: [number] for number, name in enumerate(aliases)}
    model, said = driver(server), use("call00000", "list", **{aliases[name]: args[name] for name in args})
    in_parts = stream([said | {"input": {}}, *map(writes, json.dumps(said["input"]))], reason="tool_use")
    for answer in in_parts, message(said, reason="tool_use"):
        reply = server.ask(model, answer, tools=tools)
        assert json.loads(reply.calls[0]["arguments"]) == args
        server.ask(model, message(), messages=[HISTORY[1], *answered(reply)], tools=tools)
        assert server.requests[-1].body["messages"][1]["content"] == [said]
    shown = server.requests[0].body["tools"][0]["input_schema"]
    assert (list(shown["properties"]), shown["required"]) == (list(aliases.values()), ["include_3"])
    assert shown["properties"]["include_3"] == {"description": "Stands for include[]."}
    assert shown["properties"]["include"] == {"$ref": "#/properties/include_3"}


@pytest.mark.parametrize(
    "written",
    [
        '{"KEY" : 0.1234567890123456789, "KEY": 2}',
        r'{"a": {"ids": ["]}"]}, "b": "ids", "c": "\"ids\": {", "KEY": 1}',
        r'{"\q": 1, "KEY": [1], "ids',
    ],
)
def test_nothing_but_the_alias_is_changed_in_what_the_model_wrote(server, written):
    tools = [{"name": "list", "description": "", "parameters": {"properties": {"ids[]": {}}}}]
    answer = stream([use("a", "list"), writes(written.replace("KEY", "ids"))], reason="tool_use")
    assert server.ask(driver(server), answer, tools=tools).calls[0]["arguments"] == written.replace("KEY", "ids[]")


def test_a_stream_with_several_calls(server):
    answer = stream(
        [{"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hm."}],
        [text(""), says("One "), says("moment")],
        [use("a", "bank__balance"), writes('{"ref"'), writes(': "é"}')],
        [use("b", "finish"), writes("")],
        reason="tool_use",
    )
    assert server.ask(driver(server), answer) == ModelReply(text="One moment", calls=CALLS, tokens=42)
    assert server.chunks == [*[""] * 5, "One ", "moment", *[""] * 10]


@pytest.mark.parametrize("streams", [True, False])
def test_a_whole_reply_is_read_whether_or_not_a_stream_was_asked_for(server, streams):
    answer = message(text("Here"), use("a", "bank__balance", ref="é"), use("b", "finish"), reason="tool_use")
    assert server.ask(driver(server, stream=streams), answer) == ModelReply(text="Here", calls=CALLS, tokens=42)
    assert (len(server.requests), server.chunks) == (1, ["Here"])


@pytest.mark.parametrize("written", ['{"cents": 10', ""])
def test_cut_off_arguments_are_not_repaired(server, written):
    reply = server.ask(driver(server), stream([use("a", "bank__send"), writes(written)], reason="max_tokens"))
    assert (reply.stop, reply.calls) == ("cut_off", [{"id": "a", "name": "bank__send", "arguments": written}])


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("stop_sequence", "done"),
        ("max_tokens", "cut_off"),
        ("model_context_window_exceeded", "cut_off"),
        ("pause_turn", "cut_off"),
        ("refusal", "blocked"),
    ],
)
def test_stop_reasons(server, reason, stop):
    model = driver(server)
    for answer in stream([text(""), says("So")], reason=reason), message(text("So"), reason=reason):
        assert server.ask(model, answer) == ModelReply(text="So", stop=stop, tokens=42)


@pytest.mark.parametrize(("reason", "words"), [(None, "broke off"), ("schema_enforcement_failed", "withdrew")])
def test_a_reply_that_does_not_finish_is_retried_though_its_call_looks_whole(server, reason, words):
    with pytest.raises(Unavailable, match=words):
        server.ask(driver(server), stream([use("a", "finish"), writes("{}")], reason=reason))
