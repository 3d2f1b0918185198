"""Opening and closing escalations, and what a person can do about each."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.values import digest
from planward.machine import events as e
from planward.machine.job import PLAN, Job

if TYPE_CHECKING:
    from planward.machine.transaction import Transaction

ITSELF = "planward"  # who closes an escalation that needs no person any more
NO_TOOL = "(none)"  # as a filter, it finds the escalations that are about no call


@dataclass(frozen=True)
class Action:
    takes: Literal["args", "output", "answer"] | None = None
    calls_again: bool = False  # with fresh attempts
    may_repeat_an_effect: bool = False  # so it is confirmed, and chosen one escalation at a time


ACTIONS = {
    "approve": Action("args", calls_again=True),
    "reject": Action(),
    "answer": Action("answer", calls_again=True),
    "retry": Action("args", calls_again=True),
    "done": Action("output"),
    "resend": Action("args", calls_again=True, may_repeat_an_effect=True),
    "recheck": Action(),
    "skip": Action(),
    "fail": Action(),
    "dismiss": Action(),
}

_NO_EFFECT = ("retry", "done", "skip", "fail")
_MAY_STAND = ("done", "resend", "recheck", "skip", "fail")
OFFERED: dict[str, tuple[str, ...]] = {
    "exhausted": _NO_EFFECT,
    "unauthorized": _NO_EFFECT,
    "failed": _NO_EFFECT,
    "undo_failed": _NO_EFFECT,
    "approval": ("approve", "reject"),
    "question": ("answer", "fail"),
    "in_doubt": _MAY_STAND,
    "unverified": _MAY_STAND,
    "invalid_output": _MAY_STAND,
    "late_effect": ("dismiss",),
    "dead_letter": ("dismiss",),
    "store_rewound": ("dismiss",),
    "plan_stuck": ("dismiss",),
    "schedule_skipped": ("dismiss",),
}
# The reasons of escalations that are in no journal.
OUTSIDE_PLANS = ("dead_letter", "store_rewound", "plan_stuck", "schedule_skipped")


def action_named(name: str) -> Action:
    """One that is not a person's, or not known, does nothing special."""
    return ACTIONS.get(name, Action())


def accepted(reason: str, offered: Collection[str]) -> tuple[str, ...]:
    """`recheck` is taken even where it is not offered, since the tool may have been given a lookup by now."""
    is_unlisted = "resend" in offered and "recheck" in OFFERED[reason] and "recheck" not in offered
    return (*offered, "recheck") if is_unlisted else tuple(offered)


def require_reason(reason: str) -> None:
    if reason not in OFFERED:
        raise PlanwardError("invalid_input", f"There is no reason {quoted(reason)}.{did_you_mean(reason, OFFERED)}")


def is_about(tool: str | None, wanted: str | None) -> bool:
    """Whether an escalation's tool meets a filter: a name, a glob or `NO_TOOL`."""
    return not wanted or (fnmatchcase(tool, wanted) if tool else wanted == NO_TOOL)


def escalate(tx: "Transaction", job: Job | None, reason: str, error: e.Fault | None) -> None:
    """With no job, it is about the plan as a whole."""
    tx.emit(e.Escalated(job.id if job else PLAN, _next_id(tx), reason, error))


def ask(
    tx: "Transaction", job: Job, reason: Literal["approval", "question"], question: str, rules: tuple[e.Rule, ...] = ()
) -> None:
    timeout, named = (tx.spec(job).approval_timeout, rules) if reason == "approval" else (None, None)
    tx.emit(e.Escalated(job.id, _next_id(tx), reason, None, question, timeout and tx.now + timeout, named))


def ask_the_next(tx: "Transaction", approved: e.Escalated) -> None:
    """The same call needs another approver, by the same time."""
    tx.emit(replace(approved, escalation_id=_next_id(tx), follows=(*approved.follows, approved.escalation_id)))


def _next_id(tx: "Transaction") -> str:
    """With the time in it, so that an answer to one that the store has lost cannot resolve its successor."""
    return digest([tx.state.nonce, tx.state.escalations_opened, tx.now])[:16]


def withdraw(tx: "Transaction", job: Job, why: str) -> None:
    """Close the job's escalation, if it has one."""
    if job.escalation_id:
        tx.emit(e.Resolved(job.id, job.escalation_id, "withdraw", ITSELF, why))
