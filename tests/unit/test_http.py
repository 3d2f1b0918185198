import json
import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from planward import ToolContext
from planward_adapters.http import Service
from planward_adapters.http.replies import HttpError
from support import scripted
from support.scripted import cut_short, drop, reply, stall, trickle

server, connect, declare = scripted.server, scripted.connect, scripted.declare


@pytest.mark.parametrize(
    ("kind", "statuses"),
    {
        "success": [200, 201, 202],
        "invalid_args": [400, 422],
        "unauthorized": [401, 403, 407],
        "not_found": [404, 410],
        "rejected": [402, 405, 409, 412],
        "unavailable": [425, 429],
        "error": [207, 301, 406, 408, 499, 500, 502, 503, 504],
    }.items(),
)
def test_each_status_has_its_class_and_is_sent_once(declare, server, kind, statuses):
    call = declare()
    assert {status: call(reply(status)).kind for status in statuses} == dict.fromkeys(statuses, kind)
    assert len(server.seen) == len(statuses)


def test_statuses_whose_class_depends_on_the_tool(declare):
    assert declare(effect="keyed")(reply(409)).kind == "error"
    call = declare(not_applied=[503])
    assert [call(reply(status)).kind for status in (503, 502)] == ["unavailable", "error"]


def test_an_error_shows_the_body_and_not_the_arguments(declare):
    assert declare("POST /{id}")(reply(402, b"no funds"), id="private").message == "POST /{id} answered 402 no funds"


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("soon", 0), ("-1", 0), ("Sun, 06 Nov 1994 08:49:37 GMT", 0)]
)
def test_retry_after(declare, header, seconds):
    assert declare()(reply(429, Retry_After=header)).retry_after == seconds


@pytest.mark.parametrize("form", ["%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S %Y"])
def test_retry_after_as_a_date_does_not_make_a_503_safe(declare, form):
    outcome = declare()(reply(503, Retry_After=(datetime.now(UTC) + timedelta(days=1)).strftime(form)))
    assert (outcome.kind, round(outcome.retry_after / 3600)) == ("error", 24)


def test_only_a_keyed_call_sends_its_key(declare, server):
    declare()()
    declare(effect="keyed")()
    declare(effect="keyed", service={"quote_key": True})()
    assert [seen.headers["Idempotency-Key"] for seen in server.seen] == [None, "key-1", '"key-1"']


def test_a_body_has_the_arguments_that_the_path_does_not(declare, server):
    declare("POST /a/{id}?mode=x", service={"headers": {"Authorization": "Bearer t\n"}})(id=7, n=2**70, note=None)
    [seen] = server.seen
    assert (seen.line, seen.headers["Authorization"]) == ("POST /v1/a/7?mode=x", "Bearer t")
    assert json.loads(seen.body) == {"n": 2**70, "note": None}


def test_a_path_argument_stays_one_segment(declare, server):
    call = declare("GET /a/{id}/b")
    for value in ("../x", "p?q#r", "%2e%2e", "é \r\n", "{id}"):
        call(id=value)
    segments = ["..%2Fx", "p%3Fq%23r", "%252e%252e", "%C3%A9%20%0D%0A", "%7Bid%7D"]
    assert [seen.line for seen in server.seen] == [f"GET /v1/a/{segment}/b" for segment in segments]


def test_arguments_that_would_widen_a_delete_are_never_sent(declare, server):
    call = declare("DELETE /a/{id}")
    kinds = {call(id=value).kind for value in ("", ".", "..", None, [], {})} | {call(id=1, only=[]).kind}
    assert (kinds, server.seen) == ({"invalid_args"}, [])


@pytest.mark.parametrize(("method", "rest"), [("GET", {"none": None, "state": "all"}), ("DELETE", {"state": "open"})])
def test_a_query_cannot_override_its_fixed_part(declare, server, method, rest):
    declare(f"{method} /a?state=open")(q="a&b=c +,", tag=[1, "x"], on=True, **rest)
    [seen] = server.seen
    assert (seen.line, seen.body) == (f"{method} /v1/a?q=a%26b%3Dc%20%2B%2C&tag=1&tag=x&on=true&state=open", b"")


@pytest.mark.parametrize(
    ("body", "content_type", "output"),
    [
        (b'{"id": 9007199254740993}', "application/vnd.api+json", {"id": 2**53 + 1}),
        (b"", "application/json", None),
        (b"<html>", "application/json", "<html>"),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b"12", "text/plain; charset=hex", "12"),
    ],
)
def test_replies(declare, body, content_type, output):
    outcome = declare()(reply(body=body, Content_Type=content_type))
    assert (outcome.kind, outcome.output) == ("success", output)


def test_a_reply_outside_its_schema_or_its_size(declare, monkeypatch):
    assert declare(output={"required": ["id"]})().kind == "invalid_output"
    monkeypatch.setattr("planward_adapters.http.call.longest_reply", lambda _: 10)
    call = declare()
    assert {call(reply(status, b" " * 11)).kind for status in (200, 400, 429)} == {"error"}
    assert call(reply(body=b" " * 10)).kind == "success"


def test_a_reply_may_be_as_long_as_the_limit_on_outputs_needs(server):
    [tool] = Service(base_url=server.url, tools={"t": {"request": "POST /a"}}).tools("s")
    ctx = ToolContext(plan_id="p", step_id="s", attempt=1, idempotency_key="k", max_output_bytes=1)
    server.script += [reply(body=b"1" + b" " * 10**7)] * 2
    with pytest.raises(HttpError, match="longer than 10,000,000 bytes"):
        tool.call({}, ctx)
    assert tool.call({}, replace(ctx, max_output_bytes=2 * 10**6)) == 1


def test_a_read_follows_redirects_within_its_origin_and_not_for_ever(declare, server):
    call = declare("GET /a")
    assert call(reply(302, Location="/b"), reply(body=b"1")).output == 1
    assert call(reply(302, Location=f"http://localhost:{server.server_port}/c")).kind == "error"
    assert [seen.line for seen in server.seen] == ["GET /v1/a", "GET /b", "GET /v1/a"]
    assert call(*[reply(302, Location="/b")] * 5).kind == "error"


@pytest.mark.parametrize("effect", ["write", "keyed", "idempotent"])
def test_a_redirected_write_is_in_doubt_and_not_followed(declare, server, effect):
    call = declare(effect=effect)
    redirects = [(303, "/b"), (307, "/b"), (308, "http://127.0.0.1:port/"), (302, "http:b")]
    assert {call(reply(status, Location=target)).kind for status, target in redirects} == {"error"}
    assert [seen.line for seen in server.seen] == ["POST /v1/a"] * 4


def test_calls_share_a_connection_and_no_cookies(declare, server):
    call = declare()
    call(reply(Set_Cookie="session=1"))
    call(reply(500))
    call()
    assert [(seen.port, seen.headers["Cookie"]) for seen in server.seen] == [(server.seen[0].port, None)] * 3


@pytest.mark.parametrize("fault", [drop, cut_short, reply(Content_Encoding="gzip")], ids=["drop", "cut", "garbled"])
def test_a_broken_reply_on_a_pooled_connection_is_unknown_and_not_resent(declare, server, fault):
    call = declare()
    assert [call().kind, call(fault).kind, call().kind] == ["success", "error", "success"]
    assert len(server.seen) == 3


@pytest.mark.parametrize("fault", [stall, trickle])
def test_a_slow_reply_is_a_timeout(declare, fault):
    call = declare()
    call()  # connect first, so that a busy machine cannot turn this into "never connected"
    assert call(fault, timeout=0.15).kind == "timeout"


def test_never_connecting_means_that_nothing_happened(declare):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # held, so that nobody else listens there
        outcome = declare(service={"base_url": f"http://127.0.0.1:{closed.getsockname()[1]}"})()
    assert (outcome.kind, "could not connect" in outcome.message) == ("unavailable", True)


@pytest.mark.parametrize(("scheme", "words"), [("http", "could not connect: 501"), ("gopher", "HTTPS_PROXY")])
def test_a_proxy_that_opens_no_tunnel_means_that_nothing_happened(declare, server, monkeypatch, scheme, words):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("https_proxy", f"{scheme}://me:hunter2@127.0.0.1:{server.server_port}")
    outcome = declare(service={"base_url": f"https://127.0.0.1:{server.server_port}"})()
    assert (outcome.kind, words in outcome.message, "hunter2" in outcome.message) == ("unavailable", True, False)


def test_the_first_error_rule_that_holds_decides(declare):
    call = declare(
        errors=[
            {"when": "${status} == 403 && ${headers.x-left} == '0'", "kind": "unavailable"},
            {"when": "${status} == 200 && ${body.error} == 'no_such_channel'", "kind": "not_found"},
        ],
        service={"errors": [{"when": "${status} == 200 && ${body.error} != null", "kind": "unknown"}]},
    )
    throttled = call(reply(403, X_Left=0, Retry_After=9))
    assert (throttled.kind, throttled.retry_after) == ("unavailable", 9)
    assert call(reply(403, X_Left=1)).kind == "unauthorized"
    kinds = [call(reply(body={"error": error})).kind for error in ("no_such_channel", "fatal", None)]
    assert kinds == ["not_found", "error", "success"]


@pytest.mark.parametrize("effect", ["write", "read"])
def test_an_error_rule_that_cannot_be_evaluated_leaves_the_outcome_unknown(declare, effect):
    rules = [{"when": "${body.partial}", "kind": "unknown"}, {"when": "${status} == 202", "kind": "rejected"}]
    call = declare(effect=effect, errors=rules)
    replies = [reply(status, body) for status in (200, 202, 404, 429) for body in ({}, b"<html>", {"partial": 1})]
    assert {call(each).kind for each in replies} == {"error"}
    assert "`errors` cannot judge it" in call(reply()).message
