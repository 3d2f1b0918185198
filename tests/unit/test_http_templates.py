import json
from urllib.parse import parse_qsl

import pytest

from planward import PlanwardError
from planward.settings import load_config
from support import scripted

server, connect, declare = scripted.server, scripted.connect, scripted.declare


def test_a_form_has_nested_keys(declare, server):
    call = declare(encoding="form")
    call(amount=5, metadata={"order": "a&b=é"}, lines=[{"price": "p"}, {"taxed": True}])
    assert {call(metadata={"a][b": 1}).kind, call(lines=[]).kind, call(n=1, note=None).kind} == {"invalid_args"}
    [seen] = server.seen
    assert seen.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert parse_qsl(seen.body.decode()) == [
        ("amount", "5"),
        ("metadata[order]", "a&b=é"),
        ("lines[0][price]", "p"),
        ("lines[1][taxed]", "true"),
    ]


def test_a_plan_fills_a_body_and_adds_nothing_to_it(declare, server):
    call = declare(body={"query": "q($id)", "variables": {"id": "${args.id}", "n": "${args.n}", "mark": "pw-${key}"}})
    call(id='"} ${key}')
    assert call(id=1, query="mutation").kind == "invalid_args"
    [seen] = server.seen
    assert json.loads(seen.body) == {"query": "q($id)", "variables": {"id": '"} ${key}', "mark": "pw-key-1"}}


def test_a_delete_can_have_a_body(declare, server):
    declare("DELETE /a", body="${args}")(ids=[1, 2])
    assert [(seen.line, seen.body) for seen in server.seen] == [("DELETE /v1/a", b'{"ids":[1,2]}')]


def test_an_argument_that_a_template_uses_goes_only_there(declare, server):
    call = declare("GET /a", query={"q": "tag:${args.tag}", "mine": True}, headers={"X-Shop": "${args.shop}"})
    call(tag="a&b", shop=7, mine=False, page=2)
    assert call(shop=7).kind == "invalid_args"
    [seen] = server.seen
    assert (seen.line, seen.headers["X-Shop"]) == ("GET /v1/a?page=2&q=tag%3Aa%26b&mine=true", "7")


def test_a_header_of_the_tool_replaces_that_of_the_service_in_any_case(declare, server):
    headers = {"accept": "text/csv", "idempotency-key": "pw-${key}"}
    declare(effect="keyed", headers=headers, service={"headers": {"ACCEPT": "text/xml"}})()
    assert [server.seen[0].headers.get_all(name) for name in headers] == [["text/csv"], ["pw-key-1"]]


def test_no_argument_adds_a_header_or_changes_the_host(declare, server):
    call = declare("GET /{a}", headers={"X-Note": "${args.note}"}, service={"base_url": server.url})
    assert {call(a=1, note=note).kind for note in ("a\r\nX-Admin: 1", "a\nb", "a\0", "é")} == {"invalid_args"}
    assert {call(a=a, note="").kind for a in ("//127.0.0.1:1/", "@127.0.0.1:1", "http://127.0.0.1:1")} == {"success"}
    assert [seen.headers["Host"] for seen in server.seen] == [server.url.removeprefix("http://")] * 3


def refusal(tmp_path, tool=(), **settings):
    service = {"base_url": "http://127.0.0.1:1", "tools": {"t": {"request": "POST /a", **dict(tool)}}, **settings}
    (tmp_path / "planward.yaml").write_text(json.dumps({"http": {"s": service}}))
    with pytest.raises(PlanwardError) as caught:
        load_config(tmp_path / "planward.yaml")
    return str(caught.value).partition("planward.yaml: http.s")[2]


@pytest.mark.parametrize(
    ("tool", "start"),
    [
        ({"body": "${output.id}"}, ".body: ${output.id} has no value here"),
        ({"query": {"a": "${args.typo}"}}, ": A template uses the argument typo"),
        ({"body": {}, "input": {"properties": {"n": {}}}}, ": The argument n would not be sent"),
        ({"request": "GET /a", "body": {}}, ": A GET or a HEAD has no `body`"),
        ({"headers": {"host": "${args.h}"}}, ".headers: A tool cannot set host"),
        ({"headers": {"${args.h}": "1"}}, ".headers: The header"),
        ({"errors": [{"when": "${args.a}", "kind": "unknown"}]}, ".errors[0].when: "),
        ({"errors": [{"when": "true", "kind": "fine"}]}, ".errors[0].kind: "),
        ({"not_applied": [200]}, ".not_applied[0]: Give 207"),
        ({"paginate": {"cursor": "${body.next}"}}, ".paginate: Give `cursor` and `arg` together"),
        ({"paginate": {"items": "data"}}, ".paginate.items: Write a reference"),
        ({"request": "DELETE /a", "paginate": {}}, ": Only a GET"),
    ],
)
def test_a_bad_tool_is_refused_by_its_key(tmp_path, tool, start):
    assert refusal(tmp_path, tool).startswith(f".tools.t{start}")


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ({"tools": {}}, ": Give it `tools`, `openapi` or both"),
        ({"headers": {"X-Key": "${key}"}}, ".headers: The header 'X-Key' is a template"),
        ({"auth": {}}, ".auth: Give exactly one"),
        ({"auth": {"bearer": "Bearer t"}}, ".auth: Its `bearer` is the token alone"),
        ({"auth": {"basic": {"username": "a:b"}}}, ".auth.basic.username: "),
        ({"auth": {"bearer": "t"}, "headers": {"authorization": "t"}}, ": It has both"),
        ({"tls": {"ca": "absent.pem"}}, ".tls: Its `ca` cannot be loaded"),
        ({"tls": {"cert": "planward.yaml"}}, ".tls: Its `cert` and `key` cannot be loaded"),
        ({"headers": {"Idempotency-Key": "1"}}, ".headers: With one key"),
        ({"headers": {"content-length": "1"}}, ".headers: content-length depends"),
    ],
)
def test_a_bad_service_is_refused_by_its_key(tmp_path, settings, start):
    assert refusal(tmp_path, **settings).startswith(start)
