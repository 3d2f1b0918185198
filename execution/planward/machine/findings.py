"""Taking back a finding of "no effect".

A lookup or a person looks once the call has stopped. It may only have seemed to, if its worker was frozen or cut off
from Redis. A call that shows life after the finding may have taken effect after it too.
"""

from planward.machine import events as e
from planward.machine import records, rollback
from planward.machine.cases import escalate, withdraw
from planward.machine.draft import Draft
from planward.machine.failures import escalate_doubt
from planward.machine.state import Job


def void_if_outlived(draft: Draft, job: Job) -> bool:
    """Bring the job's doubt back if it still goes by such a finding, and say whether it did."""
    if not job.found_absent_at or job.standing != "none" or job.running or job.ending == "success":
        return False
    renewed = (call for call in job.unanswered[::-1] if draft.world.renewed_until(call.token) > job.found_absent_at)
    if not (call := job.reported_since or next(renewed, None)) or records.made_by_another(draft, job):
        return False
    withdraw(draft, job, "The call may have taken effect after it was looked for.")
    records.stake(draft, job, call.claims)
    draft.emit(e.Doubted(job.id, about=call))
    if job.ending:
        message = f"Attempt {call.attempt} may have gone through although the step ended as {job.ending}."
        escalate(draft, job, "late_effect", e.Fault("late_effect", message))
        if job.undoes:
            rollback.settle(draft, job)
    elif draft.facts(job).lookup:
        draft.emit(e.Scheduled(job.id, "lookup", draft.now + draft.facts(job).settle, "lookup"))
    else:
        message = f"Attempt {call.attempt} was still running when it was taken to have had no effect."
        escalate_doubt(draft, job, e.Fault("error", message))
    return True
