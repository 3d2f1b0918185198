"""Reviewing, steering and consuming, through real servers and the command line."""

import json
import subprocess

import celery
import pytest

import planward
from planward import envelopes
from planward.service import Service
from planward.store.journal import Journal
from planward.store.redis import keys
from planward.store.redis.bands import STOPPED
from planward.worker.celery import compat, tasks
from support.bank import HANG, LOST_REPLY, Mishap, refusal
from support.deployment import balance, send
from support.processes import PLANWARD, until
from support.web import PRINCIPALS, client_of

pytestmark = pytest.mark.slow

UNDO = {"bank.send": {"undo": {"tool": "bank.reverse", "args": {"id": "${output.id}"}}}}


def stuck(site, bank, ref, mishap, tool="bank.send"):
    bank.plan("send", ref, mishap)
    assert site.run(send(ref, tool, retry=0), plan_id=ref).status == "escalated"


def test_drain_walks_a_reviewer_through_each_case(site, bank):
    client = site.start()
    stuck(site, bank, "doubt", LOST_REPLY)
    stuck(site, bank, "locked", refusal(401))
    stuck(site, bank, "left", refusal(401))
    typed = [
        "resend",
        "n",
        "done",
        "{oops",
        "done",
        '{"id": 1}',
        "On the statement",
        "retry",
        '{"ref": "new", "cents": 5}',
        "",
        "later",
    ]
    walked = site.cli("escalations", "drain", "--by", "ida", stdin="\n".join(typed) + "\n")
    assert walked.returncode == 0 and "Left for later: 1" in walked.stderr
    assert all(words in walked.stdout for words in ('"cents": 100', "call bank.send: error", "it will happen twice"))
    assert (site.ended("doubt").steps["doubt"].output, site.ended("locked").status) == ({"id": 1}, "success")
    assert (bank.refs(), [case.plan_id for case in client.escalations()]) == (["doubt", "new"], ["left"])
    assert "ida chose done: On the statement" in site.cli("history", "doubt").stdout


def test_the_morning_after_an_outage(site, bank):
    client = site.start(tools={"bank.*": {"breaker": {"failures": 99}}})
    for n in range(3):
        stuck(site, bank, f"busy{n}", refusal(429))
    stuck(site, bank, "doubt", LOST_REPLY)
    stuck(site, bank, "other", refusal(429), "bank.send_keyed")
    grouped = site.cli("escalations", "list", "--group").stdout.splitlines()
    assert len(grouped) == 4 and grouped[1].split()[:3] == ["3", "bank.send", "exhausted"]
    assert site.cli("escalations", "list", "--older-than", "1h").stdout == ""

    retry = ("escalations", "resolve", "retry", "--tool", "bank.send", "--newer-than", "1h")
    assert site.cli(*retry, "--dry-run").stdout.count("exhausted") == 3
    assert site.cli(*retry, stdin="n\n").returncode == 1
    assert site.cli("escalations", "resolve", "resend", "--all", "--yes").returncode == 2
    assert site.cli(*retry, "--yes", "--args", "{}").returncode == 2
    assert len(client.escalations()) == 5
    assert site.cli(*retry, "--yes").returncode == 0
    assert [site.ended(f"busy{n}").status for n in range(3)] == ["success"] * 3
    assert [case.plan_id for case in client.escalations()] == ["doubt", "other"]


def test_a_refusal_in_bulk_says_why_and_how_much_was_done(site, bank):
    site.start(principals=PRINCIPALS)
    for name in ("sam", "billing"):
        with client_of(site, name) as client:
            site.case(client.submit({"plan_id": f"by-{name}", "steps": [send(name, requires_approval=True)]}))

    def refusal_of(*words, status=1, stdin=""):
        refused = site.cli("escalations", "resolve", *words, stdin=stdin)
        assert refused.returncode == status
        return refused.stderr

    assert refusal_of("aprove", "--all", status=2) == 'There is no action "aprove". Did you mean "approve"?\n'
    assert refusal_of("approve", "--tool", "mail.*") == "Nothing was resolved: no open escalation matches.\n"
    assert refusal_of("retry", "--all").splitlines() == [
        "Left alone: 2 approval escalations, where the choices are approve, reject.",
        "Nothing was resolved: retry is not a choice in any matching escalation.",
    ]
    assert refusal_of("approve", "--all", "--answer", "Yes", "--dry-run").count("takes no answer") == 1
    assert "--dry-run lists" in refusal_of(site.case("by-sam").escalation_id, "approve", "--dry-run", status=2)

    partly = refusal_of("approve", "--all", "--by", "sam", stdin="y\n")
    assert "Choose approve for 2 escalations?" in partly and "amend" not in partly
    assert "of plan by-sam. sam submitted this plan" in partly
    assert partly.splitlines()[-2:] == [
        "Resolved 1 of 2 escalations.",
        "Refused, as said above, and still open: 1 escalation.",
    ]
    assert (site.ended("by-billing").status, site.case().plan_id, bank.refs()) == ("success", "by-sam", ["billing"])


def test_a_command_says_where_things_stand_in_a_sentence(site):
    site.start()
    site.run({"wait_for": "parcel", "timeout": "1ms"}, plan_id="late")
    assert site.cli("signal", "late", "parcel").stderr == "Plan late has succeeded.\n"
    assert site.cli("hold").stderr == "No stop switch is on.\n"
    assert site.cli("hold", "--all").stderr == "To go on: planward resume --all\n"


def test_drain_json_acknowledges_only_what_it_has_written(site, bank):
    client = site.start()
    for ref in "abc":
        stuck(site, bank, ref, refusal(401))
    client.resolve(site.case("b").escalation_id, "fail", by="ida")
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = [PLANWARD, "escalations", "drain", "--json"]
        assert subprocess.run(command, env=site.env, stdout=full, stderr=subprocess.DEVNULL).returncode
    follower = site.spawn(*command, "--follow")
    until(lambda: follower.output().count("\n") == 2)
    stuck(site, bank, "d", refusal(401))
    until(lambda: follower.output().count("\n") == 3 and not site.redis.client.exists(keys.ESCALATIONS_QUEUE))
    assert [json.loads(line)["plan_id"] for line in follower.output().splitlines()] == ["a", "c", "d"]
    assert len(client.escalations()) == 3


def test_a_results_consumer_fills_gaps_drops_repeats_and_loses_nothing_to_a_crash(site):
    client = site.start()
    odd = {"__type__": "x", "__value__": 1}
    site.run(balance("a"), balance("b"), {"tool": "py.echo", "args": {"data": odd}}, plan_id="p")
    site.redis.client.rpop(keys.RESULTS_QUEUE, 2)
    site.redis.client.rpush(keys.RESULTS_QUEUE, "rubbish")
    assert "Published 4" in site.cli("replay", "p").stderr
    handled = []
    for change in client.consume_results(follow=False):
        if change.sequence == 2:
            break  # as a crash would, before it has dealt with this one
        handled.append(change)
    handled += client.consume_results(follow=False)
    assert handled == client.changes("p") and not site.redis.client.exists(keys.RESULTS_QUEUE)
    assert site.case().body == "rubbish"


def test_a_stop_switch_holds_a_tool_in_every_plan_with_no_polling(site, bank):
    client = site.start()
    site.await_workers()
    assert "Did you mean" in site.cli("hold", "--tool", "bank.sned").stderr
    assert "maintenance" in site.cli("hold", "--tool", "bank.send*", "--note", "maintenance").stdout
    plans = [site.submit(send(f"t{n}")) for n in range(3)]
    assert site.run(balance("a")).status == "success"
    until(lambda: len(site.timers(STOPPED)) == 3)
    assert client.status(plans[0]).steps["t0"].waiting_on == "the stop switch on bank.send*"
    assert site.redis.client.zcard(keys.TIMERS) == 3
    client.hold_tools("*", by="ida")
    client.resume_tools("bank.send*", by="ida")
    until(lambda: all(step.waiting_on.endswith(" *") for plan in plans for step in client.status(plan).steps.values()))
    assert bank.refs() == [] and site.cli("resume", "--all").returncode == 0
    assert [site.ended(plan_id).status for plan_id in plans] == ["success"] * 3


def test_a_tenant_is_stopped_alone_and_what_its_limits_leave_expires(site, bank):
    budget = {"name": "daily", "tool": "bank.send", "max": 9, "per": "100d", "by": "tenant"}
    site.start(tools={"bank.send": {"per_tenant": {"rate_limit": "5/h", "concurrency": 1}}}, budgets=[budget])
    assert "pattern is empty" in site.cli("hold", "--tool", "", "--tenant", "acme").stderr
    assert "planward resume --tenant acme" in site.cli("hold", "--tenant", "acme").stderr
    stopped = site.submit(send("a"), tenant="acme")
    assert site.run(send("b"), tenant="beta").status == "success"
    until(lambda: len(site.timers(STOPPED)) == 1)
    assert site.cli("resume", "--tenant", "acme").returncode == 0
    assert site.ended(stopped).status == "success" and bank.refs() == ["b", "a"]
    for kind, seconds in [("tenant-*", 3600), ("budget:*", 100 * 86400)]:
        lives = [site.redis.client.ttl(key) for key in site.redis.client.keys(keys.shared(kind))]
        assert len(lives) == 2 and all(seconds < life < seconds * 1.03 for life in lives)


@pytest.mark.parametrize("terminate", [False, True])
def test_a_revoke_holds_the_plan_and_kills_no_call(site, bank, terminate):
    client = site.start(workers=0)
    site.add_worker("--pool", "prefork", "--concurrency", "2")
    bank.plan("send", "a", HANG)
    site.submit(send("a"), send("b"), plan_id="ré fund/1")
    until(bank.refs)
    task = site.running_step()
    with celery.Celery(broker=site.redis.url, set_as_current=False) as flower:
        flower.control.revoke(task["id"], terminate=terminate)
    assert client.wait("ré fund/1").status == "held"
    bank.wake.set()
    until(lambda: client.status("ré fund/1").steps["a"].status == "success")
    assert site.cli("resume", "ré fund/1").returncode == 0
    assert (site.ended("ré fund/1").status, bank.refs()) == ("success", ["a", "b"])


def test_a_revoke_holds_a_busy_plan_on_which_it_wins_no_commit(site, bank, monkeypatch):
    client, decide, handlers = site.start(), Journal.decide, []
    bank.delay = 0.05
    site.submit(send("each", for_each=list(range(2000)), args={"ref": "r${item}", "cents": 1}), plan_id="p")
    until(bank.refs)

    def lose_while_it_runs(*arguments):
        until(lambda: client.status("p").status != "running")
        return decide(*arguments)

    monkeypatch.setattr(Journal, "decide", lose_while_it_runs)
    monkeypatch.setattr(compat, "replace_revoke", handlers.append)
    with Service(site.redis.url) as service:
        tasks.hold_on_revoke(service)
        assert handlers[0]([json.loads(envelopes.dispatch("p", "", 0))["headers"]["id"]]) == "plans ['p'] are held"
    assert client.status("p").status == "held" and len(bank.refs()) < 2000


def test_a_rollback_survives_its_worker_and_leaves_a_history(site, bank):
    client = site.start(tools=UNDO, lease="1s")
    site.run(send("a"), send("b"), plan_id="p")
    assert site.cli("rollback", "p", "--dry-run").returncode == 0 and client.status("p").status == "success"
    before = client.status("p")
    bank.plan("reverse", "b", HANG)
    client.rollback("p", by="ida")
    until(lambda: bank.asked("reverse"))
    site.workers[0].crash()
    site.add_worker()
    assert (site.ended("p").receipt.undone, bank.refs()) == (["b", "a"], [])
    assert [event.purpose for event in client.events("p")] == ["call"] * 2 + ["undo"] * 3
    assert json.loads(site.cli("snapshot", "p", "--at", str(before.position), "--json").stdout) == before.model_dump(
        mode="json"
    )
    for words in (["snapshot", "p", "--at", "999"], ["cancel", "p"], ["rollback", "p"], ["hold", "nobody"]):
        refused = site.cli(*words)
        assert refused.returncode == 1 and len(refused.stderr.splitlines()) == 1


def test_a_budget_holds_across_racing_workers(site, bank):
    site.start(workers=2, budgets=[{"name": "b", "tool": "bank.send", "sum": "${args.cents}", "max": 700, "per": "1d"}])
    site.await_workers(2)
    plans = [site.submit(send(f"t{n}")) for n in range(40)]
    assert [site.ended(plan_id).status for plan_id in plans].count("success") == len(bank.refs()) == 7


def test_a_plan_id_belongs_to_its_principal_under_either_token(site):
    tokens = ["first-token-0123456789", "second-token-0123456789", "other-token-0123456789"]
    site.start(
        principals={
            "a": {"token": tokens[:2], "allow": "*", "results": "a.results"},
            "b": {"token": tokens[2], "allow": "*"},
        }
    )
    first, second, other = (planward.Client(site.redis.url, token) for token in tokens)
    plan = {"plan_id": "p", "steps": [balance("a")]}
    assert first.wait(first.submit(plan)).principal == "a" and second.submit(plan) == "p"
    for stranger in (other, site.client):
        with pytest.raises(planward.PlanwardError, match="another principal"):
            stranger.submit(plan)
    site.workers[0].crash()
    first.cancel(first.submit(plan | {"plan_id": "unseen"}), by="ida")
    assert [change["plan_id"] for change in site.queue("a.results")] == ["p", "p", "unseen", "unseen"]


def test_no_command_shows_a_person_a_sensitive_field(site, bank):
    site.start(tools={"bank.send": {"sensitive": ["card"]}})
    card = "5105105105105100"
    bank.plan("send", "b", Mishap(status=401, body={"error": f"{card} is blocked"}))
    steps = [send(ref, args={"ref": ref, "cents": 1, "card": "${inputs.number}"}) for ref in "ab"]
    plan = site.write("plan.json", {"plan_id": "p", "inputs": {"number": card}, "steps": steps})
    commands = [["run", plan], ["escalations", "list"], ["escalations", "drain", "--json"]]
    for words in commands + [[command, "p"] for command in ("status", "results", "history", "snapshot")]:
        shown = site.cli(*words)
        assert "blocked" in shown.stdout + shown.stderr and card not in shown.stdout + shown.stderr
    assert card not in site.workers[0].output() and bank.transfers[0]["card"] == card
