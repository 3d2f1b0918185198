"""What follows a call that did not succeed: another attempt, a lookup, the plan's own handling, or a person."""

from planward.contracts.policy import Effect
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.cases import escalate
from planward.machine.plan import scheduler
from planward.machine.state import Job
from planward.machine.tool_spec import Backoff
from planward.machine.transaction import Transaction

# Whether a call may be made again when nobody knows if the last one took effect.
REPEATABLE: dict[Effect, bool] = {
    "read": True,
    "idempotent": True,
    "keyed": True,  # while the provider keeps the key
    "write": False,
}

# The error kinds that another attempt may mend.
TRANSIENT = {"unavailable", "timeout", "error", "invalid_output"}

# The error kinds that reach a person when the plan does not say what to do, and the reason they are given.
ESCALATES_AS = {
    "unavailable": "exhausted",
    "timeout": "exhausted",
    "error": "exhausted",
    "exhausted": "exhausted",
    "unauthorized": "unauthorized",
    "invalid_output": "invalid_output",
}

# The last part of a key's life is not relied on: a request takes time to arrive, and clocks differ.
_TRUSTED_KEY_LIFE = 0.9


def repeatable_until(tx: Transaction, job: Job) -> float:
    """The time up to which a job in doubt may repeat its call."""
    assert job.sent
    spec = tx.spec(job)
    if not REPEATABLE[job.sent.effect] or spec.effect != job.sent.effect or job.standing == "reported":
        return 0
    return job.key_since + spec.key_ttl * _TRUSTED_KEY_LIFE if spec.effect == "keyed" else float("inf")


def allowance(tx: Transaction, job: Job) -> Backoff:
    """The step's retry settings where it has them, else the tool's."""
    return tx.spec(job).backoff.but(job.step.retry)


def pause(tx: Transaction, job: Job, backoff: Backoff, failures: int) -> float:
    """Exponential back-off. Its jitter is a hash, so that a decision can be repeated."""
    jitter = int(digest([tx.state.nonce, job.id, job.attempts, job.misses])[:4], 16) / 0xFFFF
    return min(backoff.first * 2.0 ** min(failures - 1, 60), backoff.longest) * (0.5 + jitter / 2)


def retry_or_give_up(tx: Transaction, job: Job, error: e.Fault, retry_after: float = 0) -> None:
    backoff = allowance(tx, job)
    due = tx.now + max(retry_after, pause(tx, job, backoff, job.tries))
    safe = not job.uncertain or due < repeatable_until(tx, job)
    if error.kind in TRANSIENT and job.tries <= backoff.retries and safe:
        tx.emit(e.Scheduled(job.id, "call", due, "retry"))
    else:
        give_up(tx, job, error)


def give_up(tx: Transaction, job: Job, error: e.Fault, *, by_a_person: bool = False) -> None:
    """The job's call is not to be made again as it is. The first of these that applies decides."""
    step = job.step
    if job.standing == "doubt" and job.purpose == "call" and tx.spec(job).lookup:
        tx.emit(e.Scheduled(job.id, "lookup", job.quiet_since + tx.spec(job).settle, "lookup"))
    elif job.uncertain:
        escalate_doubt(tx, job, error)
    elif job.undoes and (by_a_person or not tx.state.undo_order):
        scheduler.finish(tx, job, e.Ended(job.id, "skipped", error=error))
    elif job.undoes:
        escalate(tx, job, "undo_failed", error)
    elif tx.state.stopping or job.given or job.is_ask:  # an agent's turn sees to its own jobs' failures
        tx.emit(e.Ended(job.id, "failed", error=error))
    elif step.fallback and job.tool and not job.primary and error.kind != "denied":
        tx.emit(e.FellBack(job.id))
        tx.emit(e.Scheduled(job.id))
    elif step.on_failure == "continue" or step.handler:
        scheduler.finish(tx, job, e.Ended(job.id, "failed", error=error))
    elif step.on_failure == "stop" or by_a_person:
        scheduler.fail(tx, job, error)
    elif step.on_failure == "escalate" or error.kind in ESCALATES_AS:
        escalate(tx, job, ESCALATES_AS.get(error.kind, "failed"), error)
    elif tx.state.plan.on_failure == "escalate":
        tx.emit(e.Parked(job.id, "writes in flight", error))
    else:
        scheduler.fail(tx, job, error)


def escalate_doubt(tx: Transaction, job: Job, error: e.Fault) -> None:
    if job.standing == "doubt":
        escalate(tx, job, "in_doubt", error)
    elif job.purpose == "verify":
        escalate(tx, job, "unverified", error)
    else:
        escalate(tx, job, "invalid_output", error)
