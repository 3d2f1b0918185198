"""What a reply proves, and how values cross the wire."""

import json
from base64 import b64decode
from urllib.parse import unquote_plus

import pytest

from planward import InvalidArgs, NotFound, ToolContext, Unavailable
from planward.payloads import Redacted
from planward_adapters.http import Service
from planward_adapters.http.replies import HttpError
from support import scripted
from support.scripted import reply

server, connect, declare = scripted.server, scripted.connect, scripted.declare

FORM = "application/x-www-form-urlencoded"
LOOKUP, VERIFY = {"purpose": "lookup"}, {"purpose": "verify"}
HTML = {"body": b"<html>Sign in", "Content_Type": "text/html"}


def declared(request, **fields):
    return {"request": request, "input": {"additionalProperties": True}, **fields}


def imported(request, *parameters, **operation):
    method, path = request.lower().split()
    return {"paths": {path: {method: {"operationId": "t", "parameters": parameters, **operation}}}}


def form(request="POST /a", schema=None, **encoding):
    return imported(request, requestBody={"content": {FORM: {"schema": schema or {}, "encoding": encoding}}})


def parameter(place="query", **fields):
    return {"name": "p", "in": place, **fields}


@pytest.fixture
def send(server, tmp_path, monkeypatch):
    """Call a declared or imported tool against the replies given, with these fields in its context."""
    monkeypatch.setattr("ssl.SSLContext.load_verify_locations", lambda *_, **__: None)  # slow, and nothing here is TLS

    def send(tool, args=None, *replies, service=None, **context):
        settings = {"tools": {"t": tool}}
        if "paths" in tool:
            (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.0.4", **tool}))
            settings = {"openapi": {"file": tmp_path / "api.json"}}
        [made] = Service(base_url=server.url, **settings, **service or {}).tools("s")
        server.script += replies
        defaults = {"plan_id": "p", "step_id": "s", "attempt": 1, "idempotency_key": "k", "effect": made.policy.effect}
        return made.call(args or {}, ToolContext(**defaults | context))

    return send


def written(server):
    [seen] = server.seen
    return unquote_plus(" ".join(filter(None, [seen.line, seen.headers["P"], seen.body.decode()])))


# What a reply proves


def test_the_operator_can_say_what_an_unclear_status_means(declare):
    call = declare(not_applied=[207, 408], errors=[{"when": "${status} == 409", "kind": "success"}])
    assert [call(reply(status)).kind for status in (207, 408)] == ["unavailable"] * 2
    assert call(reply(409, {"id": 7})).output == {"id": 7}


def test_an_ordinary_read_takes_a_status_at_its_word(declare):
    call = declare("GET /a")
    kinds = [call(reply(status, **HTML)).kind for status in (200, 202, 207, 404, 406, 408)]
    assert kinds == ["success", "success", "success", "not_found", "rejected", "unavailable"]


@pytest.mark.parametrize("context", [LOOKUP, VERIFY, {"purpose": "undo", "attempt": 2, "effect": "idempotent"}])
@pytest.mark.parametrize("status", [404, 410])
def test_only_the_services_own_404_means_absent(send, context, status):
    for gateways in (reply(status, b"404 page not found"), reply(status, b""), reply(status, **HTML)):
        with pytest.raises(Unavailable, match="proves nothing"):
            send(declared("GET /a"), {}, gateways, **context)
    with pytest.raises(NotFound):
        send(declared("GET /a"), {}, reply(status, {"error": "gone"}), **context)
    rule = {"when": f"${{status}} == {status}", "kind": "not_found"}
    with pytest.raises(NotFound):
        send(declared("GET /a", errors=[rule]), {}, reply(status, b""), **context)


def test_a_first_undo_has_no_doubt_for_a_404_to_settle(send):
    with pytest.raises(NotFound):
        send(declared("DELETE /a"), {}, reply(404, b""), purpose="undo")


@pytest.mark.parametrize("context", [LOOKUP, VERIFY])
def test_a_success_that_is_not_the_services_answer_finds_nothing(send, context):
    for unclear in (reply(202), reply(206), reply(207), reply(**HTML), reply(body=b""), reply(body=b'{"id"')):
        with pytest.raises(Unavailable, match="proves nothing"):
            send(imported("GET /a"), {}, unclear, **context)
    assert send(declared("GET /a", headers={"Accept": "text/html"}), {}, reply(**HTML), **context) == "<html>Sign in"


def test_a_204_can_verify_and_cannot_look_up(send):
    assert send(declared("GET /a"), {}, reply(204, b""), **VERIFY) is None
    with pytest.raises(Unavailable, match="no body"):
        send(declared("GET /a"), {}, reply(204, b""), **LOOKUP)


def test_no_redirect_leads_a_lookup_to_a_login_or_drops_a_filter(send, server):
    with pytest.raises(HttpError, match="302"):
        send(declared("GET /a"), {}, reply(302, Location="/login"), **LOOKUP)
    with pytest.raises(HttpError, match="301"):
        send(declared("POST /a"), {"q": 1}, reply(301, Location="/a/"), effect="read")
    assert len(server.seen) == 2
    assert send(declared("GET /a"), {}, reply(307, Location="/a/"), reply(body={"id": 7}), **LOOKUP) == {"id": 7}


def test_a_lookup_follows_the_link_of_a_list(send):
    first = reply(body=[1], Link="</a?p=2>; rel=next", X_Total_Count=2)
    assert send(declared("GET /a"), {}, first, reply(body=[2], X_Total_Count=2, X_Total_Pages=2), **LOOKUP) == [1, 2]
    assert send(declared("GET /a"), {}, first) == [1]


@pytest.mark.parametrize("settings", [{}, {"paginate": {}}])
@pytest.mark.parametrize("header", [{"X_Total_Count": 2}, {"Content_Range": "0-0/2"}, {"X_Has_More": "true"}])
def test_a_header_that_says_there_is_more_fails_a_lookup(send, settings, header):
    with pytest.raises(HttpError, match="`paginate`"):
        send(declared("GET /a", **settings), {}, reply(body=[1], **header), **LOOKUP)


def test_a_lookup_is_not_given_a_linked_page_that_looks_whole(send):
    with pytest.raises(HttpError, match="only a part"):
        send(declared("GET /a"), {}, reply(body={"items": [1]}, Link="</a?p=2>; rel=next"), **LOOKUP)


# What a reply holds


@pytest.mark.parametrize(
    ("content", "content_type"),
    [
        (b"%PDF-1.4\n%\xe2\xe3\xcf\xd3", "application/pdf"),
        (b"%PDF-1.4", "application/pdf"),
        (b"\x89PNG", "image/png; charset=latin-1"),
        (b"\xff\x00", "application/octet-stream"),
        (b"\x08\x00", ""),
    ],
)
def test_bytes_come_back_as_base64(declare, content, content_type):
    assert b64decode(declare()(reply(body=content, Content_Type=content_type)).output, validate=True) == content


@pytest.mark.parametrize(
    ("encoding", "content_type"),
    [
        ("iso-8859-15", "application/json; charset=ISO-8859-15"),
        ("utf-8", "application/json; charset=ISO-8859-1"),
        ("utf-8-sig", "Application/JSON"),
        ("utf-16", "application/json"),
        ("utf-8", "text/javascript"),
        ("cp1252", "application/x-javascript; charset=windows-1252"),
    ],
)
def test_json_is_read_however_it_is_sent(declare, encoding, content_type):
    sent = reply(body='{"price": "9 €"}'.encode(encoding), Content_Type=content_type)
    assert declare()(sent).output == {"price": "9 €"}


def test_a_reply_is_whole_or_refused_and_its_write_is_not_in_doubt(declare):
    call = declare()
    spoilt = [reply(body=b"caf\xe9", Content_Type="text/plain"), reply(body=b'["caf\xe9"]'), reply(body=b"[NaN]")]
    assert {call(each).kind for each in spoilt} == {"invalid_output"}
    assert call(reply(400, b"caf\xe9")).kind == "invalid_args"
    assert call(reply(body=b'{"a": 1, "a": 2}')).output == '{"a": 1, "a": 2}'
    assert call(reply(body=b"[12345678901234567.89]")).output == ["12345678901234567.89"]
    assert call(reply(body=b"a,b", Content_Type="application/csv")).output == "a,b"


def test_text_that_lost_a_credential_is_marked(send):
    service = {"auth": {"bearer": "long-token"}}
    output = send(declared("GET /a"), {}, reply(body=["/b?t=long-token", "[redacted]"]), service=service)
    assert [(text, type(text)) for text in output] == [("/b?t=[redacted]", Redacted), ("[redacted]", str)]


# What a request holds


@pytest.mark.parametrize(
    ("tool", "args", "context"),
    [
        (declared("DELETE /a"), {"p": None}, {}),
        (declared("DELETE /a"), {"p": [1, None]}, {}),
        (declared("DELETE /a", encoding="form"), {"p": {}}, {}),
        (declared("DELETE /a", encoding="form"), {"p": {"customer": None}}, {}),
        (declared("DELETE /a?p=open"), {"p": "closed"}, {}),
        (declared("POST /a", query={"q": "${args.p}"}), {"p": None}, {}),
        (declared("PUT /a", headers={"If-Match": "${args.p}"}), {"p": None}, {}),
        (declared("POST /a", encoding="form"), {"p": None}, {}),
        (declared("POST /a/{id}", encoding="form"), {"id": 1, "n": 1, "p": None}, {}),
        (declared("PUT /a", encoding="form"), {"n": 1, "p": None}, {}),
        (declared("POST /a", encoding="form", input={"required": ["p"]}), {"n": 1, "p": None}, {}),
        (declared("GET /a"), {"p": []}, {}),
        (declared("GET /a"), {"p": None}, LOOKUP),
        (declared("GET /a", input={"required": ["p"]}), {"p": None}, {}),
        (imported("DELETE /a", parameter()), {"p": None}, {}),
        (imported("DELETE /a", parameter()), {"p": {}}, {}),
        (imported("DELETE /a", parameter(explode=False)), {"p": [None]}, {}),
        (imported("DELETE /a", parameter(style="deepObject")), {"p": {"customer": None}}, {}),
        (imported("DELETE /a", parameter("header")), {"p": None}, {}),
        (imported("DELETE /a", parameter("header")), {"p": []}, {}),
        (imported("GET /a", parameter(required=True)), {"p": None}, {}),
        (imported("POST /a", requestBody={"content": {"text/plain": {}}}), {"body": None}, {}),
        (form("PUT /a"), {"body": {"n": 1, "p": None}}, {}),
        (form(schema={"allOf": [{"required": ["p"]}]}), {"body": {"n": 1, "p": None}}, {}),
    ],
)
def test_a_value_that_would_be_dropped_is_refused_even_if_release_1_dropped_it(send, server, tool, args, context):
    for legacy in (False, True):
        with pytest.raises(InvalidArgs):
            send(tool, args, legacy=legacy, **context)
    assert server.seen == []


DEFAULTED = {"input": {"properties": {"n": {"default": 5}}}}


@pytest.mark.parametrize(
    ("tool", "args", "context", "expected"),
    [
        (declared("GET /a"), {"after": None, "p": ""}, {}, "GET /a?p="),
        (declared("POST /a/{id}/b", encoding="form"), {"id": 1, "n": False}, {}, "POST /a/1/b n=false"),
        (declared("DELETE /a", query={"v": 2.0, "off": None}, headers={"P": "t\n"}), {}, {}, "DELETE /a?v=2.0 t"),
        (declared("PUT /a", encoding="form", body={"n": 1, "m": {"p": "${args.p}"}}), {}, {}, "PUT /a n=1"),
        (declared("PUT /a"), {"p": None, "l": [], "n": 2.0}, {}, 'PUT /a {"p":null,"l":[],"n":2.0}'),
        (declared("DELETE /a", query={"q": "n:${args.n}"}, **DEFAULTED), {}, {}, "DELETE /a?q=n:5"),
        (declared("PUT /a", body={"n": "${args.n}"}, **DEFAULTED), {}, {}, "PUT /a {}"),
        (declared("GET /a", query={"n": "${args.n}"}, **DEFAULTED), {}, {}, "GET /a?n=5"),
        (declared("GET /a", query={"n": "${args.n}"}, **DEFAULTED), {}, LOOKUP, "GET /a"),
    ],
)
def test_nulls_constants_and_defaults(send, server, tool, args, context, expected):
    send(tool, args, **context)
    assert written(server) == expected


ADDRESS = {"body": {"id": "o", "p": {"id": "home"}}}
# Each has the request of today, and then that of release 1, as recorded from it.
CORRECTED = [
    (
        declared("DELETE /a/{id}"),
        {"id": 12345.0, "p": [1e16, 1e-7]},
        "DELETE /a/12345?p=10000000000000000&p=0.0000001",
        ("DELETE /a/12345.0?p=1e%2B16&p=1e-07", None, b""),
    ),
    (
        declared("POST /a", encoding="form", headers={"P": "${args.p}"}),
        {"p": 7.0, "lines": [{"n": 2.0}]},
        "POST /a 7 lines[0][n]=2",
        ("POST /a", "7.0", b"lines%5B0%5D%5Bn%5D=2.0"),
    ),
    (
        imported("DELETE /a/{p}", parameter("path")),
        {"p": [1.0, 2.5]},
        "DELETE /a/1,2.5",
        ("DELETE /a/1.0,2.5", None, b""),
    ),
    (form(), ADDRESS, 'POST /a id=o&p={"id": "home"}', ("POST /a", None, b"id=o&p%5Bid%5D=home")),
    (
        form(p={"contentType": "application/json"}),
        ADDRESS,
        'POST /a id=o&p={"id":"home"}',
        ("POST /a", None, b"id=o&id=home"),
    ),
    (
        form(p={"contentType": "application/json"}),
        {"body": {"p": [1, 2]}},
        "POST /a p=[1,2]",
        ("POST /a", None, b"p=1&p=2"),
    ),
    (form(p={"style": "deepObject"}), ADDRESS, "POST /a id=o&p[id]=home", ("POST /a", None, b"id=o&p%5Bid%5D=home")),
]


@pytest.mark.parametrize(("tool", "args", "today", "then"), CORRECTED)
def test_a_value_is_written_as_the_service_reads_it(send, server, tool, args, today, then):
    send(tool, args)
    assert written(server) == today


@pytest.mark.parametrize(("tool", "args", "today", "then"), CORRECTED)
def test_a_call_that_release_1_left_in_doubt_is_repeated_as_it_was(send, server, tool, args, today, then):
    send(tool, args, effect="keyed", legacy=True)
    [seen] = server.seen
    assert (seen.line, seen.headers["P"], seen.body, seen.headers["Idempotency-Key"]) == (*then, "k")


def test_a_header_is_trimmed_only_in_a_repeat_of_release_1(send, server):
    tool = declared("PUT /a", headers={"P": "${args.p}"})
    with pytest.raises(InvalidArgs, match="white space"):
        send(tool, {"p": " a"})
    send(tool, {"p": " a"}, legacy=True)
    assert written(server) == "PUT /a a {}"


def test_plain_text_names_its_charset(send, server):
    for legacy in (False, True):
        send(imported("POST /a", requestBody={"content": {"text/plain": {}}}), {"body": "é"}, legacy=legacy)
    assert [seen.headers["Content-Type"] for seen in server.seen] == ["text/plain; charset=utf-8", "text/plain"]


@pytest.mark.parametrize(("legacy", "text"), [(False, "Task/12345"), (True, "Task/12345.0")])
def test_a_whole_float_inside_the_text_of_a_json_body_has_no_fraction(send, server, legacy, text):
    tool = declared("POST /a", body={"ids": ["Task/${args.n}"], "n": "${args.n}"})
    send(tool, {"n": 12345.0}, reply(200), legacy=legacy)
    assert written(server) == f'POST /a {{"ids":["{text}"],"n":12345.0}}'


@pytest.mark.parametrize(
    "place",
    [{"query": {"q": "u:${args.u[0]}"}}, {"headers": {"P": "u:${args.u[0]}"}}, {"body": {"q": ["u:${args.u[0]}"]}}],
)
@pytest.mark.parametrize("encoding", ["json", "form"])
def test_a_null_inside_text_is_refused_where_it_could_do_harm(send, server, place, encoding):
    post, delete = (declared(f"{method} /a", encoding=encoding, **place) for method in ("POST", "DELETE"))
    args, read = {"u": [None]}, {"effect": "read"}
    for tool, context in [(post, {}), (post, read | LOOKUP), (post, read | VERIFY), (delete, {"legacy": True})]:
        with pytest.raises(InvalidArgs, match=r"u\.0 is null"):
            send(tool, args, **context)
    assert not server.seen
    for context in (read, {"legacy": True}):
        send(post, args, **context)
        assert "u:null" in written(server)
        server.seen.clear()
