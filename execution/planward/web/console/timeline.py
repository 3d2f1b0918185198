"""A plan's timeline: how each step spent its time, who decided what, and the axis that it is drawn on."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, TypeAlias

from planward.machine import events as e
from planward.machine.job import PLAN, Escalated, Job, Parked, Scheduled
from planward.machine.state import PlanState
from planward.machine.tool_spec import name_of

Kind: TypeAlias = Literal[
    "call", "lookup", "verify", "undo", "queued", "backoff", "person", "limit", "timer", "leading"
]
WORKING = ("call", "lookup", "verify", "undo")

_PAUSES = {
    "retry": "back-off before a retry",
    "lookup": "pause before a lookup",
    "verification": "pause before a verification",
}
_QUEUED = "queued for a worker"
_SHORTEST_CUT = 0.1  # seconds
_IDLE_PER_WORK = 4
_ALIKE = 0.8
_WIDEST_CUT, _ALL_CUTS = 12, 50
_NARROWEST_BAR = 0.5


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of time spent on one thing. Until it is over, `end` is only when it was last looked at."""

    kind: Kind
    what: str
    start: float
    end: float = 0
    due: float = 0  # from then on the wait is for a worker
    outcome: str | None = None
    message: str = ""
    ongoing: bool = False

    @property
    def working(self) -> bool:
        return self.kind in WORKING

    @property
    def went_wrong(self) -> bool:
        return self.outcome not in (None, "success", "unmet", "refuted", "question")

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Moment(NamedTuple):
    """`step_id` is a step's or an item's, or PLAN. With `undo` the event is about taking its write back."""

    at: float
    step_id: str
    event: e.Event
    undo: bool = False


class Timeline:
    """Events and spans by step or item. An undo is filed under its write, and a model's replies under their agent."""

    def __init__(self) -> None:
        self.decisions: list[Moment] = []
        self.moments: defaultdict[str, list[Moment]] = defaultdict(list)
        self.taken: dict[str, str] = {}  # an inherited write and the step that has taken it, each by the other
        self._closed: defaultdict[str, list[Span]] = defaultdict(list)
        self._open: defaultdict[str, dict[str, Span]] = defaultdict(dict)  # by step, then by job

    def record(self, state: PlanState, event: e.Event, at: float) -> None:
        """`state` is as the event has left it."""
        moment = Moment(at, PLAN, event)
        if e.is_about_a_job(event):
            job = state.jobs[event.job]
            moment = Moment(at, job.step_id, event, bool(job.undoes))
            # The end of a request to the model would read as the end of its step.
            if not (isinstance(event, e.Launched) or (job.is_ask and isinstance(event, e.Ended))):
                self.moments[job.step_id].append(moment)
            if isinstance(event, e.Took):
                self.taken |= {event.job: event.source, event.source: event.job}
            if isinstance(event, e.Returned):
                self._close(job.step_id, job.id, at, event.outcome, event.message)
            self._switch_to(job.step_id, job.id, _activity(state, job, at), at)
        elif isinstance(event, e.Held | e.Resumed):
            for job in state.jobs:
                if isinstance(job.phase, Scheduled):
                    self._switch_to(job.step_id, job.id, _activity(state, job, at), at)
        if not state.accepted or isinstance(event, e.Accepted):
            waits = Span("person", "on hold", at) if state.held else Span("queued", _QUEUED, at)
            self._switch_to(PLAN, PLAN, None if state.accepted or state.ending else waits, at)
        if isinstance(event, e.Resolved | e.Held | e.Resumed | e.Signalled) or (
            isinstance(event, e.Stopping) and event.by
        ):
            self.decisions.append(moment)

    def spans(self, step_id: str, now: float) -> list[Span]:
        """In order of their start, with those that go on drawn up to `now`."""
        spans = list(self._closed.get(step_id, ()))
        for span in self._open.get(step_id, {}).values():
            *over, last = _until(span, now)
            spans += [*over, replace(last, ongoing=True)]
        return sorted(spans, key=lambda span: span.start)

    def _switch_to(self, step_id: str, job_id: str, span: Span | None, at: float) -> None:
        present = self._open[step_id].get(job_id)
        if present and span and (present.kind, present.what, present.due) == (span.kind, span.what, span.due):
            return
        self._close(step_id, job_id, at)
        if span:
            self._open[step_id][job_id] = span

    def _close(self, step_id: str, job_id: str, at: float, outcome: str | None = None, message: str = "") -> None:
        span = self._open[step_id].pop(job_id, None)
        if span and span.working:
            self._closed[step_id].append(
                Span(span.kind, span.what, span.start, max(at, span.start), 0, outcome, message)
            )
        elif span and at > span.start:  # a decision passes through states that take no time
            self._closed[step_id] += _until(span, at)


def _until(span: Span, end: float) -> list[Span]:
    if span.start < span.due < end:
        return [Span(span.kind, span.what, span.start, span.due), Span("queued", _QUEUED, span.due, end)]
    return [Span(span.kind, span.what, span.start, max(end, span.start))]


def _activity(state: PlanState, job: Job, at: float) -> Span | None:
    if intent := job.running:
        tool = name_of(intent.tool)
        if intent.purpose == "lookup":
            return Span("lookup", f"lookup with {tool}", at)
        if intent.purpose == "verify":
            return Span("verify", f"verification with {tool}", at)
        if job.undoes:
            return Span("undo", f"undo with {tool}, attempt {intent.attempt}", at)
        return Span("call", "request to the model" if job.is_ask else f"call of {tool}, attempt {intent.attempt}", at)
    if isinstance(job.phase, Escalated):
        escalation = state.escalations.get(job.escalation_id or "")
        return Span("person", f"wait for a person ({escalation.reason.replace('_', ' ')})", at) if escalation else None
    if isinstance(job.phase, Parked):
        return Span("leading" if state.is_leading(job) else "limit", f"wait for {job.waiting_on}", at)
    if not isinstance(job.phase, Scheduled):
        return None
    if state.held:
        return Span("person", "on hold", at)
    if (due := job.phase.due) > at and (job.purpose == "wait" or job.waiting_on == "its next poll"):
        return Span("timer", f"wait for {job.waiting_on}", at, due=due)
    if state.awaits_predecessor:
        return Span("timer", f"wait for {job.waiting_on}", at)
    if due > at:
        return Span("backoff", _PAUSES.get(job.waiting_on or "", "pause that the service asked for"), at, due=due)
    if job.waiting_on and not due:
        return Span("limit", f"wait for {job.waiting_on}", at)
    return Span("queued", _QUEUED, at)


class Stretch(NamedTuple):
    x: float
    width: float
    seconds: float


class Axis:
    """In percent. Time is to scale except in `cuts`: long waits get a fixed width, so that short calls still show."""

    def __init__(self, spans: Iterable[Span]) -> None:
        calls: Counter[float] = Counter()  # how many more run from each time on
        for span in spans:
            calls[span.start] += span.working
            calls[span.end] -= span.working
        self._times = sorted(calls) or [0.0]
        self.start, self.seconds = self._times[0], self._times[-1] - self._times[0]
        lengths = [end - start for start, end in pairwise(self._times)]
        running = list(accumulate(calls[time] for time in self._times))
        cut = _worth_cutting(lengths, [index for index in range(len(lengths)) if not running[index]])
        to_scale = sum(length for index, length in enumerate(lengths) if index not in cut)
        # With no call to make room for, a moment in a queue must not outweigh a wait of days.
        share = min(_WIDEST_CUT * len(cut), _ALL_CUTS) if any(running) else 100 - _WIDEST_CUT * bool(to_scale)
        each = share / len(cut) if cut else 0
        rest = 100 - each * len(cut)
        widths = [each if index in cut else length / to_scale * rest for index, length in enumerate(lengths)]
        self._places = [0.0, *accumulate(widths)]
        self.cuts = [Stretch(round(self._places[index], 2), round(each, 2), lengths[index]) for index in sorted(cut)]

    def bar(self, span: Span) -> Stretch:
        """Where one of the axis's spans lies. None is too narrow to see."""
        start, end = (self._places[bisect_right(self._times, time) - 1] for time in (span.start, span.end))
        width = max(end - start, _NARROWEST_BAR)
        return Stretch(round(min(start, 100 - width), 2), round(width, 2), span.seconds)


def _worth_cutting(lengths: list[float], idle: list[int]) -> set[int]:
    """The longest idle stretches, until none outweighs all the rest and the calls have a fair share."""
    waiting = sum(lengths[index] for index in idle)
    working, cut = sum(lengths) - waiting, set()
    for index in sorted(idle, key=lengths.__getitem__, reverse=True):
        length = lengths[index]
        if length < _SHORTEST_CUT or (2 * length <= waiting + working and waiting <= _IDLE_PER_WORK * working):
            break
        cut.add(index)
        waiting -= length
    # A poll's pauses are alike, and one that was left to scale would look longer than the others.
    alike = max(_SHORTEST_CUT, _ALIKE * min((lengths[index] for index in cut), default=float("inf")))
    return cut | {index for index in idle if lengths[index] >= alike}
