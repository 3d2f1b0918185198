import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.types import HEADER_MISMATCH

import planward
from planward.contracts.policy import Lookup
from planward.settings import load_config
from planward.tools.replies import judge_lookup, judge_reply
from planward_adapters.mcp.replies import ToolError
from support.mcp_server import COMMAND, HttpServer, calls
from support.pages import blocks_of, follow_recipe
from support.processes import free_port, required_program, until

SESAME = {"Authorization": "Bearer sesame"}


def load(folder, secrets=True, **settings):
    (folder / "planward.yaml").write_text(json.dumps({"mcp": {"s": settings}}))
    registry = load_config(folder / "planward.yaml", secrets=secrets).gate.registry
    return {entry.tool.name: entry.tool for entry in registry}


def call(tool, effect="write", timeout=20, purpose="call", **args):
    about = {"plan_id": "p", "step_id": "s", "attempt": 1, "idempotency_key": "k", "purpose": purpose}
    return tool.call(args, planward.ToolContext(**about, effect=effect, deadline=time.monotonic() + timeout))


def said(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@pytest.fixture(autouse=True)
def _ps():
    required_program("ps")


@pytest.fixture
def remote(tmp_path):
    server = HttpServer(tmp_path)
    yield server
    server.close()


def test_listing_gives_writes_and_leaves_nothing_behind(tmp_path):
    before = set(threading.enumerate())
    tools = load(tmp_path, command=COMMAND)
    assert not alive((tmp_path / "started").read_text())
    until(lambda: set(threading.enumerate()) <= before)  # asyncio's thread for a child ends just after it has reported
    assert {name: t.policy.effect for name, t in tools.items()} == dict.fromkeys(
        ["s.look", "s.set", "s.post_note"], "write"
    )
    assert list(tools["s.post_note"].output.violations({}))


def test_hints_count_once_they_are_trusted(tmp_path):
    tools = load(tmp_path, command=COMMAND, trust_hints=True)
    assert [tools[name].policy.effect for name in ("s.look", "s.set", "s.post_note")] == ["read", "idempotent", "write"]
    assert list(load(tmp_path, command=COMMAND, include=["l*"])) == ["s.look"]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "mcp.s: Give either command or url"),
        ({"url": "ftp://127.0.0.1"}, "mcp.s.url: Write a URL"),
        ({"command": COMMAND, "headers": {"A": "b"}}, "headers goes only with url"),
        ({"url": "http://127.0.0.1:1", "headers": {"A": "b\nc"}}, "mcp.s.headers: The header 'A'"),
        ({"command": ["no-such-server"]}, "mcp.s: command: .* no program no-such-server"),
        ({"command": ["false"]}, "mcp.s: command: Its tools cannot be listed"),
        ({"command": [*COMMAND, "${env.UNSET_HERE}"]}, "command: .* Set UNSET_HERE"),
        ({"command": COMMAND, "include": ["lok"]}, 'include: "lok" matches no tool. The server has look, '),
        ({"command": COMMAND, "errors": [{"tool": "x", "kind": "rejected"}]}, r"errors\[0\].tool: "),
        ({"command": COMMAND, "errors": [{"when": "${body}", "kind": "rejected"}]}, r"mcp.s.errors\[0\].when: "),
        ({"command": COMMAND, "tools": {"set": {}}, "trust_hints": True}, "Drop trust_hints"),
    ],
)
def test_a_bad_declaration_is_refused(tmp_path, settings, complaint):
    with pytest.raises(planward.PlanwardError, match=complaint):
        load(tmp_path, secrets=False, **settings)


def test_declared_tools_need_no_server_until_they_are_called(tmp_path):
    assert list(load(tmp_path, secrets=False, url="${env.UNSET_HERE}", tools={"set": {}})) == ["s.set"]
    tools = load(tmp_path, command=COMMAND, tools={"set": {}, "gone": {}})
    assert not (tmp_path / "started").exists()
    with pytest.raises(planward.Unavailable, match="does not list a tool gone"):
        call(tools["s.gone"])
    assert [call(tools["s.set"])["pid"]] == calls(tmp_path)


def test_outputs_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKERS_OWN", "1")
    tools = load(tmp_path, command=COMMAND, env={"GIVEN": "1"}, json_text=["look"])
    assert {"GIVEN", "WORKERS_OWN"} & set(call(tools["s.post_note"])["env"]) == {"GIVEN"}
    assert call(tools["s.set"], reply=said("[1]")) == {"text": "[1]"}
    assert call(tools["s.look"], reply=said("[1]")) == [1]
    assert call(tools["s.look"], reply=said("plain")) == {"text": "plain"}
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    assert call(tools["s.set"], reply={"result": {"content": [image]}}) == {"text": "", "content": [image]}
    assert len(set(calls(tmp_path))) == 1


def test_no_part_of_a_value_is_lost(tmp_path):
    tools, long = load(tmp_path, command=COMMAND, json_text=["look"]), "0.1234567890123456789"
    sent = {"none": None, "inner": {"none": None}, "id": 2**70, "text": "a\r\n\u2028é"}
    assert call(tools["s.set"], **sent)["args"] == sent
    assert call(tools["s.look"], reply=said(f"[{long}, 1.5]")) == [long, 1.5]
    assert call(tools["s.set"], reply=said(f'{{"n": {long}}}', structuredContent={"n": float(long)})) == {"n": long}
    assert call(tools["s.set"], reply=said("[2]", structuredContent={"n": 1})) == {"n": 1}
    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    chart = {"result": {"content": [image], "structuredContent": {"pid": 1}}}
    assert call(tools["s.set"], reply=chart) == {"pid": 1, "content": [image]}
    assert call(tools["s.post_note"], reply=chart) == {"pid": 1}
    listed = {"result": {"content": [{"type": "text", "text": "[1]"}, image]}}
    assert call(tools["s.look"], reply=listed) == {"value": [1], "content": [image]}
    with pytest.raises(MCPError, match="undecodable"):
        call(tools["s.set"], reply=said("NOT-UTF-8"))
    with pytest.raises(ToolError, match="settles nothing"):
        call(tools["s.look"], "read", purpose="lookup", reply=said("No such order"))


@pytest.mark.parametrize("wrapped", [{}, {"structuredContent": {"result": "No such order"}}])
def test_plain_text_settles_a_lookup_only_through_a_match(tmp_path, wrapped):
    reply = call(
        load(tmp_path, command=COMMAND)["s.look"], "read", purpose="lookup", reply=said("No such order", **wrapped)
    )

    def verdict(**match):
        return judge_lookup(
            Lookup(tool="s.look", **match), judge_reply(None, reply), {}, partial(judge_reply, None)
        ).kind

    assert verdict() == "ambiguous"
    assert verdict(match=f"[${{found.{next(iter(reply))}}}].filter(said, said != 'No such order')") == "absent"


@pytest.mark.parametrize("form", [None, "stream"])
def test_a_reply_over_http_that_is_not_utf_8_is_refused(tmp_path, remote, form):
    tool = load(tmp_path, url=remote.url, headers=SESAME)["s.set"]
    assert call(tool, http=form, reply=said("é")) == {"text": "é"}
    with pytest.raises(MCPError):
        call(tool, http=form, reply=said("NOT-UTF-8"))


def test_standard_error_is_logged_by_the_line_however_much_there_is(tmp_path, caplog):
    call(load(tmp_path, command=COMMAND)["s.set"], stderr=f"one\r\n\n{'x' * 200_000}\n100%\n")

    def lines():  # the SDK may still be logging about an earlier test's server
        return [record.message for record in caplog.records if record.name.startswith("planward_adapters")]

    until(lambda: len(lines()) >= 3)
    assert lines() == ["s: one", f"s: {'x' * 16_000}", "s: 100%"]


def test_a_server_that_fails_to_start_is_quoted_without_its_secrets(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("SHOP_TOKEN", "open-sesame")
    with pytest.raises(planward.PlanwardError, match=r"It last wrote: 2 \| 3 \| bad \[redacted\]\. To start"):
        load(tmp_path, command=["sh", "-c", "seq 3 >&2; printf 'bad %s' $T >&2"], env={"T": "${env.SHOP_TOKEN}"})
    assert capfd.readouterr().err == ""


def test_an_error_on_a_write_proves_only_what_the_operator_says(tmp_path):
    rules = [
        {"when": "${text} == 'no such half'", "kind": "unknown"},
        {"tool": "set", "when": "${text}.startsWith('no such')", "kind": "not_found"},
        {"tool": "post/*", "when": "${text} > 1", "kind": "rejected"},
    ]
    tools = load(tmp_path, command=COMMAND, errors=rules)
    invalid = {"error": {"code": -32602, "message": "no such field"}}
    cases = [
        ("s.set", "write", said("broken", isError=True), ToolError),
        ("s.set", "idempotent", said("broken", isError=True), ToolError),
        ("s.set", "write", said("no such row", isError=True), planward.NotFound),
        ("s.set", "write", said("no such half", isError=True), ToolError),
        ("s.post_note", "write", said("no such row", isError=True), ToolError),
        ("s.look", "read", said("no such row", isError=True), planward.Rejected),
        ("s.set", "write", invalid, MCPError),
        ("s.look", "read", invalid, planward.InvalidArgs),
    ]
    for name, effect, reply, expected in cases:
        with pytest.raises(expected):
            call(tools[name], effect, reply=reply)
    assert "keyed" not in tools["s.set"].effects
    assert len(calls(tmp_path)) == len(cases)


def test_a_server_that_died_while_idle_is_replaced_within_the_call(tmp_path):
    tool = load(tmp_path, command=COMMAND)["s.set"]
    first = call(tool)["pid"]
    os.kill(first, signal.SIGKILL)
    assert [first, call(tool)["pid"]] == calls(tmp_path) and len(set(calls(tmp_path))) == 2


def test_a_server_that_never_gets_ready_is_unavailable(tmp_path):
    tool = load(tmp_path, command=["sh", "-c", "cat > heard; true"], tools={"set": {}})["s.set"]
    with pytest.raises(planward.Unavailable, match="not sent"):
        call(tool, timeout=0.3)


def test_a_write_that_times_out_is_stopped_but_its_neighbours_finish(tmp_path):
    tool = load(tmp_path, command=COMMAND)["s.set"]
    with ThreadPoolExecutor() as threads:
        patient = threads.submit(call, tool, until="go")
        [first] = until(lambda: calls(tmp_path))
        hasty = threads.submit(call, tool, timeout=1, until="never")
        until(lambda: call(tool)["pid"] != first)
        assert not hasty.done()
        (tmp_path / "go").touch()
        assert patient.result()["pid"] == first
        assert isinstance(hasty.exception(), TimeoutError) and not alive(first)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (401, planward.Unauthorized),
        (429, planward.Unavailable),
        *((fault, MCPError) for fault in (307, 404, 408, 503, "drop", "flood", "vanish")),
    ],
)
def test_a_write_over_http_is_sent_once(tmp_path, remote, fault, expected):
    tool = load(tmp_path, url=remote.url, headers=SESAME, errors=[{"kind": "rejected"}])["s.set"]
    with pytest.raises(expected) as caught:
        call(tool, http=fault)
    assert len(calls(tmp_path)) == 1
    assert getattr(caught.value, "retry_after", None) == (7 if fault == 429 else None)


def test_a_lost_session_is_replaced_and_a_stopped_server_is_unavailable(tmp_path, remote):
    with pytest.raises(planward.PlanwardError, match=r"url: .* answered 401\. Set UNSET_HERE"):
        load(tmp_path, secrets=False, url=remote.url, headers={"Authorization": "${env.UNSET_HERE}"})
    tool = load(tmp_path, url=remote.url, headers=SESAME)["s.set"]
    call(tool)
    remote.session = "second"
    call(tool)
    remote.close()
    with pytest.raises(planward.Unavailable):
        call(tool)
    assert len(calls(tmp_path)) == 2


def test_the_sdks_own_http_server_gets_no_second_request(tmp_path):
    app, seen, port = MCPServer("sums", log_level="ERROR"), [], free_port()

    @app.tool()
    def add(a: int, b: int) -> int:
        seen.append(a)
        if not a:
            raise MCPError(HEADER_MISMATCH, "The SDK's client answers this by sending the call again.")
        return a + b

    server = uvicorn.Server(uvicorn.Config(app.streamable_http_app(), "127.0.0.1", port, log_config=None))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        until(lambda: server.started)
        tool = load(tmp_path, url=f"http://127.0.0.1:{port}/mcp")["s.add"]
        assert call(tool, a=1, b=2) == {"result": 3}
        with pytest.raises(MCPError):
            call(tool, a=0, b=0)
        assert seen == [1, 0]
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize("pool", ["threads", "prefork"])
@pytest.mark.slow
def test_a_server_killed_mid_write_leaves_a_doubt_and_none_outlives_its_worker(site, pool):
    site.start(workers=0, mcp={"s": {"command": COMMAND}})
    worker = site.add_worker("--pool", pool, "--concurrency", "1")
    stuck = {"step_id": "w", "tool": "s.set", "args": {"until": "never"}}
    plan_id = site.submit(stuck)
    [first] = until(lambda: calls(site.folder))
    os.kill(first, signal.SIGKILL)
    assert site.case(plan_id).reason == "in_doubt"

    noisy = {"step_id": "w", "tool": "s.post_note", "args": {"stderr": f"\x1b[2J{site.env['BANK_TOKEN']}\n"}}
    second = site.run(noisy).steps["w"].output["pid"]
    [line] = until(lambda: [json.loads(line) for line in worker.output().splitlines() if "mcp_stderr" in line])
    assert (line["message"], "plan_id" in line) == ("s: \x1b[2J[redacted]", False)
    assert calls(site.folder) == [first, second]

    site.submit(stuck)
    until(lambda: len(calls(site.folder)) == 3)
    assert alive(second)
    worker.crash()
    until(lambda: not alive(second))


@pytest.mark.slow
def test_the_page_works_as_written(site):
    git = required_program("git")
    printed = follow_recipe(site, *blocks_of("reference/mcp.md", "yaml")[:2], *blocks_of("reference/mcp.md", "sh"))
    log = subprocess.check_output([git, "-C", site.folder / "notes", "log", "--format=%s"], text=True)
    assert log == "Add the agenda\n" and "idempotent" in printed
