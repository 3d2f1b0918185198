"""Limits on a running deployment, from a file, the client and the broker."""

import io
import json
import subprocess
import sys

import celery
import pytest

from planward import PlanwardError
from planward.cli import terminal
from planward.store.redis import keys
from support.bank import Mishap
from support.deployment import balance, send
from support.processes import PLANWARD, until

pytestmark = pytest.mark.slow

NAP = {"sleep": 0}


def nested(levels):
    return [nested(levels - 1)] if levels else 0


def test_a_workers_limits_hold_at_every_door_and_spare_stored_plans(site, bank):
    site.start(workers=0, limits={"steps": 3, "plan_size": "5kB", "depth": 150, "output_size": "1kB"})
    early = site.submit(*[NAP] * 4, goal="x" * 6000)  # no worker has published its limits yet
    site.add_worker()
    site.await_workers()
    assert "limits.steps" in site.ended(early).error.message

    with pytest.raises(PlanwardError, match=r"limits\.steps"):
        site.submit(*[NAP] * 4)
    large = {"steps": [NAP], "goal": "x" * 20_000}
    refused = site.cli("submit", site.write("large.json", large))
    assert refused.returncode == 2 and "limits.plan_size" in refused.stderr
    with celery.Celery(broker=site.redis.url, set_as_current=False) as app:
        for plan in (large, {"steps": [NAP], "goal": "x" * 400_000}, "[" + "[]," * 36_000):
            app.send_task("planward.dispatch", [plan], queue="planward")
    until(lambda: len(site.client.escalations()) == 3 and not site.redis.client.exists(keys.INTAKE))
    for letter in site.client.escalations():
        assert (letter.error.kind, len(letter.body)) == ("too_large", 10_000)

    deepest = site.ended(site.submit(NAP, inputs={"a": nested(148)}, outputs={"a": ["${inputs.a}"]}))
    assert deepest.output == {"a": nested(149)} == list(site.client.consume_results(follow=False))[-1].output
    too_deep = site.ended(site.submit(NAP, inputs={"a": nested(148)}, outputs={"a": [["${inputs.a}"]]}))
    assert "Nested more than 150" in too_deep.error.message

    waiting = site.submit({"wait_for": "go"})
    with pytest.raises(PlanwardError, match=r"limits\.output_size"):
        site.client.signal(waiting, "go", "x" * 1000)

    bank.plan("send", "a", Mishap(applied=True, status=200, body={"id": "x" * 1000}))
    case = site.case(site.submit(send("a", retry=3, on_failure="continue", fallback={"tool": "bank.list"})))
    assert case.reason == "invalid_output" and "limits.output_size" in case.error.message
    assert [call.tool for call in site.client.events(case.plan_id)] == ["bank.send"]


def test_run_goes_by_its_configuration_before_its_worker_has_started(site):
    site.configure(limits={"depth": 150})
    done = site.cli("run", site.write("deep.json", {"steps": [NAP], "inputs": {"a": nested(140)}}))
    assert done.returncode == 0, done.stderr


def test_a_huge_file_is_refused_under_a_memory_cap(site):
    with (site.folder / "huge").open("wb") as file:
        file.truncate(3_000_000_000)
    command = ["sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", str(PLANWARD), "check", "huge"]
    done = subprocess.run(command, cwd=site.folder, env=site.env, capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "limits.file_size" in done.stderr


def test_a_bulk_submit_says_which_plans_are_stored(site):
    site.start(workers=0)
    plans = [{"plan_id": n, "steps": [balance("a")]} for n in range(1000)]

    malformed = site.cli("submit", site.write("list.json", json.dumps([plans[0], {"plan_id": "no-steps"}])))
    assert malformed.stderr.splitlines() == ["list.json[1]: steps: This field is required.", "No plan was stored."]

    site.submit(NAP, plan_id="7")
    done = site.cli("submit", "-", stdin="\n\n".join(map(json.dumps, plans)))
    assert (done.returncode, done.stdout.split()) == (2, [str(n) for n in range(1000) if n != 7])
    for said in ("Submitted 500 of 1,000 plans.", '<stdin>:15: Plan "7" exists', "999 of 1,000 plans are stored"):
        assert said in done.stderr


def test_a_tools_words_stay_text_in_every_command(site, bank):
    site.start()
    hostile = "[/bold]\x1b[2J\x9b\r\u200f\U000e0041\nPlan forged: success"
    bank.plan("send", "a", Mishap(applied=True, status=200, body={hostile: hostile}))
    plan = {"plan_id": hostile, "goal": hostile, "steps": [send("a", idempotency_key=hostile), {"wait_for": hostile}]}
    plan["steps"][0]["args"]["card"] = hostile
    shown = [site.cli("submit", site.write("plan.json", plan))]
    case = site.case().escalation_id
    site.write("bad\n.json", {"steps": [{"tool": hostile, hostile: 1}, {"tool": hostile}]})
    for words in (
        ("check", "bad\n.json"),
        ("snapshot", hostile),
        ("escalations", "show", case),
        ("rollback", hostile, "--dry-run"),
        ("signal", hostile, "other"),
        ("hold", hostile, "--by", hostile, "--note", hostile),
        ("run", "plan.json"),
    ):
        shown.append(site.cli(*words))

    for done in shown:
        text = done.stdout + done.stderr
        assert text.replace("\n", "").isprintable() and "\nPlan forged" not in text, text
        assert "Traceback" not in text and "Usage:" not in text, text


def test_what_a_terminal_cannot_encode_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "latin-1"))
    terminal.say("é€")
    terminal.table((), [["é€"]])
    assert written.getvalue() == b"\xe9\\u20ac\n" * 2


def test_a_suggested_command_is_one_plain_line_that_a_shell_reads_back():
    name = "it's\n\x1b[2J\u202e\\é$(id)"
    line = terminal.command(name)
    echoed = subprocess.run(["bash", "-c", line.replace("planward", "printf %s", 1)], capture_output=True, check=True)
    assert line.isascii() and line.isprintable() and echoed.stdout.decode() == name
