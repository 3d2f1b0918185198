"""Calls that have to wait. Waiting uses no attempt and holds no thread."""

from dataclasses import dataclass

from planward.contracts.durations import spell_duration
from planward.machine import events as e
from planward.machine.draft import NOW, Draft
from planward.machine.facts import Facts
from planward.machine.failures import give_up
from planward.machine.ports import Gate
from planward.machine.state import Job

_DEFAULT_MAX_WAIT = 3600


@dataclass
class Blocked(Exception):
    """With no `until`, nobody knows for how long, and the job asks ever less often."""

    on: str
    tool: str
    until: float | None = None
    in_line: bool = False  # for one of the tool's slots, or holding one
    endless: bool = False  # it is an operator's to end, so there is no `max_wait`


def wait(draft: Draft, job: Job, blocked: Blocked) -> None:
    if blocked.endless and blocked.until:
        if job.waiting_on != blocked.on:
            draft.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on))
        draft.timers[job.id] = blocked.until
        return
    facts = draft.state.facts.get(blocked.tool)
    max_wait = facts.max_wait if facts else _DEFAULT_MAX_WAIT
    waited = draft.now - (job.blocked_since or draft.now)
    if waited >= max_wait:
        give_up(draft, job, e.Fault("unavailable", f"Waited {spell_duration(max_wait)} for {blocked.on}."))
        return
    if job.waiting_on != blocked.on:  # asking again is nothing new for the journal
        draft.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on, True, blocked.tool if blocked.in_line else None))
    again = blocked.until or draft.now + min(max(0.1, waited / 4), 5)
    draft.timers[job.id] = min(again, draft.now + max_wait - waited)


def describe(draft: Draft, gate: Gate, tool: str) -> Facts:
    """The tool's facts as this worker has them, which the journal then has too."""
    facts = gate.facts(tool)
    if facts is None:
        raise Blocked(f"a worker that has {tool}", tool)
    if facts != draft.state.facts.get(tool):
        draft.emit(e.Described(tool, facts))
    return facts
