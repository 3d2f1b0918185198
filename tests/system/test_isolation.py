"""What surrounds the user's code in a real worker. Each test shares one worker among its cases."""

import json
import os
import signal
from pathlib import Path

import pytest
import redis

from support import deployment
from support.processes import BIN, PLANWARD, until

TOOLS = str(Path(deployment.__file__).with_name("messy_tools.py"))


def call(site, tool, data=None):
    plan = site.run({"tool": f"shop.{tool}", "args": {"data": data}})
    assert plan.status == "success", plan.steps["1"].error or plan.error
    return plan.steps["1"].output["data"]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@pytest.mark.parametrize(
    ("command", "env"),
    [
        ([PLANWARD, "worker"], {"PLANWARD_EXECUTOR": "inline"}),
        ([BIN / "celery", "-A", "planward.worker", "worker", "--pool", "prefork"], {"SHOP_APP_AT_IMPORT": "1"}),
    ],
    ids=["threads", "prefork"],
)
@pytest.mark.slow
def test_the_users_code_runs_as_in_a_program_of_its_own(site, command, env):
    site.start(workers=0, modules=[TOOLS])
    broker = site.redis.url.removesuffix("/0") + "/1"
    site.write("shop_app.py", f"import celery\napp = celery.Celery('shop', broker={broker!r})")
    site.spawn(*command, "--concurrency", "1", env=env)

    # Nothing that a tool, a validator, a hook or a listener sets reaches the next.
    for tool in ("quote", "quote_async") * 2:
        call(site, tool)
    call(site, "checked", "ann")
    call(site, "checked", "bob")
    traces = [json.loads(line) for line in (site.folder / "traces").read_text().splitlines()]
    assert {who for who, *_ in traces} == {"sync", "async", "hook", "listener", "async listener"}
    assert [trace for trace in traces if trace[1:] != [None, "ROUND_HALF_EVEN"]] == []

    # A shared task goes to the user's broker, or fails.
    if "SHOP_APP_AT_IMPORT" not in env:
        error = site.run({"tool": "shop.delay"}).steps["1"].error
        assert "shop.reindex was not sent" in error.message and "`modules`" in error.message
    call(site, "delay", "late")
    call(site, "own_app")
    call(site, "delay")
    call(site, "delay_async")
    with redis.Redis.from_url(broker) as theirs:
        sent = [json.loads(message)["headers"]["argsrepr"] for message in theirs.lrange("celery", 0, -1)]
    origins = ["sync", "thread", "sync", "thread", "async", "to_thread"]
    assert [text.strip("[](',)") for text in reversed(sent)] == origins

    # Django's connections last for CONN_MAX_AGE, which is 0.
    call(site, "query")
    call(site, "query_async")
    until(lambda: call(site, "open_connections") == [False, False])

    # A child obeys signals, and does not outlive the process that forked it.
    for method in ("fork", "spawn"):
        assert call(site, "children", method) == [-signal.SIGTERM, -signal.SIGHUP, 1, 2]
    parent, child = call(site, "leave_child")
    assert not has_ended(child)
    os.kill(parent, signal.SIGKILL)
    until(lambda: has_ended(child))


FORKING_TOOL = """
import os, sys, planward

@planward.tool("program.run")
def run(missing: bool) -> dict:
    if not (child := os.fork()):
        os.execv("/no/such/program", ["program"]) if missing else sys.exit(7)
    return {"status": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}
"""


def test_a_forked_child_that_leaves_its_tool_ends_and_records_nothing(site):
    site.start(modules=[site.write("program.py", FORKING_TOOL)])
    plan = site.run(*({"tool": "program.run", "args": {"missing": missing}} for missing in (True, False)))
    assert plan.status == "success"
    assert [step.output for step in plan.steps.values()] == [{"status": 1}, {"status": 7}]
