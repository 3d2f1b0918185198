"""Turning what is heard of a call, on time or late, into evidence for the table in `transitions`."""

from msgspec.structs import replace

from planward.contracts.durations import spell_duration
from planward.contracts.values import Digest
from planward.machine import events as e
from planward.machine.effects import idempotency, transitions
from planward.machine.effects.consequences import TRANSIENT, act_on, carry_out, give_up, pause
from planward.machine.effects.transitions import Evidence, Saw, Then
from planward.machine.escalations import ask, escalate, withdraw
from planward.machine.job import Applied, Job, Running
from planward.machine.limits import breaker, concurrency
from planward.machine.ports import Outcome
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction

MAX_UNSENT = 10
_LOST = Outcome("error", message="The worker fell silent during the call.", lingers=True, lost=True)


def report(tx: Transaction, job_id: str, intent: e.Intent, outcome: Outcome) -> None:
    """Record the outcome of the call `intent`, whether or not its job still waits for it."""
    if job_id not in tx.state.jobs or intent.tool not in tx.state.specs:  # the store has lost the intent
        return
    job = tx.state.jobs[job_id]
    if not outcome.lingers:
        concurrency.release(tx, intent)
    if outcome.redacted and not tx.state.redacted:
        tx.emit(e.Redacted(job.id))
    if job.running == intent:
        _on_time(tx, job, outcome)
    elif intent.effect != "read":
        if intent in job.calls.unanswered and not outcome.lingers:
            _late(tx, job, intent, outcome)
            # A plan that has inherited the doubt learns from the lease until when the call may have had an effect.
            tx.leases[intent.token] = tx.now if outcome.kind in (*e.UNKNOWN, *e.REPLIES) else None
        return
    if not outcome.lingers:
        tx.leases[intent.token] = None


def record_address(tx: Transaction, job_id: str, intent: e.Intent, address: Digest | None) -> bool:
    """False if the job no longer waits for the call, which must then not be sent."""
    if job_id not in tx.state.jobs or tx.state.jobs[job_id].running != intent:
        return False
    tx.emit(e.BaseUrlChosen(job_id, address))
    return True


def expire(tx: Transaction, job: Job) -> None:
    """The lease of the job's call has run out."""
    assert job.running
    concurrency.release(tx, job.running)
    _on_time(tx, job, _LOST)


def doubt_again(tx: Transaction, job: Job) -> bool:
    """If a call has shown life since it was found to have had no effect, bring the doubt back. True if it did."""
    if job.may_stand or job.running or job.ending == "success" or not (calls := transitions.outliving(tx, job)):
        return False
    if not job.ending and idempotency.of_another(tx, job):  # it will adopt that effect, and make none
        return False
    assert job.sent
    withdraw(tx, job, "The call may have taken effect after it was looked for.")
    idempotency.hold(tx, job, job.sent.claims)
    error = e.Fault("error", _ran_on(job, calls))
    if job.ending:
        error = e.Fault("late_effect", f"{error.message} The step has ended as {job.ending}.")
    act_on(tx, job, Evidence(Saw.OUTLIVED, error=error, at=tx.now))
    return True


def _on_time(tx: Transaction, job: Job, outcome: Outcome) -> None:
    assert isinstance(job.phase, Running)
    intent, began = job.phase.intent, job.phase.since
    tx.emit(e.Returned(job.id, intent, outcome.kind, outcome.latency_ms, outcome.message, outcome.lingers))
    breaker.observe(tx, job, intent, outcome)
    if intent.purpose == "lookup":
        _looked_up(tx, job, intent, outcome, began)
    elif intent.purpose == "verify":
        _read_back(tx, job, intent, outcome)
    elif outcome.kind in ("unmet", "refuted"):
        _polled(tx, job, outcome)
    else:
        _called(tx, job, intent, outcome)


def _called(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    kind, writes = outcome.kind, intent.effect != "read"
    if kind == "success" or (kind == "invalid_output" and writes):
        seen = _reply(tx, Saw.SUCCESS, intent, outcome)
    else:
        saw = Saw.UNKNOWN if kind in e.UNKNOWN and writes else Saw.REFUSAL
        seen = Evidence(saw, intent, error=e.Fault(kind, outcome.message), retry_after=outcome.retry_after)
    then = transitions.advance(tx, job, seen)
    # If the store's replicas are the cause, each try takes a second or more, and it is a wait like any other.
    most_unsent = max(tx.spec(job).max_wait, MAX_UNSENT) if outcome.lost else MAX_UNSENT
    if then is Then.RETRY and kind in ("needs_approval", "needs_answer") and not job.uncertain:
        ask(tx, job, "approval" if kind == "needs_approval" else "question", outcome.message)
    elif then is Then.RETRY and kind == "unsent" and job.retry.inconclusive < most_unsent:  # it costs no attempt
        tx.emit(e.Scheduled(job.id, "call", tx.now + outcome.retry_after))
    elif then is Then.RETRY and kind == "unsent":
        give_up(tx, job, e.Fault("unavailable", outcome.message))
    elif then is Then.RETRY and outcome.is_final:
        give_up(tx, job, e.Fault(kind, outcome.message))
    else:
        carry_out(tx, job, then, seen)


def _looked_up(tx: Transaction, job: Job, lookup: e.Intent, outcome: Outcome, began: float) -> None:
    backoff, cause = tx.state.specs[lookup.tool].backoff, job.cause_of_doubt
    if outcome.kind in ("success", "misfit"):
        act_on(tx, job, _reply(tx, Saw.FOUND, job.sent, outcome))
    elif outcome.kind == "absent":
        others = [call for call in transitions.outliving(tx, job) if not transitions.is_same_call(call, job.sent)]
        unsettled = e.Fault(cause.kind, f"The lookup did not settle it: {_ran_on(job, others) or outcome.message}")
        seen = Evidence(Saw.ABSENT, at=transitions.quiet_at(tx, job), looked_at=began)
        then = transitions.advance(tx, job, seen)
        carry_out(tx, job, then, replace(seen, error=unsettled if then is Then.ASK else cause))
    elif outcome.kind in {*TRANSIENT, "unsent"} and job.retry.inconclusive <= backoff.retries:
        wait = max(outcome.retry_after, pause(tx, job, backoff, job.retry.inconclusive))
        tx.emit(e.Scheduled(job.id, "lookup", tx.now + wait, "lookup"))
    else:
        give_up(tx, job, e.Fault(cause.kind, f"The lookup did not settle it: {outcome.message}"))


def _read_back(tx: Transaction, job: Job, read: e.Intent, outcome: Outcome) -> None:
    spec, backoff = tx.spec(job), tx.state.specs[read.tool].backoff
    # A read that failed saw nothing, so it has its retries even when the time is up.
    has_a_retry = outcome.kind != "unmet" and job.retry.inconclusive <= backoff.retries
    if outcome.kind == "success":
        act_on(tx, job, Evidence(Saw.DONE, output=job.output, verified=tx.keep(outcome.output)))
    elif outcome.kind == "refuted":
        give_up(tx, job, e.Fault("unverified", f"The change was read back as failed: {outcome.message}"))
    elif not _reads_again(
        tx, job, outcome, spec.verify_every, spec.verify_within, "verification", even_late=has_a_retry
    ):
        message = f"The change was not read back within {spell_duration(spec.verify_within)}: {outcome.message}"
        give_up(tx, job, e.Fault("unverified", message))


def _polled(tx: Transaction, job: Job, outcome: Outcome) -> None:
    assert job.step.poll
    every, within = job.step.poll.every.total_seconds(), job.step.poll.within.total_seconds()
    if outcome.kind == "refuted":
        give_up(tx, job, e.Fault("rejected", outcome.message))
    elif not _reads_again(tx, job, outcome, every, within, "its next poll"):
        give_up(tx, job, e.Fault("exhausted", f"It has polled for {spell_duration(within)}: {outcome.message}"))


def _reads_again(
    tx: Transaction, job: Job, last: Outcome, every: float | None, within: float, what: str, *, even_late: bool = False
) -> bool:
    """With no interval, it reads ever less often. The last read is at the end of the time."""
    waited = tx.now - job.retry.checking_since
    if has_time := waited < within or even_late:
        wait = max(min(every or max(0.2, waited / 4), within - waited), 0.05, last.retry_after)
        tx.emit(e.Scheduled(job.id, job.purpose, tx.now + wait, what))
    return has_time


def _late(tx: Transaction, job: Job, intent: e.Intent, outcome: Outcome) -> None:
    """A write reports after its timeout or its lease. That can settle a doubt or raise one, and never fails a job."""
    went_through, before = outcome.kind in e.REPLIES, job.effect
    tx.emit(e.ReturnedLate(job.id, intent.token, outcome.kind, tx.keep(outcome.output) if went_through else None))
    if went_through:
        _late_success(tx, job, intent, _reply(tx, Saw.LATE_SUCCESS, intent, outcome))
    elif outcome.kind == "unsent":
        seen = Evidence(Saw.LATE_UNSENT, intent)
        if (then := transitions.advance(tx, job, seen)) is Then.SEND:
            withdraw(tx, job, "The call was never sent.")
        carry_out(tx, job, then, seen)
    # Its worker looked dead, or its job would have waited for it.
    went_on = isinstance(before, Applied) and (tx.state.writes_settled > before.order or tx.state.tally.unsettled)
    if went_on and intent.effect == "idempotent" and intent != job.sent and outcome.kind in (*e.REPLIES, *e.UNKNOWN):
        message = f"Attempt {intent.attempt} ran on after the plan had moved on. It may have overwritten a later write."
        escalate(tx, job, "late_effect", e.Fault("late_effect", message))


def _late_success(tx: Transaction, job: Job, intent: e.Intent, seen: Evidence) -> None:
    repeated = not transitions.is_one_effect(tx, job, intent) and (job.may_stand or job.writing)
    twice = repeated or (not job.uncertain and bool(idempotency.of_others(tx, job, intent.claims)))
    after = "it was made again: it may exist twice" if twice else f"the step had ended as {job.ending}"
    warning = e.Fault("late_effect", f"Attempt {intent.attempt} went through after {after}.")
    if (then := transitions.advance(tx, job, seen)) is Then.IGNORE:
        return
    idempotency.hold(tx, job, tuple(dict.fromkeys(intent.claims + (job.request.claims if repeated else ()))))
    if then in (Then.CONFIRM, Then.ASK):
        withdraw(tx, job, "The call went through after all.")
    carry_out(tx, job, then, replace(seen, error=warning) if then is Then.WARN else seen)
    if twice and then is not Then.WARN:
        escalate(tx, job, "late_effect", warning)


def _reply(tx: Transaction, saw: Saw, call: e.Intent | None, outcome: Outcome) -> Evidence:
    error = None if outcome.kind == "success" else e.Fault("invalid_output", outcome.message)
    return Evidence(saw, call, tx.keep(outcome.output), error)


def _ran_on(job: Job, calls: list[e.Intent]) -> str:
    def sentence(call: e.Intent) -> str:
        is_shown = transitions.is_same_call(call, job.sent)
        differs = "" if is_shown else f", another call to {name_of(call.tool)} than the one shown,"
        return f"Attempt {call.attempt}{differs} was still running when it was taken to have had no effect."

    return " ".join(map(sentence, calls))
