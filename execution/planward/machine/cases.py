"""Opening and closing escalations."""

from typing import Literal

from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.draft import Draft
from planward.machine.state import PLAN, Job

ITSELF = "planward"  # who closes a case that needs no person any more


def escalate(draft: Draft, job: Job, reason: str, error: e.Fault | None) -> None:
    draft.emit(e.Escalated(job.id, _next_id(draft), reason, error))


def escalate_plan(draft: Draft, error: e.Fault | None) -> None:
    draft.emit(e.Escalated(PLAN, _next_id(draft), "failed", error))


def ask(draft: Draft, job: Job, reason: Literal["approval", "question"], question: str) -> None:
    timeout = draft.facts(job).approval_timeout if reason == "approval" else None
    draft.emit(e.Escalated(job.id, _next_id(draft), reason, None, question, timeout and draft.now + timeout))


def _next_id(draft: Draft) -> str:
    return digest([draft.state.nonce, draft.state.cases_opened])[:16]


def withdraw(draft: Draft, job: Job, why: str) -> None:
    """Close the job's escalation, if it has one."""
    if job.escalation_id:
        draft.emit(e.Resolved(job.id, job.escalation_id, "withdraw", ITSELF, why))
