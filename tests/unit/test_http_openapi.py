import json
from urllib.parse import unquote

import pytest

from planward import PlanwardError
from planward.settings import load_config
from planward_adapters.http import Service
from support import scripted
from support.scripted import reply

server, connect = scripted.server, scripted.connect

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
UPLOAD = {"requestBody": {"content": {"application/xml": {"schema": {"type": "object"}}}}}


def parameter(name, place="query", schema=TEXT, **fields):
    return {"name": name, "in": place, "schema": schema, **fields}


def takes(schema, media_type="application/json", **fields):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema, **fields}}}}


def one(path="/a", method="post", **operation):
    return {path: {method: {"operationId": "t", **operation}}}


@pytest.fixture
def described(tmp_path):
    """Write a document, and get the `openapi` setting for it."""

    def described(paths, version="3.0.3", **rest):
        document = {"swagger" if version == "2.0" else "openapi": version, "paths": paths, **rest}
        (tmp_path / "api.json").write_text(json.dumps(document))
        return {"file": tmp_path / "api.json"}

    return described


def tools(openapi, **settings):
    return {tool.name: tool for tool in Service(base_url="http://127.0.0.1:1", openapi=openapi, **settings).tools("s")}


def test_names_effects_and_the_choice_of_operations(described, caplog):
    paths = {
        "/a/{id}": {
            "get": {"summary": "Read one"},
            "put": {"operationId": "a/set"},
            "delete": {"operationId": "aDrop"},
        },
        "/b": {
            "post": {"operationId": "aUpload", **UPLOAD},
            "get": {"operationId": "b"},
            "put": {"operationId": "aOwn"},
        },
    }
    openapi = described(paths) | {"include": ["a*", "get_*"], "exclude": ["*Drop"]}
    found = tools(openapi, tools={"aOwn": {"request": "GET /own"}})
    assert {name: (tool.policy.effect, tool.description) for name, tool in found.items()} == {
        "s.get_a_id": ("read", "Read one"),
        "s.a_set": ("write", "PUT /a/{id}"),
        "s.aOwn": ("read", "GET /own"),
    }
    assert caplog.messages == ["api.json: aUpload is not imported. Its body is application/xml."]


def test_each_argument_goes_to_its_place_and_the_document_chooses_no_host(described, connect, server):
    own = [parameter("id"), parameter("body"), parameter("X-Trace", "header"), {"$ref": "#/components/parameters/p"}]
    own += [parameter(name, "header", required=True) for name in ("Host", "Authorization", "X-Shop", "Idempotency-Key")]
    paths = one("//a/{id}", "delete", parameters=own, **takes({"properties": {"id": TEXT}}))
    paths["//a/{id}"]["parameters"] = [parameter("id", "path", {"type": "integer"})]
    components = {"parameters": {"p": parameter("id", "path")}}
    openapi = described(paths, components=components, servers=[{"url": "http://127.0.0.1:1"}])
    call = connect(openapi=openapi, headers={"x-shop": "ours"})
    args = {"id": "x/y", "query_id": "q", "query_body": "b", "X-Trace": "7", "body": {"id": "inner"}}

    assert call.violations(**args) == []
    assert len(call.violations(**args, Host="a", Authorization="b", **{"X-Shop": "c"})) == 3
    assert call(**args | {"X-Trace": "a\r\nB: c"}).kind == "invalid_args"
    assert call(reply(409), **args).kind == "error"
    [seen] = server.seen
    assert (seen.line, seen.body) == ("DELETE /v1//a/x%2Fy?id=q&body=b", b'{"id":"inner"}')
    assert [seen.headers[name] for name in ("X-Trace", "X-Shop", "Idempotency-Key")] == ["7", "ours", "key-1"]


@pytest.mark.parametrize(
    ("version", "style", "value", "query"),
    [
        ("2.0", {}, ["a", "b"], "p=a,b"),
        ("2.0", {"collectionFormat": "multi"}, ["a", "b"], "p=a&p=b"),
        ("3.0.0", {}, ["a", "b"], "p=a&p=b"),
        ("3.0.0", {}, {"a": 1}, "a=1"),
        ("3.0.0", {"explode": False}, ["a", "b"], "p=a,b"),
        ("3.1.0", {"style": "pipeDelimited"}, ["a", "b"], "p=a|b"),
        ("3.1.0", {"style": "deepObject"}, {"a": 1}, "p[a]=1"),
        ("3.1.0", {"content": {"application/json": {}}}, ["a"], 'p=["a"]'),
    ],
)
def test_styles_of_a_query(described, connect, server, version, style, value, query):
    connect(openapi=described(one(parameters=[{"name": "p", "in": "query", **style}]), version))(p=value)
    assert unquote(server.seen[0].line) == f"POST /v1/a?{query}"


def test_only_a_comma_between_items_is_left_unescaped(described, connect, server):
    own = [parameter("ids", "path", TEXTS), parameter("tags", schema=TEXTS, explode=False), parameter("q")]
    connect(openapi=described(one("/a/{ids}", parameters=own)))(ids=["1", "2/"], tags=["a b", "c"], q="d,e")
    assert server.seen[0].line == "POST /v1/a/1,2%2F?tags=a%20b,c&q=d%2Ce"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_document_is_read_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "api").write_text("openapi: 3.0.3\r\npaths: {/a: {get: {summary: Grüße}}}", encoding=encoding)
    assert tools({"file": tmp_path / "api"})["s.get_a"].description == "Grüße"


def test_a_list_that_would_change_its_meaning_is_not_sent(described, connect, server):
    call = connect(openapi=described(one(method="delete", parameters=[parameter("ids", schema=TEXTS, explode=False)])))
    assert ({call(ids=ids).kind for ids in ([], ["1,2"])}, server.seen) == ({"invalid_args"}, [])


def test_forms(described, connect, server):
    fields = [{"name": "n", "in": "formData", "required": True, **TEXT}, {"name": "l", "in": "formData", **TEXTS}]
    old = connect(openapi=described(one(parameters=fields), "2.0"))
    assert old.violations(body={}) == ["body.n: This field is required."]
    old(body={"n": "x", "l": ["a", "b"]})
    form = takes({}, "application/x-www-form-urlencoded", encoding={"deep": {"style": "deepObject"}})
    connect(openapi=described(one(**form)))(body={"deep": [{"a": 1}], "l": [1, 2]})
    assert [unquote(seen.body) for seen in server.seen] == ["n=x&l=a,b", "deep[0][a]=1&l=1&l=2"]


@pytest.mark.parametrize(
    ("version", "size", "note"),
    [
        ("2.0", {"minimum": 0, "exclusiveMinimum": True}, {"type": "string", "x-nullable": True}),
        ("3.0.3", {"minimum": 0, "exclusiveMinimum": True}, {"type": "string", "enum": ["a"], "nullable": True}),
        ("3.1.0", {"exclusiveMinimum": 0}, {"type": ["string", "null"]}),
    ],
)
def test_a_body_that_contains_itself_is_checked_at_every_depth(described, connect, version, size, note):
    node = {"$ref": "#/definitions/a~1node"}
    fields = {"id": {"readOnly": True}, "size": size, "note": note, "$ref": TEXT, "kids": {"items": node}}
    body = {"parameters": [parameter("tree", "body", node)]} if version == "2.0" else takes(node)
    schemas = {"a/node": {"properties": fields, "required": ["id", "size"]}}
    call = connect(openapi=described(one(**body), version, definitions=schemas))
    assert call.violations(body={"size": 1, "note": None, "kids": [{"size": 2}]}) == []
    assert call.violations(body={"size": 1, "kids": [{"size": 0}]})[0].startswith("body.kids[0].size: ")
    assert call.violations(body={"size": 1, "sise": 1}) == ['body.sise: s.t has no argument "sise".']


def test_a_composed_body_takes_the_fields_of_all_its_parts(described, connect):
    body = takes({"allOf": [{"$ref": "#/definitions/base"}, {"properties": {"b": TEXT}}]})
    call = connect(openapi=described(one(**body), definitions={"base": {"allOf": [{"properties": {"a": TEXT}}]}}))
    assert [len(call.violations(body={"a": "", "b": ""} | extra)) for extra in ({}, {"a": 1}, {"c": ""})] == [0, 1, 1]


def test_a_schema_that_is_made_of_itself_ends(described, connect):
    loop = {"$ref": "#/definitions/loop"}
    call = connect(openapi=described(one(**takes(loop)), definitions={"loop": {"allOf": [loop], "type": "object"}}))
    assert (call.violations(body={}), bool(call.violations(body=1))) == ([], True)


def test_yaml_and_the_settings_of_an_operation(tmp_path, connect, server):
    (tmp_path / "api.yaml").write_text("""
        openapi: 3.1.0
        paths:
          /a:
            get:
              operationId: t
              parameters: [{name: day, in: query, schema: {enum: [2031-03-31, NO]}}, {name: after, in: query}]
              responses: {200: {content: {application/json: {schema: {type: string}}}}}
    """)
    paginate = {"items": "${body.data}", "cursor": "${body.next}", "arg": "after"}
    call = connect(openapi={"file": tmp_path / "api.yaml", "operations": {"t": {"paginate": paginate}}})
    assert call.violations(day="2031-03-31") == call.violations(day="NO") == []
    assert call(reply(body={"data": [1], "next": "c"}), reply(body={"data": [2], "next": ""})).output == [1, 2]
    assert server.seen[1].line == "GET /v1/a?after=c"


def test_a_password_field_is_sensitive(described):
    fields = {"pin": {"$ref": "#/definitions/pin"}, "name": TEXT}
    openapi = described(one(**takes({"properties": fields})), definitions={"pin": {"format": "password"}})
    assert tools(openapi)["s.t"].secret_fields == {"pin"}


@pytest.mark.parametrize(
    ("paths", "settings", "message"),
    [
        (one(), {"file": "absent.json"}, "openapi.file: .*absent.json: No such file"),
        (one(), {"file": __file__}, "openapi.file: .*not valid JSON or YAML at line"),
        ([], {}, "openapi.file: .*does not have the shape"),
        (one(), {"include": ["T*"]}, r'openapi.include: "T\*" matches no operation'),
        (one(), {"exclude": ["u"]}, 'openapi.exclude: "u" matches no operation'),
        (one(), {"operations": {"u": {}}}, "openapi.operations.u: No operation"),
        (one(), {"operations": {"t": {"paginate": {"cursor": "${body}", "arg": "c"}}}}, "t: It has no parameter c"),
        (one(**UPLOAD), {"include": ["t"]}, "t: Its body is application/xml"),
        (one() | one("/b"), {}, "t: Two operations have this name"),
        (one("@127.0.0.1:1/a"), {}, "t: Its path does not start with a slash"),
        (one(parameters=[{"in": "query"}]), {}, "t: It does not have the shape"),
        (one(**takes({"items": {"$ref": "http://127.0.0.1:1/s.json"}})), {}, "t: .* is not a path in this file"),
        (one(**takes({"$ref": "other.json#/a"})), {}, "t: .* is not a path in this file"),
        (one(**takes({"$ref": "#/absent"})), {}, "t: .* leads nowhere"),
        (one(requestBody={"$ref": "#/paths/~1a/post/requestBody"}), {}, "t: .* leads only to itself"),
    ],
)
def test_a_fault_is_refused_and_named(described, paths, settings, message):
    with pytest.raises(PlanwardError, match=message):
        tools(described(paths) | settings)


def test_another_version_is_refused(described):
    with pytest.raises(PlanwardError, match=r"not a Swagger 2\.0"):
        tools(described(one(), "4.0.0"))


FORM = "application/x-www-form-urlencoded"
WITH_TOKEN = {"properties": {"token": TEXT, "text": TEXT}, "required": ["token"]}


@pytest.mark.parametrize(
    ("version", "operation", "sent"),
    [
        ("3.0.3", {"parameters": [parameter("token", required=True)]}, "POST /v1/a?token=xoxb"),
        ("3.0.3", {"parameters": [parameter("Token", "header", required=True)]}, "POST /v1/a xoxb"),
        ("3.0.3", {"path": "/{token}"}, "POST /v1/xoxb"),
        ("2.0", {"parameters": [parameter("token", "formData", required=True)]}, "POST /v1/a token=xoxb"),
        ("3.0.3", takes({"allOf": [{"$ref": "#/x-body"}]}), 'POST /v1/a {"token":"xoxb"}'),
        ("3.1.0", takes({"oneOf": [{"$ref": "#/x-body", "type": "object"}]}, FORM), "POST /v1/a token=xoxb"),
        (
            "3.2.0",
            {"parameters": [{"name": "q", "in": "querystring", "content": {FORM: {"schema": WITH_TOKEN}}}]},
            "POST /v1/a?token=xoxb",
        ),
    ],
)
def test_a_fixed_value_is_sent_and_is_no_argument(described, connect, server, version, operation, sent):
    openapi = described(one(**operation), version, **{"x-body": WITH_TOKEN}) | {"fixed": {"token": "xoxb\n"}}
    assert "token" not in json.dumps(tools(openapi)["s.t"].input.json_schema()).lower()
    call = connect(openapi=openapi)
    assert (call.violations(), call().kind) == ([], "success")
    assert call.violations(token="mine")
    assert {call(body={"token": "mine"}).kind, call(q={"token[]": "mine"}).kind} == {"invalid_args"}
    [seen] = server.seen
    assert " ".join(filter(None, [seen.line, seen.headers["token"], seen.body.decode()])) == sent


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": {"tokn": "x"}}, "openapi.fixed.tokn: No imported operation"),
        ({"operations": {"t": {"fixed": {"tokn": "x"}}}}, "t: It has no parameter tokn"),
        ({"fixed": {"token": ""}}, "Give token a value"),
    ],
)
def test_a_fixed_value_that_would_not_be_sent_is_refused(described, settings, message):
    with pytest.raises((PlanwardError, ValueError), match=message):
        tools(described(one(parameters=[parameter("token")])) | settings)


def test_a_fixed_value_from_the_environment_is_redacted_under_any_name(
    described, server, perform, tmp_path, monkeypatch
):
    described(one(parameters=[parameter("sig")]))
    openapi = {"file": "api.json", "operations": {"t": {"fixed": {"sig": "${env.SIG}"}}}}
    (tmp_path / "planward.yaml").write_text(json.dumps({"http": {"s": {"base_url": server.url, "openapi": openapi}}}))
    assert load_config(tmp_path / "planward.yaml", secrets=False).gate.registry["s.t"]
    monkeypatch.setenv("SIG", "long/value")
    server.script += [reply(body={"echo": "long/value"}), reply(400, b"bad sig=long%2Fvalue")]
    gate = load_config(tmp_path / "planward.yaml").gate
    assert perform(gate, "s.t").output == {"echo": "[redacted]"}
    assert perform(gate, "s.t").message.endswith("bad sig=[redacted]")


def test_the_requests_that_openapi_3_2_adds(described, connect, server):
    own = "https://127.0.0.1:1/api.json"
    media = {"schema": {"$ref": "api.json#/x-filter", "required": ["ids"]}, "encoding": {"ids": {"explode": False}}}
    shared = {"$ref": f"{own}#/components/mediaTypes/m"}
    rest = {
        "$self": own,
        "x-filter": {"properties": {"ids": TEXTS, "q": TEXT}},
        "components": {"mediaTypes": {"m": media}},
    }
    operation = {
        "operationId": "t",
        "parameters": [{"name": "filter", "in": "querystring", "content": {FORM: shared}}],
        "requestBody": {"content": {"application/json": shared}},
    }
    for item, effect in (({"query": operation}, "read"), ({"additionalOperations": {"COPY": operation}}, "write")):
        openapi = described({"/a": item}, "3.2.0", **rest)
        call = connect(openapi=openapi)
        assert tools(openapi)["s.t"].policy.effect == effect
        assert call.violations(filter={"q": "no ids"}) and call.violations(body={"ids": 1})
        call(filter={"ids": ["1", "2"], "q": "a&b"}, body={"ids": []})
    assert [(seen.line, seen.body) for seen in server.seen] == [
        (f"{method} /v1/a?ids=1,2&q=a%26b", b'{"ids":[]}') for method in ("QUERY", "COPY")
    ]


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        ({"additionalOperations": {"CONNECT": {}}}, "Its method is 'CONNECT'."),
        ({"additionalOperations": {"Copy": {}}}, "Its method is 'Copy'."),
        ({"get": {"parameters": [parameter("c", "cookie", style="cookie", required=True)]}}, "It needs a cookie."),
        (
            {"get": {"parameters": [{"name": "q", "in": "querystring", "content": {"application/json": {}}}]}},
            "Its query string is application/json.",
        ),
    ],
)
def test_what_3_2_has_that_cannot_be_sent_is_skipped_with_its_reason(described, caplog, item, reason):
    assert not tools(described({"/a": item}, "3.2.0"))
    assert caplog.messages[0].endswith(f"is not imported. {reason}")
