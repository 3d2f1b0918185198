"""What a call must get past just before its intent, all of it shared by every worker."""

from collections.abc import Iterable

from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine.limits import breaker, budgets, rate_limit
from planward.machine.limits.concurrency import Semaphore
from planward.machine.ports import Cost, Refusal
from planward.machine.state import Job
from planward.machine.tool_spec import matches, name_of
from planward.machine.transaction import WHEN_SWITCHED_ON, Transaction
from planward.machine.waiting import Blocked

SWITCHES = "switches"  # a shared value: the patterns of the tools that are stopped, with who stopped each and why

_IN_CASE = 30  # a job in line is woken when its slot is free, and looks for itself only this rarely, or less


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
        raise Blocked(f"a free slot of {name_of(tool)}", tool, now + max(_IN_CASE, waited), in_line=True)
    its_turn = f"its turn under the rate limit of {name_of(tool)}"
    if (until := rate_limit.turn_at(tx, tool, has_waited=job.waiting_on == its_turn)) > now:
        slots.keep_for(job, until)
        raise Blocked(its_turn, tool, until, in_line=True)
    try:
        if costs is not None:
            budgets.reserve(tx, job, costs)
    except Refusal:
        slots.pass_on(job)
        raise
    slots.take(job, intent.token)
    rate_limit.count(tx, tool)
    breaker.pass_through(tx, tool, intent.token)
