"""The limits that a call must pass just before its intent, and how its job waits for them."""

from collections.abc import Iterable

from planward.contracts.durations import spell_duration
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.job import Job, Scheduled
from planward.machine.limits import breaker, budgets, rate_limit
from planward.machine.limits.concurrency import Semaphore
from planward.machine.ports import Blocked, Cost, Refusal
from planward.machine.tool_spec import matches, name_of
from planward.machine.transaction import NOW, WHEN_SWITCHED_ON, Transaction

SWITCHES = "switches"  # a shared value: the patterns of the tools that are stopped, with who stopped each and why

_POLL_FOR_A_SLOT = 30  # seconds, at the least. It is only a safety net: a waiter is woken when its slot is free.
_DEFAULT_MAX_WAIT = 3600  # for a tool that no worker has described


def fenced(switches: dict[str, Json]) -> Json:
    """The switches as an upgraded store keeps them. A release-1 worker fails on this before each call."""
    return [e.FORMAT, switches]


def switches_in(stored: Json) -> dict[str, Json]:
    return dict(stored[1] if isinstance(stored, list) else stored or {})


def pass_all(tx: Transaction, job: Job, intent: e.Intent, costs: Iterable[Cost] | None) -> None:
    """Take what the call needs, or raise Blocked or a Refusal with nothing taken."""
    tool, now = intent.tool, tx.now
    for pattern in switches_in(tx.shared(SWITCHES)):
        if matches(tool, pattern):
            raise Blocked(f"the stop switch on {pattern}", tool, WHEN_SWITCHED_ON, endless=True)
    if (until := breaker.closed_at(tx, tool)) > now:
        raise Blocked(f"the circuit breaker of {name_of(tool)}", tool, until)
    slots = Semaphore(tx, tool)
    if not slots.keep_for(job):
        waited = now - (job.blocked_since or now)
        raise Blocked(f"a free slot of {name_of(tool)}", tool, now + max(_POLL_FOR_A_SLOT, waited), queued=True)
    has_reservation = isinstance(job.phase, Scheduled) and job.phase.has_reservation
    if (until := rate_limit.reserve(tx, tool, has_reservation)) > now:
        slots.keep_for(job, until)
        raise Blocked(f"its turn under the rate limit of {name_of(tool)}", tool, until, queued=True, reserved=True)
    try:
        if costs is not None:
            budgets.reserve(tx, job, costs)
    except Refusal:
        slots.pass_on(job)
        raise
    slots.take(job, intent.token)
    rate_limit.count(tx, tool)
    breaker.pass_through(tx, tool, intent.token)


def wait(tx: Transaction, job: Job, blocked: Blocked) -> None:
    """Set the job's timer for its next try, or raise a Refusal once it has waited for `max_wait`."""
    assert isinstance(job.phase, Scheduled)
    is_news = (job.phase.waiting_on, job.phase.has_reservation) != (blocked.on, blocked.reserved)  # a poll is none
    if blocked.endless and blocked.until:
        if is_news:
            tx.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on))
        tx.timers[job.id] = blocked.until
        return
    spec = tx.state.specs.get(blocked.tool)
    max_wait, waited = spec.max_wait if spec else _DEFAULT_MAX_WAIT, tx.now - (job.blocked_since or tx.now)
    if waited >= max_wait:
        raise Refusal("unavailable", f"Waited {spell_duration(max_wait)} for {blocked.on}.")
    if is_news:
        queue = blocked.tool if blocked.queued else None
        tx.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on, True, queue, blocked.reserved))
    again = blocked.until or tx.now + min(max(0.1, waited / 4), 5)
    tx.timers[job.id] = min(again, tx.now + max_wait - waited)
