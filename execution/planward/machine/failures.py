"""What follows a call that did not succeed: another attempt, a lookup, the plan's own handling, or a person."""

from planward.contracts.policy import Effect
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine import flow
from planward.machine.cases import escalate
from planward.machine.draft import Draft
from planward.machine.facts import Backoff
from planward.machine.state import Job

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


def repeatable_until(draft: Draft, job: Job) -> float:
    """The time up to which a job in doubt may repeat its call."""
    assert job.sent
    facts = draft.facts(job)
    if not REPEATABLE[job.sent.effect] or facts.effect != job.sent.effect or job.standing == "reported":
        return 0
    return job.key_since + facts.key_ttl * _TRUSTED_KEY_LIFE if facts.effect == "keyed" else float("inf")


def allowance(draft: Draft, job: Job) -> Backoff:
    """The step's retry settings where it has them, else the tool's."""
    return draft.facts(job).backoff.but(job.step.retry)


def pause(draft: Draft, job: Job, backoff: Backoff, failures: int) -> float:
    """Exponential back-off. Its jitter is a hash, so that a decision can be repeated."""
    jitter = int(digest([draft.state.nonce, job.id, job.attempts, job.misses])[:4], 16) / 0xFFFF
    return min(backoff.first * 2.0 ** min(failures - 1, 60), backoff.longest) * (0.5 + jitter / 2)


def retry_or_give_up(draft: Draft, job: Job, error: e.Fault, retry_after: float = 0) -> None:
    backoff = allowance(draft, job)
    due = draft.now + max(retry_after, pause(draft, job, backoff, job.tries))
    safe = not job.uncertain or due < repeatable_until(draft, job)
    if error.kind in TRANSIENT and job.tries <= backoff.retries and safe:
        draft.emit(e.Scheduled(job.id, "call", due, "retry"))
    else:
        give_up(draft, job, error)


def give_up(draft: Draft, job: Job, error: e.Fault, *, by_a_person: bool = False) -> None:
    """The job's call is not to be made again as it is. The first of these that applies decides."""
    step = job.step
    if job.standing == "doubt" and job.purpose == "call" and draft.facts(job).lookup:
        draft.emit(e.Scheduled(job.id, "lookup", job.quiet_since + draft.facts(job).settle, "lookup"))
    elif job.uncertain:
        escalate_doubt(draft, job, error)
    elif job.undoes and (by_a_person or not draft.state.undo_order):
        flow.finish(draft, job, e.Ended(job.id, "skipped", error=error))
    elif job.undoes:
        escalate(draft, job, "undo_failed", error)
    elif draft.state.stopping or job.given or job.is_ask:  # an agent's turn sees to its own jobs' failures
        draft.emit(e.Ended(job.id, "failed", error=error))
    elif step.fallback and job.tool and not job.primary and error.kind != "denied":
        draft.emit(e.FellBack(job.id))
        draft.emit(e.Scheduled(job.id))
    elif step.on_failure == "continue" or step.handler:
        flow.finish(draft, job, e.Ended(job.id, "failed", error=error))
    elif step.on_failure == "stop" or by_a_person:
        flow.fail(draft, job, error)
    elif step.on_failure == "escalate" or error.kind in ESCALATES_AS:
        escalate(draft, job, ESCALATES_AS.get(error.kind, "failed"), error)
    elif draft.state.plan.on_failure == "escalate":
        draft.emit(e.Parked(job.id, "writes in flight", error))
    else:
        flow.fail(draft, job, error)


def escalate_doubt(draft: Draft, job: Job, error: e.Fault) -> None:
    if job.standing == "doubt":
        escalate(draft, job, "in_doubt", error)
    elif job.purpose == "verify":
        escalate(draft, job, "unverified", error)
    else:
        escalate(draft, job, "invalid_output", error)
