"""Calls that outlive their timeouts."""

import threading
from math import inf

import pytest

from planward.machine.events import Intent
from planward.machine.ports import Call
from planward.worker import runner
from support.processes import until
from support.rig import gate_with


@pytest.fixture
def finish():
    yield (event := threading.Event())
    event.set()


def slow(finish, timeout):
    """A runner whose tool returns only when `finish` is set."""
    return runner.Runner(gate_with({"t.read": {"timeout": timeout}}, serve=lambda *_: {"ok": finish.wait()}))


def make_all(caller, timeouts, plan="p"):
    """The outcome of each call, with the thread that went on after it."""
    intent, results = Intent("token", "t.read@1", "digest", 1, "call", "read"), []

    def work():
        for timeout in timeouts:
            call = Call(plan, "a", "a", intent, {"ref": "a"}, timeout, 10, intent.tool, {})
            outcome, _ = yield from caller.call(call, inf)
            results.append((outcome, threading.current_thread()))

    caller.run(work())
    return results


def make(caller, plan="p", timeout=0.001):
    return make_all(caller, [timeout], plan)[0][0]


def test_calls_follow_each_other_on_one_thread_until_one_outlives_its_own_timeout(finish):
    hangs = iter([False, False, True, False])
    caller = runner.Runner(gate_with({"t.read": {}}, serve=lambda *_: {"ok": next(hangs) and finish.wait()}))
    outcomes, (first, second, third, fourth) = zip(*make_all(caller, [600, 600, 0.2, 600]), strict=True)
    assert [outcome.kind for outcome in outcomes] == ["success", "success", "timeout", "success"]
    assert first is second and third is threading.current_thread() and fourth not in (first, third)


def test_a_task_that_is_interrupted_ends_its_work_and_no_further_call_is_made(finish, monkeypatch):
    def interrupt(self):
        until(lambda: calls)
        raise KeyboardInterrupt

    calls = []
    caller = runner.Runner(gate_with({"t.read": {}}, serve=lambda *_: calls.append(1) or {"ok": finish.wait()}))
    monkeypatch.setattr(runner.Watchdog, "_seconds_left", interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_all(caller, [600, 600])
    finish.set()
    until(lambda: caller._idle)
    assert calls == [1]


def test_an_error_between_calls_is_raised_in_the_task(finish):
    finish.set()
    with pytest.raises(ZeroDivisionError):
        make_all(slow(finish, timeout="1m"), (60 / n for n in (1, 0)))


def test_a_call_is_hung_only_once_its_tools_own_timeout_has_passed(finish):
    caller = slow(finish, timeout="2s")
    assert make(caller).lingers and caller.hung(longer_than=0) == []
    assert until(lambda: caller.hung(longer_than=0)) == ["t.read@1"]
    finish.set()
    until(lambda: not caller.hung(longer_than=0))


def test_short_timeouts_leave_only_so_many_threads_behind(finish, monkeypatch):
    most = runner.MOST_ABANDONED_BY_A_PLAN
    monkeypatch.setattr(runner, "MOST_ABANDONED", most + 2)
    caller = slow(finish, timeout="10m")
    assert [make(caller).kind for _ in range(most + 5)] == ["timeout"] * most + ["unsent"] * 5
    assert [make(caller, plan).kind for plan in "qrs"] == ["timeout", "timeout", "unsent"]

    threading.Timer(0.2, finish.set).start()
    assert make(caller, timeout=600).kind == "success"
    until(lambda: make(caller, timeout=5).kind == "success")
