"""What a call's outcome means for its job."""

from planward.contracts.durations import spell_duration
from planward.machine import events as e
from planward.machine import findings
from planward.machine.cases import ask, escalate, withdraw
from planward.machine.effects import idempotency
from planward.machine.effects.retry import REPEATABLE, TRANSIENT, escalate_doubt, give_up, pause, retry_or_give_up
from planward.machine.limits import breaker
from planward.machine.limits.concurrency import Semaphore
from planward.machine.plan import rollback, scheduler
from planward.machine.ports import Outcome
from planward.machine.state import Job
from planward.machine.transaction import Transaction

_WENT_THROUGH = ("success", "invalid_output")
MAX_UNSENT = 10
_LOST = Outcome("error", message="The worker fell silent during the call.", lingers=True, lost=True)


def report(tx: Transaction, job_id: str, intent: e.Intent, outcome: Outcome) -> None:
    """Record the outcome of the call `intent`, whether or not its job still waits for it."""
    job = tx.state.jobs[job_id]
    if not outcome.lingers:
        Semaphore(tx, intent.tool).release(intent.token)
    if outcome.redacted and not tx.state.redacted:
        tx.emit(e.Redacted(job.id))
    if job.running == intent:
        _on_time(tx, job, intent, outcome)
    elif intent.effect != "read":
        if intent in job.unanswered and not outcome.lingers:
            _late(tx, job, intent, outcome)
            # A plan that has inherited the doubt learns from the lease until when the call may have had an effect.
            tx.leases[intent.token] = tx.now if outcome.kind in (*e.UNKNOWN, *_WENT_THROUGH) else None
        return
    if not outcome.lingers:
        tx.leases[intent.token] = None


def expire(tx: Transaction, job: Job) -> None:
    """The lease of the job's call has run out."""
    assert job.running
    Semaphore(tx, job.running.tool).release(job.running.token)
    _on_time(tx, job, job.running, _LOST)


def quiet_at(tx: Transaction, job: Job) -> float:
    """When the last of the job's writes stopped running. It is in the future while one still does."""
    return max([job.quiet_since, *(tx.world.lease_until(intent.token) for intent in job.unanswered)])


def succeed(tx: Transaction, job: Job, output: str | None, verified: str | None = None) -> None:
    # What a person or a lookup has seen is another job's effect, if this one has made none.
    if (not job.attempts or job.standing == "none") and (record := idempotency.made_by_another(tx, job)):
        tx.emit(e.Cleared(job.id, "record"))
        scheduler.finish(tx, job, idempotency.rely_on(tx, job, record))
        return
    if job.uncertain or job.undoes or (job.tool and tx.spec(job).effect != "read"):
        tx.emit(e.Confirmed(job.id, output))
    scheduler.finish(tx, job, e.Ended(job.id, "success", None if job.output == output else output, verified=verified))


def _on_time(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    tx.emit(e.Returned(job.id, intent, outcome.kind, outcome.latency_ms, outcome.message, outcome.lingers))
    breaker.observe(tx, intent.tool, intent.token, outcome)
    if intent.purpose == "lookup":
        _looked_up(tx, job, intent, outcome)
    elif intent.purpose == "verify":
        _read_back(tx, job, intent, outcome)
    else:
        _called(tx, job, intent, outcome)


def _called(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    writes = intent.effect != "read"
    if job.standing == "reported" and job.sent and outcome.kind != "success":  # an earlier attempt got through
        _take_reply(tx, job, job.sent, Outcome("success", tx.value(job.output)))
    elif outcome.kind == "success" or (outcome.kind == "invalid_output" and writes):
        _take_reply(tx, job, intent, outcome)
    elif outcome.kind == "not_found" and job.undoes and job.was_doubted:
        succeed(tx, job, None)  # the attempt whose reply was lost has removed it
    elif outcome.kind in ("needs_approval", "needs_answer") and not job.uncertain:
        ask(tx, job, "approval" if outcome.kind == "needs_approval" else "question", outcome.message)
    elif outcome.kind == "unsent":
        if job.misses < MAX_UNSENT:
            tx.emit(e.Scheduled(job.id, "call", tx.now + outcome.retry_after))
        else:
            give_up(tx, job, e.Fault("unavailable", outcome.message))
    else:
        if outcome.kind in e.UNKNOWN and writes:
            tx.emit(e.Doubted(job.id))
        retry_or_give_up(tx, job, e.Fault(outcome.kind, outcome.message), outcome.retry_after)


def _take_reply(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    """The call `intent` went through, by its own word or its lookup's."""
    output = tx.keep(outcome.output)
    if outcome.kind != "success":
        error = e.Fault("invalid_output", outcome.message)
        tx.emit(e.Replied(job.id, output, intent, error))
        escalate(tx, job, "invalid_output", error)
        return
    if intent.effect != "read":
        tx.emit(e.Replied(job.id, output, None if intent == job.sent else intent))
    if job.uncertain and tx.spec(job).verify:
        tx.emit(e.Scheduled(job.id, "verify"))
    else:
        succeed(tx, job, output)


def _looked_up(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    assert job.sent
    error = job.cause_of_doubt
    backoff = tx.state.specs[intent.tool].backoff
    if outcome.kind in ("success", "misfit"):
        _take_reply(tx, job, job.sent, outcome)
    elif outcome.kind == "absent" and job.standing == "doubt":
        settled_at = quiet_at(tx, job) + tx.spec(job).settle
        if settled_at > job.started_at:  # the write showed signs of life after all
            tx.emit(e.Scheduled(job.id, "lookup", settled_at, "lookup"))
        elif why := findings.beyond_the_lookup(tx, job):
            escalate_doubt(tx, job, e.Fault(error.kind, f"The lookup did not settle it: {why}"))
        else:
            tx.emit(e.Cleared(job.id, "lookup"))
            retry_or_give_up(tx, job, error)
    elif outcome.kind in {*TRANSIENT, "unsent"} and job.misses <= backoff.retries:
        wait = max(outcome.retry_after, pause(tx, job, backoff, job.misses))
        tx.emit(e.Scheduled(job.id, "lookup", tx.now + wait, "lookup"))
    else:
        escalate_doubt(tx, job, e.Fault(error.kind, f"The lookup did not settle it: {outcome.message}"))


def _read_back(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    if outcome.kind == "success":
        succeed(tx, job, job.output, tx.keep(outcome.output))
        return
    within, backoff = tx.spec(job).verify_within, tx.state.specs[intent.tool].backoff
    waited = tx.now - job.checking_since
    # A read that failed saw nothing, so it has its retries even when the time is up.
    if waited < within or (outcome.kind != "unmet" and job.misses <= backoff.retries):
        wait = max(min(max(0.2, waited / 4), within - waited), 0.05, outcome.retry_after)
        tx.emit(e.Scheduled(job.id, "verify", tx.now + wait, "verification"))
    else:
        message = f"The change was not read back within {spell_duration(within)}: {outcome.message}"
        escalate_doubt(tx, job, e.Fault("unverified", message))


def _late(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    """A write reports after its timeout or its lease. That is evidence, and can only settle a doubt or raise one."""
    went_through = outcome.kind in _WENT_THROUGH
    tx.emit(e.ReturnedLate(job.id, intent.token, outcome.kind, tx.keep(outcome.output) if went_through else None))
    if went_through:
        _late_effect(tx, job, intent, outcome)
    elif outcome.kind == "unsent" and intent == job.sent and job.standing == "doubt" and job.doubts == 1:
        withdraw(tx, job, "The call was never sent.")
        tx.emit(e.Cleared(job.id, "worker"))
        if not job.ending:
            tx.emit(e.Scheduled(job.id))


def _late_effect(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    one_effect = _is_one_effect(tx, job, intent)
    if job.ending == "rolled_back" and one_effect:
        return  # this is news of the very effect that was undone
    repeated = not one_effect and (job.standing != "none" or job.writing)
    twice = repeated or (not job.uncertain and bool(idempotency.of_others(tx, job, intent.claims)))
    overruled = bool(job.ending) and job.standing != "applied"
    idempotency.stake(tx, job, tuple(dict.fromkeys(intent.claims + (job.claims if repeated else ()))))
    if overruled:
        tx.emit(e.Replied(job.id, tx.keep(outcome.output), intent))
        tx.emit(e.Confirmed(job.id, job.output))
        if job.undoes:
            rollback.settle(tx, job)
        elif job.given and job.ending == "failed":  # so that its agent does not make it again
            tx.emit(e.Ended(job.id, "success"))
    elif job.writing and outcome.kind == "success":  # the job ends only when that call has
        tx.emit(e.Replied(job.id, tx.keep(outcome.output), intent))
    elif job.standing in ("none", "doubt"):
        withdraw(tx, job, "The call went through after all.")
        _take_reply(tx, job, intent, outcome)
    if twice or overruled:
        after = "it was made again: it may exist twice" if twice else f"the step had ended as {job.ending}"
        error = e.Fault("late_effect", f"Attempt {intent.attempt} went through after {after}.")
        escalate(tx, job, "late_effect", error)


def _is_one_effect(tx: Transaction, job: Job, earlier: e.Intent) -> bool:
    """Whether an earlier call and the job's latest make one effect between them."""
    assert job.sent
    if earlier == job.sent:
        return True
    key_was_kept = earlier.effect != "keyed" or job.sent_at < job.key_since + tx.spec(job).key_ttl
    return (
        REPEATABLE[earlier.effect] and (earlier.effect, earlier.key) == (job.sent.effect, job.sent.key) and key_was_kept
    )
