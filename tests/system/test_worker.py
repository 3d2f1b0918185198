"""Plans through a real Redis and real workers."""

import json
import re

import celery
import pytest

import planward
from planward.store.redis import keys
from planward.store.redis.bands import LEASED
from support.bank import LOST_REPLY, LOST_REQUEST, TOKEN, Mishap, refusal
from support.deployment import balance, send
from support.processes import BIN, free_port, until


def producer(site):
    return celery.Celery(broker=site.redis.url, set_as_current=False)


@pytest.mark.parametrize("pool", [[], ["--pool", "prefork"]], ids=["threads", "prefork"])
@pytest.mark.slow
def test_celerys_own_command_runs_a_long_plan_as_chains(site, bank, pool):
    client = site.start(workers=0)
    elsewhere = {"CELERY_BROKER_URL": f"redis://127.0.0.1:{free_port()}"}
    options = ["--concurrency", "2", "--loglevel", "info", "--without-mingle", *pool]
    worker = site.spawn(BIN / "celery", "-A", "planward.worker", "worker", *options, env=elsewhere)
    steps = [
        balance("b"),
        *(send(f"t{n}", cents="${steps.b.output.balance}") for n in range(38)),
        {"tool": "py.context"},
    ]
    plan = site.run(*steps, plan_id="long", correlation_id="c-1")
    assert bank.refs() == plan.receipt.applied == [f"t{n}" for n in range(38)] and bank.transfers[0]["cents"] == 750
    context = plan.steps["40"].output["data"]
    assert (context["plan"], context["step"], context["pid"] == worker.pid) == ("long", "40", not pool)
    assert site.queue("planward.results") == [change.model_dump(mode="json") for change in client.changes("long")]
    dispatches = 3 if pool else 1  # a thread goes straight on with the next chain
    until(lambda: worker.output().count("succeeded in") >= 40 + dispatches)
    assert len(set(re.findall(r"Task planward\.dispatch\S+", worker.output()))) >= dispatches
    until(lambda: not site.redis.client.exists(keys.TIMERS))


def test_a_step_is_acknowledged_only_after_its_call(site):
    site.start()
    plan_id = site.submit({"tool": "py.stubborn"})
    until((site.folder / "calls").exists)
    assert site.running_step()["acknowledged"] is False
    (site.folder / "go").touch()
    assert site.ended(plan_id).status == "success"


def test_every_way_of_sending_a_task_makes_one_run(site, bank):
    site.start()
    odd = {"__type__": "no such type", "__value__": 2**70}
    plan = {"plan_id": "p", "steps": [send("a"), {"tool": "py.echo", "args": {"data": odd}}]}
    with producer(site) as app:
        app.send_task("planward.dispatch", [json.dumps(plan)], queue="planward", priority=9)
        until(bank.refs)
        app.send_task("planward.dispatch", [json.dumps(plan)], queue="planward", compression="gzip")
        app.send_task("planward.dispatch", kwargs={"plan": json.dumps(plan)}, queue="planward")
    with producer(site) as app:
        app.conf.task_protocol = 1
        task = app.send_task("planward.dispatch", [{"steps": [send("b")]}], queue="planward")
    until(lambda: bank.made("b"))
    assert site.ended(task.id).status == "success" and site.ended("p").steps["2"].output == {"data": odd}
    assert (bank.refs(), site.client.escalations()) == (["a", "b"], [])
    [echoed] = [change for change in site.queue("planward.results") if change["step_id"] == "2"]
    assert echoed["output"] == {"data": odd | {"__literal__": True}}


def test_whatever_lands_on_a_queue_is_kept_and_harms_nothing(site):
    client = site.start()
    site.run(balance("a"), plan_id="taken")
    garbage = [b"\xff\xfe", b"", b"[]", b'{"__type__": "x", "__value__": 1}', b"[" * 100_000]
    site.redis.client.lpush(keys.PLANS_QUEUE, *garbage)
    site.redis.client.lpush(keys.STEPS_QUEUE, *(raw + b" " for raw in garbage))
    good = {"steps": [balance("a")]}
    with producer(site) as app:
        app.send_task("other.task", [good], queue="planward.steps")
        for args, options in [
            ([{"steps": "none"}], {}),
            ([good, good], {}),
            ([good], {"serializer": "pickle"}),
            ([good], {"countdown": 60}),
            ([{"plan_id": "taken", "steps": [balance("b")]}], {}),
        ]:
            app.send_task("planward.dispatch", args, queue="planward", **options)
    letters = until(lambda: len(found := client.escalations()) == 16 and found)
    assert {letter.reason for letter in letters} == {"dead_letter"}
    [conflict] = [letter for letter in letters if letter.error.kind == "plan_conflict"]
    assert conflict.plan_id == "taken" and json.loads(conflict.body)[0][0]["steps"] == [balance("b")]
    client.resolve(conflict.escalation_id, "dismiss", by="ida")
    with pytest.raises(planward.PlanwardError) as again:
        client.resolve(conflict.escalation_id, "dismiss", by="ida")
    assert (again.value.code, len(client.escalations()), site.run(balance("a")).status) == (
        "already_resolved",
        15,
        "success",
    )


def test_a_bad_plan_from_the_broker_fails_with_all_its_problems_before_any_call(site, bank):
    client = site.start()
    steps = [send("a"), send("b", "bank.sned"), send("c", cents="${steps.z.output}"), send("d", cents="7")]
    with producer(site) as app:
        app.send_task("planward.dispatch", [{"plan_id": "p", "steps": steps}], queue="planward")
    until(lambda: site.redis.client.exists(keys.journal("p")))
    error = client.wait("p").error
    paths = [line.split(":")[0] for line in error.message.splitlines()]
    assert (error.kind, paths) == ("invalid_plan", ["steps[1].tool", "steps[2].args.cents", "steps[3].args.cents"])
    assert bank.requests == []


def test_nothing_that_a_tool_raises_harms_the_worker(site):
    site.start(tools={"py.*": {"breaker": {"failures": 99}}})
    raised = [
        "SystemExit",
        "KeyboardInterrupt",
        "MemoryError",
        "Unprintable",
        "CancelledError",
        "Reject",
        "Ignore",
        "WorkerShutdown",
    ]
    steps = [
        {"tool": tool, "args": {"data": name}, "retry": 0, "on_failure": "continue"}
        for tool in ("py.raise", "py.raise_async")
        for name in raised
    ]
    plan = site.run(*steps, {"tool": "py.context"})
    assert [step.error.message.split(":")[0] for step in plan.steps.values() if step.error] == raised * 2
    assert plan.steps["17"].status == "success" and site.workers[0].poll() is None


def test_lost_requests_and_replies_are_settled_as_far_as_each_tool_allows(site, bank):
    verify = {"tool": "bank.show", "args": {"id": "${output.id}"}, "expect": "${found.cents} == ${args.cents}"}
    client = site.start(tools={"bank.send_findable": {"verify": verify}})
    for ref in ("keyed", "found", "plain"):
        bank.plan("send", ref, *[LOST_REQUEST] * (ref != "plain"), LOST_REPLY)
    plan = site.run(send("keyed", "bank.send_keyed"), send("found", "bank.send_findable"), send("plain"))
    assert [(event.purpose, event.outcome) for event in client.events(plan.plan_id) if event.step_id == "found"] == [
        *[("call", "error"), ("lookup", "absent"), ("call", "error"), ("lookup", "success"), ("verify", "success")]
    ]
    assert (plan.status, plan.receipt.unknown, plan.steps["found"].verified["id"]) == ("escalated", ["plain"], 2)
    [message] = site.queue("planward.escalations")
    assert (message["reason"], message["args"]) == ("in_doubt", {"ref": "plain", "cents": 100})
    client.resolve(message["escalation_id"], "done", by="ida", output={"id": 3})
    assert client.status(plan.plan_id).receipt.applied == bank.refs() == ["keyed", "found", "plain"]


def test_a_call_past_its_timeout_blocks_resend_and_then_settles_its_own_doubt(site):
    client = site.start(lease="1s")
    plan = site.run({"tool": "py.stubborn", "args": {"data": "once"}, "timeout": "100ms"})
    [first_lease] = site.timers(LEASED).values()
    until(lambda: site.connection.now() > first_lease)
    with pytest.raises(planward.PlanwardError, match="still running"):
        client.resolve(site.case().escalation_id, "resend", by="ida")
    (site.folder / "go").touch()
    assert site.ended(plan.plan_id).steps["1"].output == {"data": "once"}
    assert (client.escalations(), (site.folder / "calls").read_text()) == ([], "once\n")


def test_racing_plans_with_one_key_make_one_transfer(site, bank):
    site.start(workers=2)
    site.await_workers(2)
    bank.delay = 0.1
    plans = [site.submit(send("a", idempotency_key="order-${inputs.order}"), inputs={"order": 7}) for _ in range(20)]
    steps = [site.ended(plan_id).steps["a"] for plan_id in plans]
    assert (len(bank.requests), sum(step.deduplicated for step in steps), {step.output["id"] for step in steps}) == (
        1,
        19,
        {1},
    )


def test_a_credential_that_a_service_echoes_is_stored_nowhere(site, bank):
    site.start()
    bank.plan("send", "a", Mishap(status=401, body={"error": f"Bearer {TOKEN} is revoked"}))
    assert site.run(send("a")).status == "escalated"
    assert "[redacted] is revoked" in site.case().error.message
    assert not [file for file in site.folder.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()]


def test_a_running_plan_keeps_its_tool_past_the_sunset(site, bank):
    client = site.start(tools={"bank.send": {"deprecated": {"replacement": "bank.send_keyed", "sunset": "2999-01-01"}}})
    bank.plan("balance", "b", refusal(401))
    running = site.run(balance("b"), send("a"))
    assert "Use bank.send_keyed" in running.warnings[0]
    site.workers[0].crash()
    site.configure(tools={"bank.send": {"deprecated": {"sunset": "2001-01-01"}}})
    site.add_worker()
    assert "was retired on 2001-01-01" in site.run(send("new")).error.message
    client.resolve(site.case().escalation_id, "retry", by="ida")
    assert (site.ended(running.plan_id).status, bank.refs()) == ("success", ["a"])


def test_the_clients_errors_have_codes(site):
    client = site.start(workers=0)
    site.submit(send("a"), plan_id="p")
    for code, attempt in [
        ("not_found", lambda: client.status("q")),
        ("not_found", lambda: client.changes("q")),
        ("not_found", lambda: client.resolve("e", "retry", by="ida")),
        ("wait_timeout", lambda: client.wait("p", timeout=0)),
        ("plan_conflict", lambda: site.submit(send("b"), plan_id="p")),
        ("invalid_plan", lambda: site.submit(send("a", cents="${steps.a.output}"))),
        ("too_large", lambda: site.submit(send("a"), goal="x" * 17_000_000)),
    ]:
        with pytest.raises(planward.PlanwardError) as error:
            attempt()
        assert error.value.code == code
    assert client.status("p").status == "queued" and site.redis.client.zcard(keys.PLANS) == 1


def test_with_no_worker_the_plans_queue_shows_that_there_is_work(site, bank):
    site.start(workers=0)
    plans = [site.submit(send(ref)) for ref in "ab"]
    assert site.redis.client.llen(keys.PLANS_QUEUE) == 1
    site.add_worker()
    assert [site.ended(plan_id).status for plan_id in plans] == ["success", "success"]
    until(lambda: not site.redis.client.exists(keys.PLANS_QUEUE, keys.INTAKE))
    assert site.client.escalations() == []
