"""Showing a plan's progress as it runs."""

import time
from collections.abc import Callable
from contextlib import closing
from itertools import islice

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from planward.cli import views
from planward.cli.terminal import command, emit, note, plain, table
from planward.contracts.messages import AT_REST, LiveEvent, StateChange, StateSnapshot
from planward.machine.job import Ended, Pending
from planward.machine.masking import Mask
from planward.machine.projections import step_status
from planward.machine.state import PlanState
from planward.service import Service
from planward.store.reading import Reader

_POLL = 0.03
_WORKER_CHECK_AFTER = 3.0
_SHOWN_AT_ONCE = 8
_TAIL_LENGTH = 200


def follow(service: Service, plan_id: str, as_json: bool, check: Callable[[], None] | None) -> StateSnapshot:
    """Print each change until the plan is at rest. `check` raises if the command's own worker has died."""
    reader = service.reader(plan_id)
    announced: set[str] = set()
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
                    _show_step(reader, change)
            if reader.state.status in AT_REST:
                return reader.snapshot()
            for job in (reader.state.jobs[step.step_id] for step in reader.state.plan.steps if step.wait_for):
                if job.waiting_on and job.step.wait_for and job.id not in announced:
                    announced.add(job.id)
                    progress.close()
                    note(plain(f"{job.id} waits for a signal: {command('signal', plan_id, job.step.wait_for)}"))
            if check:
                check()
            elif time.monotonic() > warn_at:
                warn_at = float("inf")
                progress.close()
                views.warn_if_no_worker(service)
            progress.show(reader.state)
            time.sleep(_POLL)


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
            text=Text(_in_progress(state) + (f"\n  {plain(self._reply_tail)}" if self._reply_tail else ""))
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


def _show_step(reader: Reader, change: StateChange) -> None:
    state = reader.state
    job = state.jobs[change.step_id or ""]
    steps = state.plan.steps[:50]
    step = f"{change.step_id:<{max(len(step.step_id) for step in steps)}}"
    tool = f"{job.label:<{max(len(state.jobs[step.step_id].label) for step in steps)}}"
    table((), [(step, tool, change.status, views.detail(change, Mask.around(state, job, reader.value)))], err=True)


def _in_progress(state: PlanState) -> str:
    active = islice((job for job in state.jobs if not isinstance(job.phase, Pending | Ended)), _SHOWN_AT_ONCE)
    lines = [
        plain(f"{job.id}  {job.label}  {step_status(job)}")
        + (plain(f" for {job.waiting_on}") if job.waiting_on else "")
        + (f" (attempt {job.attempts})" if job.attempts > 1 else "")
        for job in active
    ]
    return "\n  ".join(lines) or "waiting for a worker"
