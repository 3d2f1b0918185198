import asyncio
import json
import time

import pytest

import planward
from planward.machine.events import Intent
from planward.machine.ports import Call
from planward.settings import load_config
from support import celery_shop as shop


def load(folder, **settings):
    section = {"app": "support.celery_shop", "tasks": ["*"], **settings}
    (folder / "planward.yaml").write_text(json.dumps({"celery": {"shop": section}}))
    return load_config(folder / "planward.yaml").gate


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return load(tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def trusting(tmp_path_factory):
    return load(tmp_path_factory.mktemp("trusting"), retry_means_no_effect=["act"])


def published():
    with shop.app.connection_for_write() as connection, connection.SimpleQueue("celery", no_ack=True) as queue:
        return [queue.get_nowait().headers["task"] for _ in range(queue.qsize())]


def call(gate, task, tell=print, **args):
    """As the second attempt."""
    shop.seen.clear()
    pin = f"shop.{task}@1"
    intent = Intent("token", pin, "digest", 2, "call", "write", "key-1")
    made = Call("plan", "step", "step", intent, args, 30, 30, pin, {}, for_tool=gate.read(pin, args).for_tool)
    return gate.perform(made, time.monotonic() + 30, asyncio.run, tell)


def test_a_glob_takes_every_kind_of_task_but_celerys_own_and_warns_of_those_it_cannot(tmp_path, caplog):
    gate = load(tmp_path, rename={"celery_shop.shared": "shared"}, exclude=["unb*"])
    names = {entry.tool.name for entry in gate.registry}
    assert names >= {"shop.act", "shop.math_add_two", "shop.report", "shop.shared"}
    assert not [name for name in names if name.startswith(("shop.celery.", "shop.opaque", "shop.unbound"))]
    assert "The task opaque is not imported" in caplog.text
    assert call(gate, "math_add_two", x=2).output == 3
    assert call(gate, "report", day="2026-01-05T00:00:00").output == ["report", 2026]
    assert call(gate, "shared", n=1, rest=[2], options={"a": 3}).output == [1, [2], {"a": 3}]


def test_a_keyword_named_self_reaches_the_body_or_is_refused_before_anything_runs(gate):
    assert call(gate, "celery_shop.shared", n=1, options={"self": 2}).output == [1, [], {"self": 2}]
    assert call(gate, "bound", options={"self": 2}).output == {"self": 2}
    for task, key in (("bound", "this"), ("audited", "self")):
        outcome = call(gate, task, options={key: 2})
        assert (outcome.kind, shop.seen) == ("invalid_args", []) and key in outcome.message


def test_a_tasks_limits_and_docstring_are_its_tools(gate):
    spec, entry = gate.spec("shop.math_add_two@1"), gate.registry["shop.math_add_two"]
    assert (spec.effect, spec.timeout, spec.rate, spec.rate_period) == ("write", 90, 1, 2)
    assert entry.tool.description == "Add two numbers."


@pytest.mark.parametrize(
    ("how", "if_trusted", "wait", "words"),
    [
        ("retry", "unavailable", 5, "asked for a retry. OSError: down"),
        ("eta", "unavailable", 60, "asked for a retry"),
        ("super", "unavailable", 7, "asked for a retry"),
        ("returned", "unavailable", 7, "asked for a retry"),
        ("auto", "unavailable", 7, "ConnectionError: reset"),
        ("went on", "error", 0, "went on after retry()"),
        ("new arguments", "error", 7, "other arguments"),
        ("inner", "error", 0, "asked for a retry"),
        ("ignore", "error", 0, "raised Ignore"),
        ("reject", "error", 0, "raised Reject. Busy."),
        ("replace", "error", 0, "called replace()"),
        ("bad hook", "error", 0, "on_success raised Rejected"),
        ("exhausted", "error", 0, "MaxRetriesExceededError"),
    ],
)
def test_a_task_runs_once_publishes_nothing_and_leaves_its_outcome_unknown(
    gate, trusting, how, if_trusted, wait, words
):
    for one, kind in ((gate, "error"), (trusting, if_trusted)):
        outcome = call(one, "act", how=how)
        vars(shop.app.tasks["act"]).pop("override_max_retries", None)  # Celery leaves it on the task
        assert (outcome.kind, shop.seen.count("call"), published()) == (kind, 1, [])
        assert words in outcome.message
        assert wait - 30 * (how == "eta") <= outcome.retry_after <= wait


def test_an_unbound_task_retries_through_its_global_name(gate):
    assert (call(gate, "unbound").retry_after, published()) == (180, [])


def test_planwards_own_exceptions_pass_through_autoretry(gate):
    assert call(gate, "act", how="own word").kind == "not_found"


@pytest.mark.parametrize(
    ("how", "hooks"),
    [("fine", ["on_success", "SUCCESS"]), ("crash", ["on_failure KeyError", "FAILURE"]), ("auto", ["on_retry"])],
)
def test_hooks_are_called(gate, how, hooks):
    call(gate, "act", how=how)
    assert shop.seen == ["before_start", "call", *hooks]


def test_the_request_progress_and_delay(gate):
    assert call(gate, "act", how="request").output == ["key-1", 1, {"how": "request"}, "step", "act"]
    notes = []
    call(gate, "act", lambda kind, text: notes.append(text), how="progress")
    assert (notes, shop.app.AsyncResult("key-1").state) == (['PROGRESS {"done": 1}'], "PENDING")
    assert (call(gate, "act", how="delay").kind, published()) == ("success", ["celery_shop.shared"])


def test_outside_a_call_the_task_is_as_it_was(gate):
    shop.seen.clear()
    assert (shop.act.apply(["auto"]).state, shop.seen.count("call")) == ("FAILURE", 4)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"app": "no_such_app"}, 'celery.shop: app: "no_such_app" cannot be loaded: ModuleNotFoundError'),
        ({"app": "support.celery_shop:seen"}, "not a Celery app"),
        ({"tasks": ["shared"]}, 'matches no task. Did you mean "celery_shop.shared"'),
        ({"tasks": ["celery.chord"]}, "matches no task"),
        ({"tasks": ["opaque"]}, "JSON cannot give link a value"),
        ({"retry_means_no_effect": ["acts"]}, 'retry_means_no_effect: "acts" matches no task'),
        ({"rename": {"gone": "x"}}, 'rename: "gone" matches no task'),
        ({"rename": {"report": "act"}}, "would both be the tool shop.act"),
    ],
)
def test_a_mistake_is_named(tmp_path, settings, why):
    with pytest.raises(planward.PlanwardError, match=why):
        load(tmp_path, **settings)
