import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import click
import pytest

from planward.cli import main
from support.bank import HANG, LOST_REPLY, TOKEN, refusal
from support.deployment import balance, send
from support.processes import PLANWARD, until

pytestmark = pytest.mark.slow

HOSTILE = "[/bold] \x1b[2J\x1b]0;title\x07 \u202e\nPlan forged: success"


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def rows(done):
    return [re.split(r"  +", line) for line in done.stdout.splitlines()]


def commands(group=main):
    for command in group.commands.values():
        yield command
        if isinstance(command, click.Group):
            yield from commands(command)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "planward.cli", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"cel", "celery", "httpx2", "kombu", "pydantic", "redis", "rich", "ruamel"}


def test_every_command_has_an_example_and_is_in_the_manual(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/reference/commands.md").read_text()
    for command in commands():
        assert re.search(rf"^\s*planward (\w+ )?{command.name}\b", command.help, re.MULTILINE), command.name
        assert re.search(rf"`(\w+ )?{command.name}\b", manual), command.name


def test_check_and_tools_need_no_server_and_no_secret(site, bank):
    del site.env["BANK_TOKEN"], site.env["BANK_URL"]
    steps = [balance("a"), send("b"), send("c", "bank.send_keyed"), send("d", "bank.send_findable")]

    checked = site.cli("check", site.write("plan.json", {"steps": steps}))
    tools = {tool["name"]: tool for tool in records(site.cli("tools", "--json"))}

    assert checked.returncode == 0
    assert [row[2:] for row in rows(checked)[1:]] == [
        ["read", "-", "it is retried"],
        ["write", "cannot be undone", "a person is asked"],
        ["keyed", "cannot be undone", "it is retried with its key for 1d, then a person is asked"],
        ["write", "cannot be undone", "bank.list finds out after 200ms"],
    ]
    assert tools["bank.send"]["input"]["required"] == ["ref", "cents"]
    assert ["bank.reverse@1", "idempotent"] in [row[:2] for row in rows(site.cli("tools"))]
    assert not (site.folder / ".planward").exists()


@pytest.mark.parametrize(
    ("words", "complaints"),
    [
        ("check typos.json", ["steps[0].tool", 'Did you mean "bank.send"?', "steps[1].args.cents"]),
        ("run missing.yaml", ["missing.yaml: No such file"]),
        ("run two.jsonl", ["has 2 plans"]),
        ("check typos.json --config bad.yaml", ["bad.yaml", 'Did you mean "modules"?']),
        ("worker --config bad.yaml", ['Did you mean "modules"?']),
        ("escalations resolve x done --output {", ["cannot be read as JSON"]),
        ("escalations resolve x done --output 0.1234567890123456789", ["write it as text"]),
        ("status \udcff", ["It is not UTF-8"]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_input_exits_2_and_says_where(site, words, complaints):
    site.write("typos.json", {"steps": [send("a", "bank.sned"), send("b", cents="1")]})
    site.write("two.jsonl", f"{json.dumps({'steps': [send('a')]})}\n" * 2)
    site.write("bad.yaml", "moduls: []")

    done = site.cli(*words.split())

    assert (done.returncode, done.stdout) == (2, "")
    assert [complaint for complaint in complaints if complaint not in done.stderr] == []
    assert "Traceback" not in done.stderr


def test_a_mistake_in_a_first_run_does_not_use_the_id_up(site):
    site.write("plan.json", {"plan_id": "p", "steps": [send("a")]})
    (site.folder / "planward.yaml").unlink()

    refused, status = site.cli("run", "plan.json"), site.cli("status", "p")

    assert refused.returncode == 2
    assert "There is no planward.yaml here" in refused.stderr
    assert (status.returncode, status.stderr) == (1, 'There is no plan "p".\n')


def test_run_exits_by_how_the_plan_ends(site, bank):
    site.start()
    bank.plan("send", "refused", refusal(422))

    def run(plan_id, step):
        return site.cli("run", "-", "--json", stdin=json.dumps({"plan_id": plan_id, "steps": [step]}))

    paid = run("paid", send("a"))
    assert paid.returncode == 0
    assert [(change["step_id"], change["status"]) for change in records(paid)] == [("a", "success"), (None, "success")]
    assert records(run("paid", send("a"))) == records(paid) == records(site.cli("results", "paid", "--json"))
    assert run("paid", send("other")).returncode == 2
    assert run("refused", send("refused")).returncode == 1
    assert run("invalid", send("a", "bank.nothing")).returncode == 2
    assert bank.refs() == ["a"]


def test_submit_stores_all_or_nothing_and_a_worker_runs_it(site, bank):
    client = site.start(workers=0)
    lines = "".join(f"{json.dumps({'plan_id': ref, 'steps': [send(ref)]})}\n" for ref in "ab")

    malformed = site.cli("submit", "-", stdin=lines + '{"steps": []}')
    assert malformed.returncode == 2
    assert "<stdin>:3: steps" in malformed.stderr
    assert site.cli("plans").stderr == "There are no plans.\n"

    stored = site.cli("submit", "-", stdin=lines)
    assert (stored.returncode, stored.stdout) == (0, "a\nb\n")
    assert "No worker is listening" in stored.stderr

    worker = site.add_worker()
    assert [client.wait(plan_id, timeout=60).status for plan_id in "ab"] == ["success", "success"]
    newest = site.cli("plans", "--status", "success", "--limit", "1", "--json")
    assert [plan["plan_id"] for plan in records(newest)] == ["b"]
    assert "Raise --limit" in newest.stderr
    assert "is ready" in worker.output()
    worker.terminate()
    assert worker.wait(60) == 0


def test_a_person_settles_a_doubt(site, bank):
    client = site.start()
    bank.plan("send", "a", LOST_REPLY)

    stuck = site.cli("run", site.write("plan.json", {"plan_id": "p", "steps": [send("a"), send("b")]}))
    [case] = records(site.cli("escalations", "list", "--plan", "p", "--json"))
    assert (stuck.returncode, case["reason"]) == (3, "in_doubt")
    assert TOKEN not in stuck.stdout + stuck.stderr

    # Pasted into a shell as it is, the hint must not decide anything.
    hint = stuck.stderr.rpartition("Next: planward")[2]
    pasted = subprocess.run(f"'{PLANWARD}'{hint}", shell=True, env=site.env, capture_output=True, text=True)
    assert pasted.returncode == 1
    assert "Choose from done" in pasted.stderr
    assert "it will happen twice" in site.cli("escalations", "show", case["escalation_id"]).stdout

    resolve = ("escalations", "resolve", case["escalation_id"], "done", "--output", '{"id": 1}', "--by", "mira")
    assert site.cli(*resolve, "--note", "It is in the books").returncode == 0
    assert site.cli(*resolve).returncode == 1
    assert site.ended("p").status == "success"
    assert "mira chose done: It is in the books" in site.cli("history", "p").stdout
    assert records(site.cli("status", "p", "--json"))[0]["receipt"]["applied"] == ["a", "b"]
    assert client.escalations() == []
    assert bank.refs() == ["a", "b"]


def test_hostile_text_stays_text(site):
    site.start()
    steps = [{"tool": "py.echo", "args": {"data": HOSTILE}}, {"tool": "py.raise", "args": {"data": "MemoryError"}}]

    shown = [site.cli("run", site.write("plan.json", {"plan_id": HOSTILE, "steps": steps}))]
    shown += [site.cli(command, HOSTILE) for command in ("status", "history", "results")]
    shown += [site.cli("plans"), site.cli("escalations", "list")]
    shown += [site.cli("escalations", "resolve", site.case().escalation_id, "fail"), site.cli("run", "plan.json")]

    for done in shown:
        text = done.stdout + done.stderr
        assert re.search(r"\\(x1b|u001b)\[2J", text), text
        assert text.replace("\n", "").isprintable(), text
        assert "\nPlan forged" not in text


def test_a_terminal_shows_the_step_under_way_and_keeps_only_the_results(site, bank):
    site.start()
    bank.plan("send", "slow", HANG)
    site.write("plan.json", {"plan_id": "p", "steps": [send("slow"), send("next")]})
    screen, terminal = pty.openpty()
    env = {name: value for name, value in site.env.items() if not name.startswith("TTY_")} | {"TERM": "xterm"}
    command = subprocess.Popen(
        [PLANWARD, "run", "plan.json"], cwd=site.folder, env=env, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    drawn = b""
    try:
        with suppress(OSError):  # which is how Linux reports that the other end has closed
            while chunk := os.read(screen, 4096):
                drawn += chunk
                if b"slow  bank.send  running" in drawn:
                    bank.wake.set()
        assert command.wait(60) == 0
    finally:
        command.kill()
        os.close(screen)

    assert bank.wake.is_set()
    assert [line.split()[:3] for line in left_on_screen(drawn.decode())] == [
        ["slow", "bank.send", "success"],
        ["next", "bank.send", "success"],
        ["Plan", "p:", "success"],
        ["applied:", "slow,", "next"],
    ]


def left_on_screen(drawn):
    """The lines that remain once a terminal has obeyed `up` and `erase line`."""
    lines = [""]
    for piece in re.split(r"(\n|\r|\x1b\[[\d;?]*[A-Za-z])", drawn):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif piece.isprintable():
            lines[-1] += piece
    return [line for line in lines if line]


def test_run_says_when_nobody_listens_and_ctrl_c_leaves_the_plan_stored(site):
    client = site.start(workers=0)
    command = site.spawn(PLANWARD, "run", site.write("plan.json", {"plan_id": "p", "steps": [send("a")]}))

    until(lambda: "No worker is listening" in command.output())
    command.send_signal(signal.SIGINT)

    assert command.wait(60) == 130
    assert client.status("p").status == "queued"
