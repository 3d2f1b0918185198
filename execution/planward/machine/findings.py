"""Taking back a finding of "no effect".

A lookup or a person looks once the call has stopped. It may only have seemed to, if its worker was frozen or cut off
from Redis. A call that shows life after the finding may have taken effect after it too.
"""

from planward.machine import events as e
from planward.machine.cases import escalate, withdraw
from planward.machine.effects import idempotency
from planward.machine.effects.retry import escalate_doubt
from planward.machine.plan import rollback
from planward.machine.state import Job
from planward.machine.tool_spec import name_of
from planward.machine.transaction import Transaction


def void_if_outlived(tx: Transaction, job: Job) -> bool:
    """Bring the job's doubt back if it still goes by such a finding, and say whether it did."""
    if job.standing != "none" or job.running or job.ending == "success" or not (calls := _outliving(tx, job)):
        return False
    if not job.ending and idempotency.made_by_another(tx, job):  # it will take that effect, and make none
        return False
    assert job.sent
    withdraw(tx, job, "The call may have taken effect after it was looked for.")
    idempotency.stake(tx, job, job.sent.claims)
    error = e.Fault("error", " ".join(_ran_on(call, job.sent) for call in calls))
    tx.emit(e.Doubted(job.id, error=None if job.ending else error))
    if job.ending:
        message = f"{error.message} The step has ended as {job.ending}."
        escalate(tx, job, "late_effect", e.Fault("late_effect", message))
        if job.undoes:
            rollback.settle(tx, job)
    elif tx.spec(job).lookup:
        tx.emit(e.Scheduled(job.id, "lookup", tx.now + tx.spec(job).settle, "lookup"))
    else:
        escalate_doubt(tx, job, error)
    return True


def beyond_the_lookup(tx: Transaction, job: Job) -> str:
    """Why an empty lookup, which is for the job's last call, does not clear the job. Empty if it does."""
    assert job.sent
    return " ".join(_ran_on(call, job.sent) for call in _outliving(tx, job) if not _is_same(call, job.sent))


def _outliving(tx: Transaction, job: Job) -> list[e.Intent]:
    if not job.found_absent_at:
        return []
    renewed = (call for call in job.unanswered if tx.world.renewed_until(call.token) > job.found_absent_at)
    return [*job.reported_since, *renewed]


def _is_same(call: e.Intent, other: e.Intent) -> bool:
    return (call.tool, call.args, call.key) == (other.tool, other.args, other.key)


def _ran_on(call: e.Intent, last: e.Intent) -> str:
    differs = "" if _is_same(call, last) else f", another call to {name_of(call.tool)} than the one shown,"
    return f"Attempt {call.attempt}{differs} was still running when it was taken to have had no effect."
