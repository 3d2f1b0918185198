"""Showing a plan's progress as it runs."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from planward.cli import views
from planward.cli.terminal import command, emit, note, plain, table
from planward.contracts.messages import AT_REST, LiveEvent, StateChange, StateSnapshot
from planward.machine.job import Ended, Job, Pending
from planward.machine.masking import Mask
from planward.machine.projections import step_status
from planward.machine.state import PlanState
from planward.machine.steps.wait import signal_of
from planward.service import Service
from planward.store.reading import Reader

_POLL = 0.03
_WORKER_CHECK_AFTER = 3.0
_SHOWN_AT_ONCE = 8
_TAIL_LENGTH = 200
_HINTS_FOR_A_STEP = 3  # of which there may be thousands of items


def follow(service: Service, plan_id: str, as_json: bool, check: Callable[[], None] | None) -> StateSnapshot:
    """Print each change until the plan is at rest, or needs a person in the plan that it continues.

    `check` raises if the command's own worker has died.
    """
    reader = service.reader(plan_id)
    hints, widths, hinted_at = _Hints(), [0, 0], 0
    warn_at = float("inf") if check else time.monotonic() + _WORKER_CHECK_AFTER
    with closing(_Progress(wanted=not as_json)) as progress, closing(service.listener(plan_id)) as listener:
        while True:
            changes = list(reader.changes())
            for event in listener.heard(0):
                progress.add(event)
            for change in changes:
                if as_json:
                    emit(change)
                elif change.step_id and change.escalation_id in (None, *reader.state.escalations):
                    progress.close()
                    _show_step(reader, change, widths)
            if reader.state.status in AT_REST or waits_for_a_person_in(service, reader.state):
                return reader.snapshot()
            for hint in hints.new_in(reader.state) if reader.position != hinted_at else ():
                progress.close()
                note(plain(hint))
            hinted_at = reader.position
            if check:
                check()
            elif time.monotonic() > warn_at:
                warn_at = float("inf")
                progress.close()
                views.warn_if_no_worker(service)
            progress.show(reader.state)
            time.sleep(_POLL)


def waits_for_a_person_in(service: Service, state: PlanState) -> str | None:
    """The plan that this one continues, if that has given way and is now left with its doubts."""
    old_id = state.plan.continues
    if not (old_id and state.awaits_predecessor and service.known_status(old_id) == "escalated"):
        return None
    with service.reading(old_id) as old:
        return old_id if old.state.successor == state.plan_id and old.state.status == "escalated" else None


class _Hints:
    """What a plan waits for that the person who runs it may have to see to. Each is said once."""

    def __init__(self) -> None:
        self._said: defaultdict[str, set[str]] = defaultdict(set)  # by the step as it is written

    def new_in(self, state: PlanState) -> Iterator[str]:
        if state.awaits_predecessor and self._count("", ""):
            yield f"Waiting for plan {state.plan.continues} to stop, and for its writes to settle."
        for job in _under_way(state):
            if job.waiting_on and (name := signal_of(job)):
                count = self._count(re.sub(r"\[\d+\]", "[…]", job.id), job.id)
                if 0 < count <= _HINTS_FOR_A_STEP:
                    yield f"{job.id} waits for a signal: {command('signal', state.plan_id, name)}"
                elif count == _HINTS_FOR_A_STEP + 1:
                    yield f"More items wait for theirs: {command('status', state.plan_id)}"

    def _count(self, step: str, job_id: str) -> int:
        """Which of the step's jobs this is, from 1, or 0 if it has been counted before."""
        if job_id in (said := self._said[step]):
            return 0
        said.add(job_id)
        return len(said)


def _under_way(state: PlanState) -> Iterator[Job]:
    for step in (state.jobs[name] for name in state.graph.needs):
        if not isinstance(step.phase, Pending | Ended):
            yield step
            yield from (job for job in state.open_below(step) if not isinstance(job.phase, Pending))


class _Progress:
    """The steps under way, at the foot of a terminal. Close it before printing anything; `show` brings it back."""

    def __init__(self, wanted: bool) -> None:
        self._console, self._spinner = Console(stderr=True), Spinner("dots")
        self._wanted = wanted and self._console.is_interactive
        self._live: Live | None = None
        self._reply_tail = ""  # the last characters of a model's streaming reply

    def show(self, state: PlanState) -> None:
        if not self._wanted:
            return
        self._spinner.update(
            text=Text(_in_progress(state) + (f"\n  model: {plain(self._reply_tail)}" if self._reply_tail else ""))
        )
        if not self._live:
            self._live = Live(
                self._spinner,
                console=self._console,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.refresh()

    def add(self, event: LiveEvent) -> None:
        if event.kind == "delta":
            self._reply_tail = (self._reply_tail + event.text)[-_TAIL_LENGTH:]
        else:
            self.close()
            note(plain(f"{event.step_id}: {event.text}"))

    def close(self) -> None:
        self._reply_tail = ""
        if self._live:
            self._live.stop()
            self._live = None


def _show_step(reader: Reader, change: StateChange, widths: list[int]) -> None:
    """The columns' `widths` grow, since the steps inside groups are not known beforehand."""
    state = reader.state
    job = state.jobs[change.step_id or ""]
    beside = [job, *(state.jobs[step.step_id] for step in state.plan.steps[:50])]
    beside += state.led_by(state.jobs[job.within])[:50] if job.within else []
    widths[:] = max(widths[0], *(len(one.id) for one in beside)), max(widths[1], *(len(one.label) for one in beside))
    step, tool = job.id.ljust(widths[0]), job.label.ljust(widths[1])
    table((), [(step, tool, change.status, views.detail(change, Mask.around(state, job, reader.value)))], err=True)


def _in_progress(state: PlanState) -> str:
    # A group says nothing that its steps do not.
    jobs = (
        job
        for job in state.jobs
        if not (isinstance(job.phase, Pending | Ended) or (job.is_group and state.is_leading(job)))
    )
    lines = [
        plain(f"{job.id}  {job.label}  {step_status(job)}")
        + (plain(f" for {job.waiting_on}") if job.waiting_on else "")
        + (f" (attempt {job.attempts})" if job.attempts > 1 else "")
        + (f" ({job.launched - len(job.active):,} of {job.for_each.count:,} have ended)" if job.for_each.count else "")
        for job in islice(jobs, _SHOWN_AT_ONCE)
    ]
    return "\n  ".join(lines) or "waiting for a worker"
