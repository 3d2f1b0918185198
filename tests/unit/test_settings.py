import sys
from datetime import timedelta
from pathlib import Path

import pytest

from planward import PlanwardError
from planward.machine.ports import Arguments
from planward.settings import load_config

SECRET = "s3cret/value-1"
MODULE = """
import planward, pydantic

class Text(pydantic.BaseModel):
    text: str

@planward.tool("py.echo", effect="read")
def echo(args: Text) -> Text:
    return args
"""


def service(url="http://127.0.0.1:1", headers="{}", tool="request: GET /a"):
    return f"http:\n  s:\n    base_url: {url}\n    headers: {headers}\n    tools:\n      t: {{{tool}}}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("A_TOKEN", SECRET)
    monkeypatch.delenv("UNSET", raising=False)
    Path("echo_tools.py").write_text(MODULE)

    def load(text, **options):
        Path("planward.yaml").write_text(text)
        return load_config(**options)

    yield load
    sys.modules.pop("echo_tools", None)


def test_no_file_means_defaults(load):
    found = load_config()
    assert (found.path, found.settings.lease, list(found.gate.registry)) == (None, timedelta(seconds=10), [])


def test_the_option_outranks_the_variable_which_outranks_the_default(load, monkeypatch):
    Path("b.yaml").write_text("lease: 2s")
    Path("c.yaml").write_text("lease: 3s")
    assert load("lease: 1s").settings.lease.seconds == 1
    monkeypatch.setenv("PLANWARD_CONFIG", "b.yaml")
    assert [load_config(given).settings.lease.seconds for given in (None, "c.yaml")] == [2, 3]


def test_modules_are_relative_to_the_file(load):
    Path("etc").mkdir()
    Path("etc/c.yaml").write_text("modules: [../echo_tools.py]")
    assert [entry.pin for entry in load_config("etc/c.yaml").gate.registry] == ["py.echo@1"]


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("[1]", "Input should be an object"),
        ("lease: 1s\n---\nlease: 2s", "A configuration is one document"),
        ("leese: 1s", 'leese: There is no field "leese". Did you mean "lease"?'),
        ("lease: 10ms", "lease: "),
        ("lease: ${env.A_TOKEN}", 'lease: "[redacted]" is not a duration'),
        ("durability: {fsync: yes}", "durability.fsync: "),
        ("durability: {timeout: 5s}", "durability.timeout: "),
        ("modules: [gone.py]", 'modules[0]: "gone.py" cannot be imported'),
        (service(url="${env.UNSET}"), "http.s.base_url: The environment variable UNSET is not set."),
        (service(url="${env.A_TOKEN}"), "http.s.base_url: It must start with http"),
        (service(url="http://127.0.0.1:port"), "http.s.base_url: Its host or its port"),
        (service(url="http://127.0.0.1:99999"), "http.s.base_url: Its host or its port"),
        (service(headers='{A: "é ${env.A_TOKEN}"}'), "http.s.headers: The header 'A'"),
        (service(headers='{A: "${A_TOKEN}"}'), "http.s.headers.A: A variable is written ${env.NAME}"),
        (service(headers='{A: "${env.UNSET:-x}"}'), "http.s.headers.A: A variable is written ${env.NAME}"),
        (service(tool="request: /a"), "http.s.tools.t.request: Write a method"),
        (service(tool="request: 'GET /{a.b}'"), "http.s.tools.t.request: Write an argument"),
        (service(tool="request: 'GET /{a}', input: {required: true}"), "http.s.tools.t.input: Its `required`"),
        (service(tool="request: 'GET /{a}', input: {properties: [a]}"), "http.s.tools.t.input: Its `properties`"),
        (service(tool="request: GET /a, version: 2.0"), "http.s.tools.t.version"),
        (service(tool="request: GET /a, output: {type: thing}"), "http.s: s.t: It is not a valid JSON Schema"),
        (service() + "tools: {s.t: {effect: Read}}", 'tools["s.t"].effect: '),
        (service() + "tools: {s.tt: {}}", 'tools["s.tt"]: There is no tool "s.tt". Did you mean "s.t"?'),
        (service() + "tools: {s.t: {idempotency_key: '${output.id}'}}", 'tools["s.t"].idempotency_key: ${output.id}'),
    ],
)
def test_a_fault_names_its_file_and_key_and_no_secret(load, text, start):
    with pytest.raises(PlanwardError) as caught:
        load(text)
    assert caught.value.code == "invalid_config"
    assert str(caught.value).startswith(f"planward.yaml: {start}")
    assert SECRET not in repr(caught.value)


@pytest.mark.parametrize("statement", ["raise KeyError(token)", "sys.exit(token)"])
def test_a_module_that_fails_is_named_by_line(load, statement):
    Path("failing.py").write_text(f"import os, sys\ntoken = os.environ['A_TOKEN']\n{statement}")
    with pytest.raises(PlanwardError, match=r"modules\[0\].*\[redacted\].*failing.py, line 3"):
        load("modules: [failing.py]\n" + service(headers="{A: '${env.A_TOKEN}'}"))


def test_checking_needs_no_variable(load):
    text = service(url="${env.UNSET}", headers="{A: '${env.UNSET}'}")
    found = load(text + "tools: {s.t: {idempotency_key: '${env.UNSET}-${args.a}'}}", secrets=False)
    assert found.gate.operator_key("s.t", Arguments({"a": 1}, {"a": 1})) == "${env.UNSET}-1"


@pytest.mark.parametrize(
    ("variable", "key", "hidden"),
    [
        ("BANK_TOKEN", "X-Any", True),
        ("STRIPE_KEY", "X-Any", True),
        ("BANK", "Authorization", True),
        ("BANK", "X-Api-Key", True),
        ("TENANT", "X-Tenant", False),
        ("GIT_AUTHOR", "X-Any", False),
        ("PREFIX", "idempotency_key", False),
    ],
)
def test_which_variables_are_redacted(load, perform, monkeypatch, variable, key, hidden):
    monkeypatch.setenv(variable, "0123456789\n")
    gate = load("modules: [echo_tools.py]\n" + service(headers=f"{{{key}: '${{env.{variable}}}'}}")).gate
    output = perform(gate, "py.echo", {"text": "0123456789"}).output
    assert output == {"text": "[redacted]" if hidden else "0123456789"}
