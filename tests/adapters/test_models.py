"""What the drivers do alike, in each API: settings, failures, deadlines and secrecy."""

import json
import subprocess
import sys
import traceback
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from pydantic import ValidationError

import planward
from planward_adapters.models import sdk
from planward_adapters.models.anthropic import Anthropic
from planward_adapters.models.openai import OpenAI
from support.model_server import KEY, Answer, ModelServer, event, streamed, whole
from support.processes import free_port


class Responses(OpenAI):
    api: str = "responses"


HELLO = {
    Responses: {"type": "response.output_text.delta", "delta": "Hello"},
    OpenAI: {"choices": [{"delta": {"content": "Hello"}}]},
    Anthropic: {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
}


@pytest.fixture
def server():
    with closing(ModelServer()) as server:
        yield server


@pytest.fixture(params=[OpenAI, Responses, Anthropic])
def kind(request):
    return request.param


@pytest.fixture
def make(kind, server):
    usual = {"driver": kind.package, "model": "small", "api_key": KEY, "base_url": server.url}
    return lambda **settings: kind(**usual | settings)


def error(message="No.", **fields):
    return {"type": "error", "error": {"message": message, **fields}}


@pytest.mark.parametrize("stream", [True, False])
def test_a_long_decimal_in_arguments_that_come_as_an_object_is_not_rounded(make, kind, server, stream):
    long, args = "0.1234567890123456789", {"amount": "LONG", "fee": 1.5}
    if kind is OpenAI:
        said = {"tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": args}}]}
        pieces = [{"choices": [{"delta" if stream else "message": said, "finish_reason": "tool_calls"}]}]
    elif kind is Responses:
        end = {"output": [{"type": "function_call", "call_id": "c", "name": "pay", "arguments": args}]}
        pieces = [{"type": "response.completed", "response": end} if stream else end]
    else:
        use, end = {"type": "tool_use", "id": "c", "name": "pay", "input": args}, {"stop_reason": "tool_use"}
        start = {"type": "content_block_start", "index": 0, "content_block": use}
        pieces = [start, {"type": "message_delta", "delta": end}] if stream else [{"content": [use], **end}]
    parts = [(event(p) if stream else json.dumps(p).encode()).replace(b'"LONG"', long.encode()) for p in pieces]
    [call] = server.ask(make(stream=stream), Answer(parts)).calls
    assert json.loads(call["arguments"]) == {"amount": long, "fee": 1.5}


def test_two_values_for_one_name_are_neither_chosen_between_nor_sent_back(make, server):
    twice = '{"amount": 1, "amount": 2}'
    messages = [
        {"role": "assistant", "content": "", "calls": [{"id": "c", "name": "pay", "arguments": twice}]},
        {"role": "tool", "content": "Refused", "call_id": "c"},
    ]
    tools = [{"name": "pay", "description": "", "parameters": {}}]
    with pytest.raises(planward.Unavailable, match="other than JSON"):
        server.ask(make(stream=False), Answer([twice.encode()]), messages=messages, tools=tools)
    assert "invalid_arguments" in json.dumps(server.requests[0].body)


def test_any_schema_is_offered_in_a_form_that_the_provider_takes(make, server):
    data = {"type": "array"}  # as a default it is no schema
    answer = {"anyOf": [{"type": ["array", "null"]}, {"properties": {"default": data}, "default": data}, True]}
    node = {"properties": {"answer": answer}, "allOf": [{"$ref": "#/$defs/a~1b"}]}
    schema = {"type": ["object", "null"], "$ref": "#/$defs/a~1b", "$defs": {"a/b": node}}
    before = json.dumps(schema)
    with pytest.raises(planward.NotFound):  # and not the 400 of a refusal
        server.ask(make(), whole(error(), 404), tools=[{"name": "finish", "description": "", "parameters": schema}])
    [tool] = server.requests[0].body["tools"]
    shown = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert shown["properties"]["answer"]["anyOf"] == [
        {"type": ["array", "null"], "items": {}},
        {"properties": {"default": data | {"items": {}}}, "default": data},
        True,
    ]
    assert json.dumps(schema) == before


def endless(server, item):
    while not server.closing.wait(0.01):
        yield item


@pytest.mark.parametrize(
    ("raised", "statuses"),
    [
        (planward.Unavailable, [408, 409, 429, 500, 503, 529]),
        (planward.Unauthorized, [401, 403]),
        (planward.InvalidArgs, [400, 413, 422]),
        (planward.NotFound, [404]),
        (planward.Rejected, [402]),
    ],
)
def test_a_status_becomes_a_typed_error_after_one_request_and_shows_no_key(make, server, raised, statuses):
    driver = make()
    for status in statuses:
        with pytest.raises(raised, match=rf"answered {status}\. Not with \*\*\*\.") as caught:
            server.ask(driver, whole(error(f"Not with {KEY}."), status))
        assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) == len(statuses)


def test_retry_after_is_read_in_each_form(make, server):
    driver = make()

    def wait(headers):
        with pytest.raises(planward.Unavailable) as caught:
            server.ask(driver, whole(error(), 429, headers))
        return caught.value.retry_after

    assert wait({"Retry-After": "7"}) == 7
    assert wait({"Retry-After": "1", "Retry-After-Ms": "250"}) == 0.25
    assert 60 < wait({"Retry-After": format_datetime(datetime.now(UTC) + timedelta(seconds=120), usegmt=True)}) <= 120
    assert wait({"Retry-After": "inf"}) is wait({}) is None


@pytest.mark.parametrize(
    ("fields", "raised"),
    [
        ({"type": "overloaded_error"}, planward.Unavailable),
        ({"type": "invalid_request_error"}, planward.InvalidArgs),
        ({"code": 401}, planward.Unauthorized),
    ],
)
def test_an_error_inside_a_200_is_typed_too(kind, make, server, fields, raised):
    driver, failure = make(), error(f"Not with {KEY}.", **fields)
    for answer in streamed([HELLO[kind], failure]), whole(failure):
        with pytest.raises(raised, match=r"with an error\. Not with \*\*\*"):
            server.ask(driver, answer)


def test_a_broken_reply_is_retried(kind, make, server):
    driver = make()
    for answer, message in [
        (streamed([HELLO[kind]]), "broke off"),
        (streamed([HELLO[kind]], cut=True), "connection .* failed"),
        (Answer([b'{"id":'], headers={"Content-Type": "application/json"}, cut=True), "connection .* failed"),
        (streamed([b"event: message_delta\ndata: {oops\n\n"]), "other than JSON"),
        (Answer([b"<html>"], headers={"Content-Type": "text/html"}), "broke off"),
        (Answer([b"<html>" * 999], 502), r"answered 502\. <html>.{,500}$"),
        (whole({"status": "ok"}), "not a reply"),
        (whole([]), "not a reply"),
    ]:
        with pytest.raises(planward.Unavailable, match=message):
            server.ask(driver, answer)


def test_a_server_that_is_down_is_retried(make, server):
    with pytest.raises(planward.Unavailable, match="connection"):
        server.ask(make(base_url=f"http://127.0.0.1:{free_port()}"), None)


def test_a_redirect_is_not_followed(make, server):
    with pytest.raises(planward.Rejected, match="correct base_url"):
        server.ask(make(), whole({}, 307, {"Location": f"{server.url}/elsewhere"}))
    assert len(server.requests) == 1


def test_the_timeout_ends_a_silent_reply_and_one_that_only_pings(make, server):
    def silent():
        server.closing.wait()
        yield b":\n\n"

    driver = make()
    for events in silent(), endless(server, b": still here\n\n"):
        with pytest.raises(planward.Unavailable, match="in time"):
            server.ask(driver, streamed(events), timeout=0.1)


def test_a_reply_has_a_largest_size(kind, make, server, monkeypatch):
    monkeypatch.setattr(sdk, "MAX_REPLY_BYTES", 200)
    with pytest.raises(planward.Unavailable, match="longer than 200 bytes"):
        server.ask(make(), streamed(endless(server, HELLO[kind])))


def test_what_on_chunk_raises_gets_through_and_closes_the_stream(kind, make, server):
    def interrupt(text):
        raise KeyError(text)  # of a type that the driver catches elsewhere

    with pytest.raises(KeyError, match="Hello") as caught:
        server.ask(make(), streamed(endless(server, HELLO[kind])), on_chunk=interrupt)
    assert server.hung_up.wait(10), caught  # while the traceback is held, so not by garbage collection


def test_nothing_is_taken_from_the_environment(kind, make, server, monkeypatch):
    prefix = kind.package.upper()
    for name in "API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"{prefix}_{name}", "ambient")
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Api-Key: ambient")
    monkeypatch.setenv(f"{prefix}_BASE_URL", f"{server.url}/ambient")
    with pytest.raises(planward.NotFound, match="Check model and base_url"):
        server.ask(make(), whole(error(), 404))
    assert "ambient" not in str(server.requests)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert make(base_url=None)._client.base_url.host == f"api.{kind.package}.com"
    with pytest.raises(ValidationError, match=r"api_key\s+This field is required"):
        make(api_key=None)


def test_the_settings_do_not_show_the_key(make):
    driver = make()
    assert driver._client.api_key == KEY
    assert KEY not in f"{driver} {driver!r} {driver.model_dump()} {driver.model_dump_json()}"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api_key": ""}, "one word"),
        ({"api_key": f"{KEY}\nX: y"}, "one word"),
        ({"base_url": "127.0.0.1:8000"}, "starts with http"),
        ({"base_url": f"http://me:{KEY}@127.0.0.1"}, "no password"),
        ({"options": {"tools": []}}, "decides tools"),
        ({"max_reply_tokens": 0}, "greater than"),
    ],
)
def test_bad_settings_are_refused(make, settings, message):
    with pytest.raises(ValidationError, match=message) as caught:
        make(**settings)
    assert KEY not in str(caught.value)


def test_unset_variables_pass_a_check(make):
    assert make(base_url="$${env.URL}/v1", api_key="$${env.KEY}").base_url == "$${env.URL}/v1"


def test_a_missing_sdk_is_named_at_start_up(kind, make, monkeypatch):
    monkeypatch.setitem(sys.modules, kind.package, None)
    with pytest.raises(ValidationError, match=rf"pip install .*\[{kind.package}\]"):
        make()


def test_reading_the_settings_imports_no_sdk():
    program = """
import sys
from importlib.metadata import entry_points
for name in "openai", "anthropic":
    entry_points(group="planward.models")[name].load()(driver=name, model="small", api_key="none")
    print(name in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "False"]
