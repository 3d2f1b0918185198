"""What a person can do about an escalation, and for which reasons."""

from dataclasses import dataclass
from typing import Literal

from planward.contracts.errors import PlanwardError, did_you_mean, quoted


@dataclass(frozen=True)
class Action:
    takes: Literal["args", "output", "answer"] | None = None
    calls_again: bool = False  # with fresh attempts
    may_repeat_an_effect: bool = False  # so it is confirmed, and chosen one case at a time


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
}


def action_named(name: str) -> Action:
    """One that is not a person's, or not known, does nothing special."""
    return ACTIONS.get(name, Action())


def require_reason(reason: str) -> None:
    if reason not in OFFERED:
        raise PlanwardError("invalid_input", f"There is no reason {quoted(reason)}.{did_you_mean(reason, OFFERED)}")
