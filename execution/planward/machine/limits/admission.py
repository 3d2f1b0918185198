"""The limits that a call must pass just before its intent, and how its job waits for them."""

from collections.abc import Iterable, Sequence

from planward.contracts.durations import spell_duration
from planward.machine import events as e
from planward.machine.job import Job, Scheduled
from planward.machine.limits import breaker, budgets, switches
from planward.machine.limits.concurrency import Semaphore
from planward.machine.limits.rate_limit import RateLimit
from planward.machine.limits.wait_queue import HAND_OUT, PASS_ON, WaitQueue
from planward.machine.ports import Blocked, Cost, Refusal
from planward.machine.tool_spec import name_of
from planward.machine.transaction import NOW, WHEN_SWITCHED_ON, Transaction

_POLL_IN_A_QUEUE = 30  # seconds, at the least. It is only a safety net: a waiter is woken when there is room for it.
_LARGE = 50  # events and waiters, in a decision that is too slow to compare a value that every call changes
_DEFAULT_MAX_WAIT = 3600  # for a tool that no worker has described


def pass_all(tx: Transaction, job: Job, intent: e.Intent, costs: Iterable[Cost] | None) -> None:
    """Take what the call needs, or raise Blocked or a Refusal with nothing taken."""
    tool, now = intent.tool, tx.now
    if switch := switches.stopping(tx, tool):
        raise Blocked(f"the stop switch on {switch}", tool, WHEN_SWITCHED_ON, endless=True)
    if (until := breaker.closed_at(tx, tool)) > now:
        raise Blocked(f"the circuit breaker of {name_of(tool)}", tool, until)
    if tx.state.specs[tool].has_limits or job.queued_for:
        _pass_queues(tx, job, intent, costs)
    elif costs is not None:
        budgets.reserve(tx, job, costs)
    breaker.pass_through(tx, tool, intent.token)


def _pass_queues(tx: Transaction, job: Job, intent: e.Intent, costs: Iterable[Cost] | None) -> None:
    queues = own_slots, own_rate, slots, rate = _queues(tx, tool := intent.tool)
    if tool in job.queued_for:
        _prefetch(tx, queues, [job])
        for queue in queues:
            if not queue.limit:  # the operator may have lifted it while the job waited
                queue.withdraw([job])
    # The tenant's limits come first, and a job that waits for one has nothing of everybody's. So none can deadlock.
    if blocked := _blocked_by(tx, job, tool, own_slots, own_rate):
        for queue in (slots, rate) if tool in job.queued_for else ():
            if queue.withdraw([job]):
                queue.pass_on(job)
        raise blocked
    if blocked := _blocked_by(tx, job, tool, slots, rate):
        assert blocked.until
        own_slots.keep_for(job, blocked.until)
        own_rate.keep_for(job, blocked.until)
        raise blocked
    try:
        if costs is not None:
            budgets.reserve(tx, job, costs)
    except Refusal:
        for queue in queues:
            queue.pass_on(job)
        raise
    own_slots.take(job, intent.token)
    own_rate.count(job)
    slots.take(job, intent.token)
    rate.count(job)


def _blocked_by(tx: Transaction, job: Job, tool: str, slots: Semaphore, rate: RateLimit) -> Blocked | None:
    """With None, a slot is kept for the job and the rate allows its call."""
    now, whose = tx.now, name_of(tool) + (" for its tenant" if slots.per_tenant else "")
    poll_at = now + max(_POLL_IN_A_QUEUE, now - (job.blocked_since or now))
    if not slots.keep_for(job):
        return Blocked(f"a free slot of {whose}", tool, poll_at, queued=True)
    if (reserved := rate.reserve(job)) is None or reserved > now:
        slots.keep_for(job, until := reserved or poll_at)
        is_reserved = reserved is not None and not rate.per_tenant  # it would let the job pass everybody's queue
        return Blocked(f"its turn under the rate limit of {whose}", tool, until, queued=True, reserved=is_reserved)
    return None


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
        _leave(tx, [job])
        raise Refusal("unavailable", f"Waited {spell_duration(max_wait)} for {blocked.on}.")
    if is_news:
        queue = blocked.tool if blocked.queued else None
        tx.emit(e.Scheduled(job.id, job.purpose, NOW, blocked.on, True, queue, blocked.reserved))
    again = blocked.until or tx.now + min(max(0.1, waited / 4), 5)
    tx.timers[job.id] = min(again, tx.now + max_wait - waited)


def pass_on(tx: Transaction, job: Job, but_for: str | None = None) -> None:
    """The job was woken and makes no call, so others get the slots and reservations that are kept for it."""
    for tool in sorted(job.queued_for - {but_for}) if job.queued_for else ():
        for queue in _queues(tx, tool):
            queue.pass_on(job)


def update(tx: Transaction) -> None:
    """Take the jobs that this decision has ended or put on hold out of the wait queues."""
    events, state = tx.events[tx.concluded :], tx.state
    if state.held and any(isinstance(event, e.Held) for event in events):
        _leave(tx, state.jobs)
    elif ended := [job for event in events if type(event) is e.Ended and (job := state.jobs[event.job]).queued_for]:
        _leave(tx, ended)


def run_errand(tx: Transaction, errand: str) -> None:
    """Do what an earlier decision has left to a wake-up that names no job."""
    state, tool = tx.state, errand.split(":", 2)[-1]
    for queue in _queues(tx, tool) if tool in state.specs else ():
        if errand == queue.errand(HAND_OUT):
            queue.hand_out()
        elif errand == queue.errand(PASS_ON):
            queue.pass_on(*(job for job in state.jobs if tool in job.queued_for and (job.ending or state.held)))


def _leave(tx: Transaction, jobs: Iterable[Job]) -> None:
    waiters: dict[str, list[Job]] = {}
    for job in jobs:
        for tool in sorted(job.queued_for):
            waiters.setdefault(tool, []).append(job)
    is_large = len(tx.events) + sum(map(len, waiters.values())) > _LARGE
    for tool, leaving in waiters.items():
        _prefetch(tx, queues := _queues(tx, tool), leaving)
        for queue in queues:
            may_have_room = queue.withdraw(leaving) and queue.limit
            if may_have_room and is_large:
                queue.defer(PASS_ON)
            elif may_have_room:
                queue.pass_on(*leaving)


def _queues(tx: Transaction, tool: str) -> tuple[Semaphore, RateLimit, Semaphore, RateLimit]:
    of_the_tenant = Semaphore(tx, tool, per_tenant=True), RateLimit(tx, tool, per_tenant=True)
    return *of_the_tenant, Semaphore(tx, tool), RateLimit(tx, tool)


def _prefetch(tx: Transaction, queues: Sequence[WaitQueue], jobs: Sequence[Job]) -> None:
    tx.world.prefetch([queue.waiter_of(job) for queue in queues for job in jobs])
