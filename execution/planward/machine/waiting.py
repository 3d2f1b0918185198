"""Calls that have to wait. Waiting uses no attempt and holds no thread."""

from dataclasses import dataclass

from planward.contracts.durations import spell_duration
from planward.machine import events as e
from planward.machine.effects.retry import give_up
from planward.machine.ports import Gate
from planward.machine.state import Job
from planward.machine.tool_spec import ToolSpec
from planward.machine.transaction import NOW, Transaction

_DEFAULT_MAX_WAIT = 3600


@dataclass
class Blocked(Exception):
    """With no `until`, nobody knows for how long, and the job asks ever less often."""

    on: str
    tool: str
    until: float | None = None
    in_line: bool = False  # for one of the tool's slots, or holding one
    endless: bool = False  # it is an operator's to end, so there is no `max_wait`


def wait(tx: Transaction, job: Job, blocked: Blocked) -> None:
    if blocked.endless and blocked.until:
        if job.waiting_on != blocked.on:
            tx.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on))
        tx.timers[job.id] = blocked.until
        return
    spec = tx.state.specs.get(blocked.tool)
    max_wait = spec.max_wait if spec else _DEFAULT_MAX_WAIT
    waited = tx.now - (job.blocked_since or tx.now)
    if waited >= max_wait:
        give_up(tx, job, e.Fault("unavailable", f"Waited {spell_duration(max_wait)} for {blocked.on}."))
        return
    if job.waiting_on != blocked.on:  # asking again is nothing new for the journal
        tx.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on, True, blocked.tool if blocked.in_line else None))
    again = blocked.until or tx.now + min(max(0.1, waited / 4), 5)
    tx.timers[job.id] = min(again, tx.now + max_wait - waited)


def describe(tx: Transaction, gate: Gate, tool: str) -> ToolSpec:
    """The tool's facts as this worker has them, which the journal then has too."""
    spec = gate.spec(tool)
    if spec is None:
        raise Blocked(f"a worker that has {tool}", tool)
    if spec != tx.state.specs.get(tool):
        tx.emit(e.ToolDescribed(tool, spec))
    return spec
