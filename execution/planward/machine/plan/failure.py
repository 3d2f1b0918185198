"""What a plan does about a job that has failed and certainly had no effect."""

from planward.machine import events as e
from planward.machine.escalations import escalate
from planward.machine.job import Job
from planward.machine.plan import scheduler
from planward.machine.transaction import Transaction

# The error kinds that reach a person when the plan does not say what to do, and the reason that they are given.
ESCALATES_AS = {
    "unavailable": "exhausted",
    "timeout": "exhausted",
    "error": "exhausted",
    "exhausted": "exhausted",
    "unauthorized": "unauthorized",
    "invalid_output": "invalid_output",
}


def handle(tx: Transaction, job: Job, error: e.Fault, *, by_a_person: bool) -> None:
    """The first of these that applies decides."""
    step = job.step
    if job.undoes and (by_a_person or not tx.state.undo_order):
        scheduler.finish(tx, job, e.Ended(job.id, "skipped", error=error))
    elif job.undoes:
        escalate(tx, job, "undo_failed", error)
    elif tx.state.stopping or job.given or job.is_ask:  # an agent's turn sees to its own jobs' failures
        tx.emit(e.Ended(job.id, "failed", error=error))
    elif step.fallback and job.tool and not job.request.primary and error.kind != "denied":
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


def settle_undecided(tx: Transaction) -> None:
    """A half-done plan goes to a person. Whether it is half done is known once no write is in flight."""
    state = tx.state
    while state.undecided and (state.tally.applied or not state.tally.unsettled):
        job = state.jobs[state.undecided[0]]
        assert job.error
        if state.tally.may_stand:
            escalate(tx, job, "failed", job.error)
        else:
            scheduler.fail(tx, job, job.error)
