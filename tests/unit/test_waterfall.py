"""How the console tells waiting from working, and the axis that it draws them on."""

import pytest

from planward.contracts.soundness import parse_plan
from planward.machine import apply
from planward.machine.job import PLAN
from planward.web.console.timeline import Axis, Span, Timeline
from support.rig import SETTLE, Rig, gate_with, step, undo_with


class Watched(Rig):
    """It folds each decision again, one event at a time, as a reader of the journal does."""

    def __init__(self, **tools):
        super().__init__(gate_with({f"t.{name}": policy for name, policy in tools.items()}))
        self.timeline, self._state = Timeline(), None

    def committed(self, tx):
        plan = tx.state.plan_id
        for event in tx.events:
            self._state = self._state or apply.begin(plan, parse_plan(self.values[plan][event.plan]), event, self.now)
            apply.apply(self._state, event, self.now)
            self.timeline.record(self._state, event, self.now)

    def answer(self, outcome, after=1, **fields):
        call = self.next_call()
        self.now += after
        self.report(call, outcome, **fields)

    def spent(self, step_id):
        """Without the rig's own millisecond of lateness."""
        spans = self.timeline.spans(step_id, self.now)
        return [(span.kind, round(span.seconds)) for span in spans if span.working or span.seconds > 0.01]


def test_a_lost_reply_is_a_call_a_pause_and_a_lookup_and_a_late_worker_is_a_queue():
    rig = Watched()
    rig.submit(step("a", "t.findable"), accept=False)
    rig.now += 4
    rig.wake(PLAN)
    rig.now += 2
    rig.answer("timeout", after=3)
    rig.now += SETTLE + 5
    rig.answer("success")
    assert rig.spent(PLAN) == [("queued", 4)]
    assert rig.spent("a") == [("queued", 2), ("call", 3), ("backoff", SETTLE), ("queued", 5), ("lookup", 1)]
    assert [span.outcome for span in rig.timeline.spans("a", rig.now) if span.went_wrong] == ["timeout"]


def test_an_approval_and_a_hold_are_waits_for_a_person_and_the_last_goes_on():
    rig = Watched()
    rig.submit(step("a", requires_approval=True))
    rig.wake("a")
    rig.now += 600
    rig.resolve("approve", note="Fine")
    rig.now += 2
    rig.steer("hold")
    rig.now += 50
    rig.steer("resume")
    rig.now += 7
    assert rig.spent("a") == [("person", 600), ("queued", 2), ("person", 50), ("queued", 7)]
    assert [span.ongoing for span in rig.timeline.spans("a", rig.now)] == [False, False, False, True]
    assert [type(one.event).__name__ for one in rig.timeline.decisions] == ["Resolved", "Held", "Resumed"]


def test_a_verification_and_an_undo_belong_to_their_write():
    rig = Watched(verified=undo_with())
    rig.submit(step("a", "t.verified"))
    rig.answer("success")
    rig.answer("success", after=2)
    rig.now += 100
    rig.steer("roll_back")
    rig.answer("success", after=3)
    assert rig.spent("a") == [("call", 1), ("verify", 2), ("undo", 3)]
    assert list(rig.timeline.moments) == ["a"]


def test_a_slot_is_a_limit_and_a_sleep_is_neither_that_nor_a_back_off():
    rig = Watched(read={"concurrency": 1})
    rig.submit(step("a", "t.read", for_each=[1, 2]), {"id": "nap", "sleep": "60s"})
    rig.wake("a")
    first = rig.wake("a[0]")
    assert rig.wake("a[1]") is None
    rig.now += 5
    rig.report(first, "success")
    rig.answer("success")
    assert rig.next_call() is None
    assert rig.spent("a[1]") == [("limit", 5), ("call", 1)]
    assert (rig.spent("a"), rig.spent("nap")) == ([("leading", 6)], [("timer", 60)])


def in_turn(*lengths):
    spans, at = [], 1.8e9
    for kind, seconds in lengths:
        spans.append(Span(kind, "", at, at := at + seconds))
    return spans


def test_like_times_are_drawn_to_scale():
    spans = in_turn(("queued", 1), ("call", 2), ("backoff", 1), ("call", 4))
    axis = Axis(spans)
    assert not axis.cuts
    assert [axis.bar(span)[:2] for span in spans] == [(0, 12.5), (12.5, 25), (37.5, 12.5), (50, 50)]


def test_calls_stay_readable_and_to_scale_beside_waits_a_million_times_longer():
    spans = in_turn(("call", 0.01), ("person", 3e5), ("call", 0.02), ("timer", 3e5), ("backoff", 5), ("call", 0.01))
    axis = Axis(spans)
    bars = [axis.bar(span) for span in spans]
    assert [round(cut.seconds) for cut in axis.cuts] == [3e5, 3e5, 5]
    assert min(bar.width for bar in bars) > 10 and bars[2].width == pytest.approx(2 * bars[0].width, rel=0.01)
    assert sum(bar.width for bar in bars) == pytest.approx(100, abs=0.1)


def test_time_is_never_cut_while_any_call_runs():
    assert not Axis([Span("person", "", 0, 1000), Span("call", "", 0, 1000), Span("call", "", 1000, 1000.01)]).cuts


def test_with_no_call_the_long_wait_takes_most_of_the_width():
    queued, waiting = spans = in_turn(("queued", 0.01), ("person", 3600))
    assert Axis(spans).bar(waiting).width > 5 * Axis(spans).bar(queued).width


def test_a_polls_pauses_are_all_drawn_alike():
    calls = [Span("call", "", second, second + 0.02) for second in range(30)]
    assert len(Axis(calls).cuts) == 29


def test_many_long_waits_leave_half_the_width_to_the_calls():
    spans = in_turn(*[("call", 0.01), ("timer", 3600)] * 40)
    axis = Axis(spans)
    assert sum(axis.bar(span).width for span in spans if span.working) == pytest.approx(50, abs=0.5)


@pytest.mark.parametrize("lengths", [[("call", 0)], [("person", 9)], [("call", 30), ("call", 0)]])
def test_every_bar_can_be_seen_and_lies_on_the_axis(lengths):
    axis = Axis(spans := in_turn(*lengths))
    assert all(bar.width >= 0.5 and 0 <= bar.x <= 100 - bar.width for bar in map(axis.bar, spans))
