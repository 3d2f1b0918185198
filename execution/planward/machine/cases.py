"""Opening and closing escalations."""

from typing import Literal

from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.state import PLAN, Job
from planward.machine.transaction import Transaction

ITSELF = "planward"  # who closes a case that needs no person any more


def escalate(tx: Transaction, job: Job, reason: str, error: e.Fault | None) -> None:
    tx.emit(e.Escalated(job.id, _next_id(tx), reason, error))


def escalate_plan(tx: Transaction, error: e.Fault | None) -> None:
    tx.emit(e.Escalated(PLAN, _next_id(tx), "failed", error))


def ask(tx: Transaction, job: Job, reason: Literal["approval", "question"], question: str) -> None:
    timeout = tx.spec(job).approval_timeout if reason == "approval" else None
    tx.emit(e.Escalated(job.id, _next_id(tx), reason, None, question, timeout and tx.now + timeout))


def _next_id(tx: Transaction) -> str:
    return digest([tx.state.nonce, tx.state.escalations_opened])[:16]


def withdraw(tx: Transaction, job: Job, why: str) -> None:
    """Close the job's escalation, if it has one."""
    if job.escalation_id:
        tx.emit(e.Resolved(job.id, job.escalation_id, "withdraw", ITSELF, why))
