"""The OpenAI driver against the wire format of chat completions."""

import json
from contextlib import closing

import pytest

from planward import InvalidArgs, ModelReply, ModelRequest, Unavailable
from planward_adapters.models.openai import OpenAI
from support.model_server import CALLS, KEY, ModelServer, answered, streamed, whole

USAGE = {"prompt_tokens": 30, "completion_tokens": 12, "total_tokens": 42}


@pytest.fixture
def server():
    with closing(ModelServer()) as server:
        yield server


def driver(server, **settings):
    return OpenAI(**{"driver": "openai", "model": "small", "api_key": KEY, "base_url": f"{server.url}/v1"} | settings)


def wire(call):
    return {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["arguments"]}}


def completion(reason="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": None, **message}, "finish_reason": reason}
    return whole({"object": "chat.completion", "choices": [choice], "usage": USAGE})


def chunk(reason=None, **delta):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}


def part(index, call_id=None, **function):
    return chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])


def test_the_request(server):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": "", "calls": CALLS[:1]},
        {"role": "tool", "content": "750", "call_id": "a"},
    ]
    tools = [{"name": "finish", "description": "End.", "parameters": {}}]
    model = driver(server, max_reply_tokens=48, options={"temperature": 0, "top_k": 5})
    server.ask(model, completion(), messages=messages, tools=tools)
    [request] = server.requests
    assert request.path == "/v1/chat/completions"
    assert request.body == {
        "model": "small",
        "messages": [
            *messages[:2],
            {"role": "assistant", "content": "", "tool_calls": [wire(CALLS[0] | {"id": "call00000"})]},
            {"role": "tool", "content": "750", "tool_call_id": "call00000"},
        ],
        "tools": [{"type": "function", "function": tools[0] | {"parameters": {"type": "object", "properties": {}}}}],
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 48,
        "temperature": 0,
        "top_k": 5,
    }


@pytest.mark.parametrize("settings", [{"stream": False}, {"options": {"stream_options": None}}])
def test_the_smallest_request(server, settings):
    server.ask(driver(server, **settings), completion())
    messages = [{"role": "user", "content": "Go"}]
    assert server.requests[0].body == {"model": "small", "messages": messages, "stream": "stream" not in settings}


def test_openai_itself_gets_the_newer_name_of_the_limit(server):
    request = ModelRequest(messages=[], tools=[], timeout=1, on_chunk=print)
    body = driver(server, base_url=None, max_reply_tokens=48)._body(request)
    assert (body["max_completion_tokens"], "max_tokens" in body) == (48, False)


def test_a_history_of_mistakes_is_made_acceptable(server):
    bad = ['{"ref": "a', "[1]", '{"n": NaN}', '{"n": 1e999}', r'{"s": "\ud83d"}']
    ids, names = ["a", "a", "", "x" * 41, "a b", "z"], ["bank.send", "pay now!", "", "n" * 70, "é", "finish"]
    calls = [{"id": i, "name": n, "arguments": a} for i, n, a in zip(ids, names, [*bad, ""], strict=True)]
    messages = [{"role": "assistant", "content": " "}, {"role": "user", "content": "Half \ud83d"}]
    messages += [{"role": "assistant", "content": "", "calls": calls}]
    messages += [{"role": "tool", "content": "No.", "call_id": call_id} for call_id in ids]
    server.ask(driver(server), completion(), messages=messages)
    blank, half, asked, *results = server.requests[0].body["messages"]
    assert (blank["content"], half["content"]) == ("(empty)", "Half ?")
    sent = [call["id"] for call in asked["tool_calls"]]
    assert sent == [result["tool_call_id"] for result in results]
    assert sent == [f"call0000{number}" for number in range(6)]
    functions = [call["function"] for call in asked["tool_calls"]]
    assert [f["name"] for f in functions] == ["bank__send", "pay_now_", "unnamed", "n" * 64, "_", "finish"]
    assert [json.loads(f["arguments"]) for f in functions] == [*({"invalid_arguments": text} for text in bad), {}]


def test_a_stream_with_interleaved_calls(server):
    events = [
        chunk(role="assistant"),
        chunk(content="One\u2028"),
        chunk(content="moment"),
        part(0, "a", name="bank__balance", arguments='{"ref": '),
        part(1, "b", name="finish", arguments=""),
        part(0, arguments=' "é"}'),
        part(1, arguments="{}"),
        chunk("tool_calls"),
        {"choices": [], "usage": USAGE},
        "[DONE]",
    ]
    assert server.ask(driver(server), streamed(events)) == ModelReply(text="One\u2028moment", calls=CALLS, tokens=42)
    assert server.chunks == ["", "One\u2028", "moment", *[""] * 6]


@pytest.mark.parametrize("index", [0, None])
def test_calls_that_a_server_does_not_number(server, index):
    events = [
        part(index, "a", name="bank__balance", arguments='{"ref": '),
        part(index, "a", name="bank__balance", arguments=' "é"}'),
        part(index, "b", name="finish", arguments={}),
        chunk("stop"),
    ]
    assert server.ask(driver(server), streamed(events)) == ModelReply(calls=CALLS)


@pytest.mark.parametrize("stream", [True, False])
def test_a_whole_reply_is_read_whether_or_not_a_stream_was_asked_for(server, stream):
    answer = completion("tool_calls", content="Here", tool_calls=[wire(call) for call in CALLS])
    assert server.ask(driver(server, stream=stream), answer) == ModelReply(text="Here", calls=CALLS, tokens=42)
    assert (len(server.requests), server.chunks) == (1, ["Here"])


def test_calls_with_no_id_get_one_each(server):
    answer = completion(tool_calls=[{"function": {"name": "finish", "arguments": "{}"}}] * 2)
    assert [call["id"] for call in server.ask(driver(server), answer).calls] == ["call00000", "call00001"]


def test_cut_off_arguments_are_not_repaired(server):
    model, call = driver(server), {"id": "a", "name": "bank__send", "arguments": '{"cents": 10'}
    events = [part(0, "a", name="bank__send", arguments='{"cents": 10'), chunk("length")]
    for answer in streamed(events), completion("length", tool_calls=[wire(call)]):
        reply = server.ask(model, answer)
        assert (reply.stop, reply.calls) == ("cut_off", [call])


def test_a_filter_or_a_refusal_is_blocked(server):
    model = driver(server)
    for answer, text in [
        (streamed([chunk(content="So"), chunk("content_filter")]), "So"),
        (streamed([chunk(refusal="I won't."), chunk("stop")]), "I won't."),
        (completion("content_filter"), ""),
        (completion(refusal="I won't."), "I won't."),
        (whole({"error": {"code": "content_filter", "message": "Filtered."}}, 400), ""),
    ]:
        reply = server.ask(model, answer)
        assert (reply.stop, reply.text) == ("blocked", text)


@pytest.mark.parametrize("end", ["[DONE]", chunk("error"), chunk("abort")])
def test_a_stream_that_does_not_finish_is_retried_though_its_call_looks_whole(server, end):
    with pytest.raises(Unavailable, match="broke off"):
        server.ask(driver(server), streamed([part(0, "a", name="finish", arguments="{}"), end]))


def test_reasoning_and_signatures_go_back_with_their_calls(server):
    model, signed = driver(server), wire(CALLS[1]) | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    in_parts = [chunk(reasoning_content="Hm"), chunk(reasoning_content="."), chunk("tool_calls", tool_calls=[signed])]
    for answer in streamed(in_parts), completion(reasoning_content="Hm.", tool_calls=[signed]):
        server.ask(model, completion(), messages=answered(server.ask(model, answer)))
        sent = server.requests[-1].body["messages"][0]
        calls = [signed | {"id": "call00000"}]
        assert sent == {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": calls}


@pytest.mark.parametrize("budget", [True, False])
def test_claudes_reasoning_details_go_back_in_whole_blocks_and_only_under_a_budget(server, budget):
    def text(**fields):
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0} | fields

    model = driver(server, model="anthropic/claude", options={"reasoning": {"max_tokens": 2048} if budget else {}})
    blocks = [text(text="Hm, é.", signature="c2ln"), text(text="So.", signature="bW9yZQ==")]
    fragments = [text(text="Hm, ", signature=""), text(text="é."), text(signature="c2ln"), blocks[1]]
    in_parts = [*(chunk(reasoning_details=[one]) for one in fragments), chunk("stop", tool_calls=[wire(CALLS[0])])]
    for answer in streamed(in_parts), completion(reasoning_details=blocks, tool_calls=[wire(CALLS[0])]):
        server.ask(model, completion(), messages=answered(server.ask(model, answer)))
        assert server.requests[-1].body["messages"][0].get("reasoning_details") == (blocks if budget else None)


def test_a_call_that_reasoning_details_name_keeps_its_id(server):
    model, call = driver(server, model="google/gemini"), CALLS[0] | {"id": f"tool_bank__balance_{'x' * 24}"}
    summaries = [{"type": "reasoning.summary", "summary": "Hm.", "index": index} for index in (0, 1)]
    details = [*summaries, *({"type": "reasoning.encrypted", "id": call["id"], "data": data} for data in "ab")]
    answer = streamed([chunk(reasoning_details=details), chunk("tool_calls", tool_calls=[wire(call)])])
    server.ask(model, completion(), messages=answered(server.ask(model, answer)))
    sent = server.requests[-1].body["messages"][0]
    assert (sent["reasoning_details"], sent["tool_calls"]) == (details, [wire(call)])


def test_the_cause_of_an_error_behind_openrouter_is_shown(server):
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": f"Too long for {KEY}"}}
    with pytest.raises(InvalidArgs, match=r"Provider returned error: Too long for \*\*\*"):
        server.ask(driver(server), whole({"error": error}, 400))


@pytest.mark.parametrize("model", ["mistral-large-latest", "mistralai/Devstral-Small"])
def test_mistral_gets_its_call_ids_and_its_order_of_roles(server, model):
    go, more = {"role": "user", "content": "Go"}, {"role": "user", "content": "More"}
    turn = answered(ModelReply(calls=CALLS))
    server.ask(driver(server, model=model), completion(), messages=[go, *turn, go, *turn, go, more])
    sent = server.requests[0].body["messages"]
    assert [message["role"] for message in sent] == ["user", *["assistant", "tool", "tool", "assistant", "user"] * 2]
    assert sent[-1]["content"] == "Go\n\nMore"
