"""`compute`, `poll`, a verification that polls, and sleeping until a time."""

import pytest

import planward
from planward.machine.ports import Refusal
from planward.machine.steps import compute
from support.rig import Rig, gate_with, step

POLL = {
    "until": "${output.state} == ${inputs.wanted}",
    "fail_when": "${output.error} != null",
    "every": 5,
    "within": 12,
}


class Reading(Rig):
    """Its tools give these replies, and then the last again. An exception among them is raised."""

    def __init__(self, *replies, tools=None):
        self.replies, self.times = list(replies), []
        super().__init__(gate_with(tools, self._serve))

    def _serve(self, tool, args, ctx):
        self.times.append(round(self.now - 1000))
        reply = self.replies.pop(0) if self.replies[1:] else self.replies[0]
        if isinstance(reply, Exception):
            raise reply
        return reply


def polling(*replies, **fields):
    rig = Reading(*replies)
    rig.submit(step("a", "t.read", poll=POLL, **fields), inputs={"wanted": "done"})
    rig.run()
    return rig


def test_compute_gives_its_values_for_each_item():
    rig = Rig()
    each = {"step_id": "a", "for_each": ["19.90", 0.1], "compute": {"cents": "round(${item} * 100)", "one": 1}}
    rig.submit(each, step("b", args={"ref": "b", "n": "${steps.a.output[0].cents}"}))
    assert rig.next_call().args["n"] == 1990 and rig.status().steps["a"].output[1] == {"cents": 10, "one": 1}


@pytest.mark.parametrize(
    ("text", "why"), [("1 / 0", "cannot be evaluated"), ("${inputs.long} + ${inputs.long}", "output_size")]
)
def test_a_value_that_cannot_be_had_fails_the_step(text, why):
    rig = Rig(gate_with(limits={"output_size": "1kB"}))
    rig.submit({"compute": {"x": text}}, inputs={"long": "x" * 600})
    assert rig.ran_out().error.kind == "invalid_args" and why in rig.status().error.message


def test_a_plans_expressions_share_a_limit(monkeypatch):
    monkeypatch.setattr(compute, "_SLOW", 0)
    rig = Rig(gate_with(limits={"expression_time": "1ms"}))
    rig.submit(
        {"for_each": list(range(500)), "compute": {"x": "size(${inputs.all}.map(n, n))"}}, inputs={"all": [1] * 2000}
    )
    assert "limits.expression_time" in rig.ran_out().error.message


def test_a_poll_goes_on_through_what_is_not_there_yet():
    rig = polling(planward.NotFound("no job"), {}, {"state": "done"}, retry=0)
    assert (rig.status().steps["a"].output, rig.times) == ({"state": "done"}, [0, 5, 10])


def test_each_reading_gives_a_poll_its_attempts_afresh():
    busy = planward.Unavailable("busy")
    assert polling(busy, {}, busy, {"state": "done"}, retry=1).status().status == "success"


def test_a_poll_fails_at_once_on_its_condition():
    rig = polling({"state": "done", "error": "declined"})
    assert (rig.status().error.kind, rig.times) == ("rejected", [0])


def test_a_poll_that_runs_out_escalates_and_a_retry_gives_it_as_long_again():
    rig = polling({"state": "pending"})
    assert (rig.reasons(), rig.times) == (["exhausted"], [0, 5, 10, 12])
    rig.resolve("retry")
    rig.run()
    assert rig.times[4:] == [12, 17, 22, 24]


def test_a_write_is_never_polled():
    rig = Reading({"state": "pending"})
    rig.submit(step("a", poll=POLL), inputs={"wanted": "done"}, plan="q")
    assert "effect: read" in rig.status("q").error.message
    rig.submit(step("a", "t.read", poll=POLL), inputs={"wanted": "done"})
    rig.gate = gate_with({"t.read": {"effect": "write"}})
    assert rig.ran_out().error.kind == "invalid_args"


def test_a_verification_has_an_interval_and_can_fail_at_once():
    verify = {
        "tool": "t.find",
        "args": {"ref": "a"},
        "expect": "${found.ok}",
        "fail_when": "${found.failed}",
        "every": 3,
    }
    rig = Reading({}, {"ok": False}, {"ok": False, "failed": True}, tools={"t.write": {"verify": verify}})
    rig.submit(step("a"))
    assert (rig.run().status, rig.reasons(), rig.times) == ("escalated", ["unverified"], [0, 0, 3])


@pytest.mark.parametrize("is_a_reference", [False, True])
@pytest.mark.parametrize(
    ("until", "ends"), [("1970-01-01T02:00:00+01:00", 3600), ("1970-01-01T00:00:01Z", 1000), ("1m", 1060)]
)
def test_a_sleep_ends_at_a_time_or_after_a_duration(until, ends, is_a_reference):
    rig = Rig()
    rig.submit({"sleep": "${inputs.until}" if is_a_reference else until}, step("a"), inputs={"until": until})
    assert rig.next_call() and round(rig.now) == ends


def test_a_time_with_no_zone_is_not_guessed():
    rig = Rig()
    rig.submit({"step_id": "a", "compute": {"at": "'2031-03-31T17:00:00'"}}, {"sleep": "${steps.a.output.at}"})
    assert "needs its zone" in rig.ran_out().error.message


@pytest.mark.parametrize("condition", ["7 / 2 == 3", "'10' + '5' == '105'"])
def test_a_condition_allows_what_a_compute_refuses(condition):
    gate = gate_with()
    assert gate.holds(condition, {}) is True
    with pytest.raises(Refusal, match="cannot be evaluated"):
        gate.evaluate(condition, {}, lambda seconds: None)
