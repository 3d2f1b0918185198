"""What a call's outcome means for its job."""

from planward.contracts.durations import spell_duration
from planward.machine import breaker, findings, flow, records, rollback
from planward.machine import events as e
from planward.machine.cases import ask, escalate, withdraw
from planward.machine.draft import Draft
from planward.machine.failures import REPEATABLE, TRANSIENT, escalate_doubt, give_up, pause, retry_or_give_up
from planward.machine.ports import Outcome
from planward.machine.slots import Slots
from planward.machine.state import Job

_WENT_THROUGH = ("success", "invalid_output")
MAX_UNSENT = 10
_LOST = Outcome("error", message="The worker fell silent during the call.", lingers=True, lost=True)


def report(draft: Draft, job_id: str, intent: e.Intent, outcome: Outcome) -> None:
    """Record the outcome of the call `intent`, whether or not its job still waits for it."""
    job = draft.state.jobs[job_id]
    if not outcome.lingers:
        Slots(draft, intent.tool).release(intent.token)
    if outcome.redacted and not draft.state.redacted:
        draft.emit(e.Redacted(job.id))
    if job.running == intent:
        _on_time(draft, job, intent, outcome)
    elif intent.effect != "read":
        if intent in job.unanswered and not outcome.lingers:
            _late(draft, job, intent, outcome)
            # A plan that has inherited the doubt learns from the lease until when the call may have had an effect.
            draft.leases[intent.token] = draft.now if outcome.kind in (*e.UNKNOWN, *_WENT_THROUGH) else None
        return
    if not outcome.lingers:
        draft.leases[intent.token] = None


def expire(draft: Draft, job: Job) -> None:
    """The lease of the job's call has run out."""
    assert job.running
    Slots(draft, job.running.tool).release(job.running.token)
    _on_time(draft, job, job.running, _LOST)


def quiet_at(draft: Draft, job: Job) -> float:
    """When the last of the job's writes stopped running. It is in the future while one still does."""
    return max([job.quiet_since, *(draft.world.lease_until(intent.token) for intent in job.unanswered)])


def succeed(draft: Draft, job: Job, output: str | None, verified: str | None = None) -> None:
    # What a person or a lookup has seen is another job's effect, if this one has made none.
    if (not job.attempts or job.standing == "none") and (record := records.made_by_another(draft, job)):
        draft.emit(e.Cleared(job.id, "record"))
        flow.finish(draft, job, records.rely_on(draft, job, record))
        return
    if job.uncertain or job.undoes or (job.tool and draft.facts(job).effect != "read"):
        draft.emit(e.Confirmed(job.id, output))
    flow.finish(draft, job, e.Ended(job.id, "success", None if job.output == output else output, verified=verified))


def _on_time(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    draft.emit(e.Returned(job.id, intent, outcome.kind, outcome.latency_ms, outcome.message, outcome.lingers))
    breaker.observe(draft, intent.tool, intent.token, outcome)
    if intent.purpose == "lookup":
        _looked_up(draft, job, intent, outcome)
    elif intent.purpose == "verify":
        _read_back(draft, job, intent, outcome)
    else:
        _called(draft, job, intent, outcome)


def _called(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    writes = intent.effect != "read"
    if job.standing == "reported" and job.sent and outcome.kind != "success":  # an earlier attempt got through
        _take_reply(draft, job, job.sent, Outcome("success", draft.value(job.output)))
    elif outcome.kind == "success" or (outcome.kind == "invalid_output" and writes):
        _take_reply(draft, job, intent, outcome)
    elif outcome.kind == "not_found" and job.undoes and job.was_doubted:
        succeed(draft, job, None)  # the attempt whose reply was lost has removed it
    elif outcome.kind in ("needs_approval", "needs_answer") and not job.uncertain:
        ask(draft, job, "approval" if outcome.kind == "needs_approval" else "question", outcome.message)
    elif outcome.kind == "unsent":
        if job.misses < MAX_UNSENT:
            draft.emit(e.Scheduled(job.id, "call", draft.now + outcome.retry_after))
        else:
            give_up(draft, job, e.Fault("unavailable", outcome.message))
    else:
        if outcome.kind in e.UNKNOWN and writes:
            draft.emit(e.Doubted(job.id))
        retry_or_give_up(draft, job, e.Fault(outcome.kind, outcome.message), outcome.retry_after)


def _take_reply(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    """The call `intent` went through, by its own word or its lookup's."""
    output = draft.keep(outcome.output)
    if outcome.kind != "success":
        error = e.Fault("invalid_output", outcome.message)
        draft.emit(e.Replied(job.id, output, intent, error))
        escalate(draft, job, "invalid_output", error)
        return
    if intent.effect != "read":
        draft.emit(e.Replied(job.id, output, None if intent == job.sent else intent))
    if job.uncertain and draft.facts(job).verify:
        draft.emit(e.Scheduled(job.id, "verify"))
    else:
        succeed(draft, job, output)


def _looked_up(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    assert job.sent
    error = job.cause_of_doubt
    backoff = draft.state.facts[intent.tool].backoff
    if outcome.kind in ("success", "misfit"):
        _take_reply(draft, job, job.sent, outcome)
    elif outcome.kind == "absent" and job.standing == "doubt":
        settled_at = quiet_at(draft, job) + draft.facts(job).settle
        if settled_at > job.started_at:  # the write showed signs of life after all
            draft.emit(e.Scheduled(job.id, "lookup", settled_at, "lookup"))
        elif why := findings.beyond_the_lookup(draft, job):
            escalate_doubt(draft, job, e.Fault(error.kind, f"The lookup did not settle it: {why}"))
        else:
            draft.emit(e.Cleared(job.id, "lookup"))
            retry_or_give_up(draft, job, error)
    elif outcome.kind in {*TRANSIENT, "unsent"} and job.misses <= backoff.retries:
        wait = max(outcome.retry_after, pause(draft, job, backoff, job.misses))
        draft.emit(e.Scheduled(job.id, "lookup", draft.now + wait, "lookup"))
    else:
        escalate_doubt(draft, job, e.Fault(error.kind, f"The lookup did not settle it: {outcome.message}"))


def _read_back(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    if outcome.kind == "success":
        succeed(draft, job, job.output, draft.keep(outcome.output))
        return
    within, backoff = draft.facts(job).verify_within, draft.state.facts[intent.tool].backoff
    waited = draft.now - job.checking_since
    # A read that failed saw nothing, so it has its retries even when the time is up.
    if waited < within or (outcome.kind != "unmet" and job.misses <= backoff.retries):
        wait = max(min(max(0.2, waited / 4), within - waited), 0.05, outcome.retry_after)
        draft.emit(e.Scheduled(job.id, "verify", draft.now + wait, "verification"))
    else:
        message = f"The change was not read back within {spell_duration(within)}: {outcome.message}"
        escalate_doubt(draft, job, e.Fault("unverified", message))


def _late(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    """A write reports after its timeout or its lease. That is evidence, and can only settle a doubt or raise one."""
    went_through = outcome.kind in _WENT_THROUGH
    draft.emit(e.ReturnedLate(job.id, intent.token, outcome.kind, draft.keep(outcome.output) if went_through else None))
    if went_through:
        _late_effect(draft, job, intent, outcome)
    elif outcome.kind == "unsent" and intent == job.sent and job.standing == "doubt" and job.doubts == 1:
        withdraw(draft, job, "The call was never sent.")
        draft.emit(e.Cleared(job.id, "worker"))
        if not job.ending:
            draft.emit(e.Scheduled(job.id))


def _late_effect(draft: Draft, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    one_effect = _is_one_effect(draft, job, intent)
    if job.ending == "rolled_back" and one_effect:
        return  # this is news of the very effect that was undone
    repeated = not one_effect and (job.standing != "none" or job.writing)
    twice = repeated or (not job.uncertain and bool(records.of_others(draft, job, intent.claims)))
    overruled = bool(job.ending) and job.standing != "applied"
    records.stake(draft, job, tuple(dict.fromkeys(intent.claims + (job.claims if repeated else ()))))
    if overruled:
        draft.emit(e.Replied(job.id, draft.keep(outcome.output), intent))
        draft.emit(e.Confirmed(job.id, job.output))
        if job.undoes:
            rollback.settle(draft, job)
        elif job.given and job.ending == "failed":  # so that its agent does not make it again
            draft.emit(e.Ended(job.id, "success"))
    elif job.writing and outcome.kind == "success":  # the job ends only when that call has
        draft.emit(e.Replied(job.id, draft.keep(outcome.output), intent))
    elif job.standing in ("none", "doubt"):
        withdraw(draft, job, "The call went through after all.")
        _take_reply(draft, job, intent, outcome)
    if twice or overruled:
        after = "it was made again: it may exist twice" if twice else f"the step had ended as {job.ending}"
        error = e.Fault("late_effect", f"Attempt {intent.attempt} went through after {after}.")
        escalate(draft, job, "late_effect", error)


def _is_one_effect(draft: Draft, job: Job, earlier: e.Intent) -> bool:
    """Whether an earlier call and the job's latest make one effect between them."""
    assert job.sent
    if earlier == job.sent:
        return True
    key_was_kept = earlier.effect != "keyed" or job.sent_at < job.key_since + draft.facts(job).key_ttl
    return (
        REPEATABLE[earlier.effect] and (earlier.effect, earlier.key) == (job.sent.effect, job.sent.key) and key_was_kept
    )
