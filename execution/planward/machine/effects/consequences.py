"""Carrying out what the table in `transitions` says is to follow, and the retry policy that it may ask."""

from typing import assert_never

from planward.contracts.errors import PlanwardError
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.effects import idempotency, inheritance, transitions
from planward.machine.effects.transitions import Evidence, Saw, Then
from planward.machine.escalations import escalate
from planward.machine.job import InDoubt, Job
from planward.machine.plan import failure, rollback, scheduler
from planward.machine.tool_spec import Backoff
from planward.machine.transaction import Transaction

TRANSIENT = {"unavailable", "timeout", "error", "invalid_output"}  # the error kinds that another attempt may mend


def act_on(tx: Transaction, job: Job, seen: Evidence) -> None:
    carry_out(tx, job, transitions.advance(tx, job, seen), seen)


def give_up(tx: Transaction, job: Job, error: e.Fault, *, by_a_person: bool = False) -> None:
    """The job's call is not to be made again as it is."""
    act_on(tx, job, Evidence(Saw.GIVE_UP, error=error, at=job.calls.last_heard, by_a_person=by_a_person))


def carry_out(tx: Transaction, job: Job, then: Then, seen: Evidence) -> None:
    match then:
        case Then.CONFIRM if job.uncertain and tx.spec(job).verify:
            tx.emit(e.Scheduled(job.id, "verify"))
        case Then.CONFIRM | Then.ACCEPT:
            act_on(tx, job, Evidence(Saw.DONE, output=seen.output))
        case Then.AWAIT:
            tx.emit(e.Scheduled(job.id, "wait"))
        case Then.END:
            inheritance.take_repeated(tx, job)
            output = None if job.output == seen.output else seen.output  # the journal has it already
            scheduler.finish(tx, job, e.Ended(job.id, "success", output, verified=seen.verified))
        case Then.ADOPT:
            scheduler.finish(tx, job, idempotency.adopt(tx, job, idempotency.of_another(tx, job)))
        case Then.KEEP_REPLY:
            act_on(tx, job, Evidence(Saw.SUCCESS, job.sent, job.output))
        case Then.RETRY:
            _retry(tx, job, seen.error or job.cause_of_doubt, seen.retry_after)
        case Then.SEND:
            if not job.ending:
                tx.emit(e.Scheduled(job.id, "call", seen.at, "retry" if seen.saw is Saw.RETRY else None))
        case Then.GIVE_UP:
            give_up(tx, job, seen.error or job.cause_of_doubt)
        case Then.LOOK_UP:
            tx.emit(e.Scheduled(job.id, "lookup", seen.at + tx.spec(job).settle, "lookup"))
        case Then.FAIL:
            failure.handle(tx, job, seen.error or job.cause_of_doubt, by_a_person=seen.by_a_person)
        case Then.ASK:
            unconfirmed = "unverified" if job.purpose in ("verify", "wait") else "invalid_output"
            escalate(tx, job, "in_doubt" if isinstance(job.effect, InDoubt) else unconfirmed, seen.error)
        case Then.WARN:
            escalate(tx, job, "late_effect", seen.error)
            if job.undoes:
                rollback.settle(tx, job)
            elif job.given and job.ending == "failed" and job.is_applied:  # so that its agent does not make it again
                tx.emit(e.Ended(job.id, "success"))
        case Then.REFUSE:
            message = "A worker is still running this call, so it may yet take effect. Wait until it stops."
            raise PlanwardError("invalid_action", message)
        case Then.WAIT | Then.IGNORE:
            pass
        case _:
            assert_never(then)


def pause(tx: Transaction, job: Job, backoff: Backoff, failures: int) -> float:
    """Exponential back-off. Its jitter is a hash, so that a decision gives the same result when it is run again."""
    jitter = int(digest([tx.state.nonce, job.id, job.attempts, job.retry.inconclusive])[:4], 16) / 0xFFFF
    return min(backoff.first * 2.0 ** min(failures - 1, 60), backoff.longest) * (0.5 + jitter / 2)


def _retry(tx: Transaction, job: Job, error: e.Fault, retry_after: float) -> None:
    backoff = tx.spec(job).backoff.but(job.step.retry)
    if error.kind in TRANSIENT and job.retry.counted <= backoff.retries:
        due = tx.now + max(retry_after, pause(tx, job, backoff, job.retry.counted))
        act_on(tx, job, Evidence(Saw.RETRY, error=error, at=due))
    else:
        give_up(tx, job, error)
