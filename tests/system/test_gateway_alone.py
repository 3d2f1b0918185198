"""`planward mcp` with its own store and worker, as a desktop client starts it and kills it."""

import fcntl
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from planward.service import Service
from planward.store.redis.embedded import StoreServer, try_lock
from planward.store.redis.workers import living
from support.bank import HANG
from support.gateway import MODULE
from support.processes import PLANWARD, until
from support.web import PRINCIPALS, Server

pytestmark = pytest.mark.slow

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "desktop", "version": "1"}}


class Desktop(subprocess.Popen):
    """It takes each line of stdout for protocol."""

    def __init__(self, site, config="planward.yaml"):
        env = {name: site.env[name] for name in ("BANK_URL", "BANK_TOKEN", "PYTHONPATH") if name in site.env}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [PLANWARD, "mcp", "--config", str(site.folder / config)]
        super().__init__(command, cwd="/", env=env, text=True, start_new_session=True, **pipes)

    def send(self, method, **params):
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), file=self.stdin, flush=True)

    def ask(self, method, **params):
        self.send(method, **params)
        return json.loads(self.stdout.readline())["result"]

    def call(self, name, **arguments):
        return self.ask("tools/call", name=name, arguments=arguments)


@pytest.fixture
def desktop(site):
    started = []
    yield lambda *config: started.append(Desktop(site, *config)) or started[-1]
    for process in started:
        process.kill()
        process.communicate()
    site.bank.wake.set()
    site.close()
    if (lock := site.folder / ".planward/server.lock").exists():
        with lock.open() as server:
            until(lambda: try_lock(server, fcntl.LOCK_EX))  # nothing is left running


def workers_of(site):
    store = StoreServer(folder=site.folder / ".planward")
    with Service(store.url) as service:
        names = [member.name for member in living(service._connection)]
    store.close()
    return names


def test_two_share_a_worker_and_outlive_each_other_and_it(site, bank, desktop):
    site.configure(modules=[MODULE, str(Path(MODULE).with_name("worker_tools.py"))])
    first = desktop()
    first.ask("initialize", **HELLO)
    second = desktop()
    second.ask("initialize", **HELLO)
    [shared] = workers_of(site)
    assert not second.call("odd__tree", at="2026-01-02T03:04:05")["isError"]  # which prints

    bank.plan("send", "a", HANG)
    first.send("tools/call", name="bank__send", arguments={"ref": "a", "cents": 1})
    until(lambda: bank.asked("send"))
    os.killpg(first.pid, signal.SIGKILL)
    first.communicate()  # the worker holds none of its pipes
    until(lambda: {*workers_of(site)} - {shared})
    bank.wake.set()
    assert second.call("bank__send", ref="a", cents=1)["structuredContent"]["ref"] == "a"
    assert len(bank.asked("send")) == 1

    os.kill(second.call("py__context")["structuredContent"]["data"]["pid"], signal.SIGKILL)
    assert "started again" in next(line for line in second.stderr if "The worker ended" in line)
    assert not second.call("py__echo")["isError"]

    other = desktop(site.write("other.yaml", {}))
    assert "its own PLANWARD_DATA_DIR" in other.communicate()[1] and other.returncode == 2
    assert (second.communicate()[0], second.returncode) == ("", 0)


def test_a_restart_keeps_the_calls_and_takes_the_new_configuration(site, bank, desktop):
    rules = [{"name": "all", "tool": "bank.send", "then": "require_approval"}]
    site.configure(rules=rules)
    first = desktop()
    first.ask("initialize", **HELLO)
    case = first.call("bank__send", ref="a", cents=1)["_meta"]["planward/call"]
    assert "url" not in case
    server = Server(site)
    link = first.call("bank__send", ref="a", cents=1)["content"][0]["text"].split()[-1]
    with server.as_() as browser:
        browser.get(re.search(r"Console +(\S+)", server.process.output())[1])
        assert link.startswith(server.url) and "The rule all asks for approval" in browser.get(link).text
    server.process.crash()
    assert "url" not in first.call("bank__send", ref="a", cents=1)["_meta"]["planward/call"]
    first.kill()

    assert site.cli("escalations", "resolve", case["escalation_id"], "approve").returncode == 0
    site.configure(rules=rules, modules=[])
    second = desktop()
    second.ask("initialize", **HELLO)
    assert {tool["name"].partition("__")[0] for tool in second.ask("tools/list")["tools"]} == {"bank"}
    assert not second.call("bank__send", ref="a", cents=1)["isError"] and bank.refs() == ["a"]


@pytest.mark.parametrize(
    ("config", "why"),
    [
        (None, "Give --config"),
        ({"modules": ["gone.py"]}, "gone.py"),
        ({"modules": [MODULE], "principals": PRINCIPALS}, "token is none"),
    ],
)
def test_what_keeps_it_from_starting_goes_to_stderr(site, desktop, config, why):
    process = desktop(site.write("bad.yaml", config) if config else "bad.yaml")
    printed, said = process.communicate()
    assert process.returncode and not printed and why in said and "Traceback" not in said
