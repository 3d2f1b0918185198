"""A job whose decision keeps raising, by a bug or from damaged data, goes to a person.

What raises may be any part of the machine, so this uses as little of it as it can. If even that raises, a person is
told outside the plan's journal, and the plan is tried again, ever more slowly, until an upgrade mends it.
"""

from planward.contracts.messages import Error, Escalation
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.effects import transitions
from planward.machine.effects.consequences import carry_out
from planward.machine.effects.transitions import Evidence, Saw, Then
from planward.machine.escalations import OFFERED, escalate
from planward.machine.job import PLAN, Job, Scheduled
from planward.machine.limits import admission, concurrency
from planward.machine.projections import moment
from planward.machine.transaction import SharedTransaction, Transaction

TOLERATED = 2  # failures of one job, after which a wake-up is simply sent again
_FORGOTTEN_AFTER = 86400  # seconds with no further failure
_LONGEST_PAUSE = 300


def count(tx: SharedTransaction, plan_id: str, job_id: str) -> int:
    """Note one more failure. Returns how many the job has had, on all workers."""
    return _count(tx, _failures_of(plan_id, job_id))


def hand_over(tx: Transaction, job_id: str, raised: str, returned: str | None = None) -> bool:
    """Escalate the job. False if it is in no state for that.

    `raised` is the error's type, since its message may quote data. `returned` is the token of a call whose outcome
    could not be recorded.
    """
    job = tx.state.jobs[job_id] if job_id != PLAN and job_id in tx.state.jobs else None
    if job is None or not (job.running or isinstance(job.phase, Scheduled)):
        return False
    error = e.Fault("internal_error", _message("this step", raised))
    if job.running:
        if job.running.token != returned and (until := tx.world.lease_until(job.running.token)) > tx.now:
            tx.timers[job.id] = until  # its worker may yet record the outcome
            return True
        _give_up_call(tx, job, job.running, error)
    if job.uncertain:
        carry_out(tx, job, Then.ASK, Evidence(Saw.GIVE_UP, error=error))
    else:
        escalate(tx, job, "undo_failed" if job.undoes else "failed", error)
    admission.pass_on(tx, job)
    tx.share(_failures_of(tx.state.plan_id, job_id), None)
    return True


def report(tx: SharedTransaction, plan_id: str, job_id: str, raised: str) -> None:
    """Tell a person with no use of the plan's journal, and only once while its failures go on."""
    if _count(tx, f"stuck:{plan_id}") > 1:
        return
    what = _message("this plan" if job_id == PLAN else f"this plan's step {job_id}", raised)
    advice = "Its writes may be in doubt, so do not submit it under another id. It is tried again every few minutes."
    case = Escalation(
        timestamp=moment(tx.now),
        escalation_id=digest(["stuck", plan_id, tx.now])[:16],
        plan_id=plan_id,
        reason="plan_stuck",
        error=Error(kind="internal_error", message=f"{what} {advice}"),
        actions=list(OFFERED["plan_stuck"]),
    )
    tx.escalations.append(case)


def pause(failures: int, lease: float) -> float:
    """Until the next try of a job that could not be handed over."""
    return min(lease * 2.0 ** min(failures - TOLERATED, 20), _LONGEST_PAUSE)


def _give_up_call(tx: Transaction, job: Job, call: e.Intent, error: e.Fault) -> None:
    """As when its lease runs out, but with no retry or lookup to follow."""
    concurrency.release(tx, call)
    tx.emit(e.Returned(job.id, call, "error", 0, error.message, lingers=True))
    if call.effect != "read":
        transitions.advance(tx, job, Evidence(Saw.UNKNOWN, call, error=error))


def _count(tx: SharedTransaction, name: str) -> int:
    before, last = tx.shared(name) or (0, 0)
    failures: int = before + 1 if tx.now - last < _FORGOTTEN_AFTER else 1
    tx.share(name, [failures, tx.now], expires=True)
    return failures


def _failures_of(plan_id: str, job_id: str) -> str:
    return f"failures:{job_id} {plan_id}"


def _message(subject: str, raised: str) -> str:
    return f"Planward keeps failing on {subject}, with {raised}. The workers' logs have it under internal_error."
