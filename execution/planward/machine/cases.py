"""Opening and closing escalations."""

from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.draft import Draft
from planward.machine.state import Job

ITSELF = "planward"  # who closes a case that needs no person any more


def escalate(draft: Draft, job: Job, reason: str, error: e.Fault | None) -> None:
    escalation_id = digest([draft.state.nonce, draft.state.cases_opened])[:16]
    draft.emit(e.Escalated(job.id, escalation_id, reason, error))


def withdraw(draft: Draft, job: Job, why: str) -> None:
    """Close the job's escalation, if it has one."""
    if job.escalation_id:
        draft.emit(e.Resolved(job.id, job.escalation_id, "withdraw", ITSELF, why))
