"""Showing a plan's progress as it runs."""

import time
from collections.abc import Callable
from contextlib import nullcontext

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from planward.cli import describing
from planward.cli.terminal import emit, note, plain, table
from planward.contracts.messages import AT_REST, StateChange, StateSnapshot
from planward.machine.reports import step_status
from planward.machine.state import PlanState
from planward.store import fleet
from planward.store.connection import Connection
from planward.store.reading import Reader

_POLL = 0.03
_WORKER_CHECK_AFTER = 3.0
_SHOWN_AT_ONCE = 8


def follow(connection: Connection, plan_id: str, as_json: bool, check: Callable[[], None] | None) -> StateSnapshot:
    """Print each change until the plan is at rest. `check` raises if the command's own worker has died."""
    reader = Reader(connection, plan_id)
    console, spinner = Console(stderr=True), Spinner("dots")
    warn_at = float("inf") if check else time.monotonic() + _WORKER_CHECK_AFTER
    live = None
    if console.is_terminal and not as_json:
        live = Live(spinner, console=console, transient=True, auto_refresh=False, redirect_stdout=False)
    with live or nullcontext():
        while True:
            for change in reader.changes():
                if as_json:
                    emit(change)
                elif change.step_id:
                    _show_step(reader.state, change)
            if reader.state.status in AT_REST:
                return reader.snapshot()
            if live:
                spinner.update(text=Text(_in_progress(reader.state), no_wrap=True))
                live.refresh()
            if check:
                check()
            elif time.monotonic() > warn_at:
                warn_at = float("inf")
                warn_if_no_worker(connection)
            time.sleep(_POLL)


def warn_if_no_worker(connection: Connection) -> None:
    if not fleet.count_workers(connection):
        note("No worker is listening. Plans wait until one starts: planward worker", "yellow")


def _show_step(state: PlanState, change: StateChange) -> None:
    job = state.jobs[change.step_id or ""]
    steps = state.plan.steps[:50]
    step = f"{change.step_id:<{max(len(step.step_id) for step in steps)}}"
    tool = f"{job.label:<{max(len(state.jobs[step.step_id].label) for step in steps)}}"
    table((), [(step, tool, change.status, describing.detail(change))], err=True)


def _in_progress(state: PlanState) -> str:
    active = [job for job in state.jobs if job.phase not in ("pending", "ended")][:_SHOWN_AT_ONCE]
    lines = [
        plain(f"{job.id}  {job.label}  {step_status(job)}")
        + (plain(f" for {job.waiting_on}") if job.waiting_on else "")
        + (f" (attempt {job.attempts})" if job.attempts > 1 else "")
        for job in active
    ]
    return "\n  ".join(lines) or "waiting for a worker"
