"""Many escalations at once: picking, grouping and resolving them, and walking a reviewer through them."""

import re
from collections import Counter, defaultdict
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

import click

from planward.cli import describing
from planward.cli.session import Session
from planward.cli.terminal import brief, clock, note, plain, say, table
from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import Escalation
from planward.contracts.values import parse_json
from planward.machine.actions import action_named, require_reason
from planward.store import escalations
from planward.wording import CHOICES

_SURE = "Have you seen in the service that it did not happen?"
_ASK_FOR = {"output": "What the call would have returned, as JSON", "args": "Amended arguments, all of them, as JSON"}


def select(session: Session, filters: dict[str, Any]) -> list[Escalation]:
    tool, reason = filters["tool"], filters["reason"]
    if reason:
        require_reason(reason)
    try:
        older, newer = (parse_duration(filters[age]) if filters[age] else None for age in ("older_than", "newer_than"))
    except ValueError as error:
        raise PlanwardError("invalid_input", str(error)) from None
    now = datetime.fromtimestamp(session.connection.now(), UTC)
    return [
        case
        for case in session.escalations(filters["plan_id"])
        if (not tool or (case.tool and fnmatchcase(case.tool, tool)))
        and reason in (None, case.reason)
        and (older is None or now - case.timestamp >= older)
        and (newer is None or now - case.timestamp <= newer)
    ]


def gist(case: Escalation) -> str:
    return brief(case.question or (case.error.message if case.error else ""))


def show_list(cases: list[Escalation]) -> None:
    rows = [(c.escalation_id, clock(c.timestamp), c.reason, c.plan_id, c.step_id, c.tool, gist(c)) for c in cases]
    table(("ESCALATION", "OPENED", "REASON", "PLAN", "STEP", "TOOL", "WHY"), rows)


def groups(cases: list[Escalation]) -> list[list[Escalation]]:
    """Cases with one tool and reason, whose messages differ at most in their ids. The largest group is first."""
    alike = defaultdict(list)
    for case in cases:
        alike[case.tool, case.reason, re.sub(r"(?<!answered )\b[\w-]*\d[\w-]*", "#", gist(case))].append(case)
    return sorted(alike.values(), key=len, reverse=True)


def show_groups(cases: list[Escalation]) -> None:
    rows = [
        (len(group), group[0].tool, group[0].reason, clock(group[0].timestamp), gist(group[0]))
        for group in groups(cases)
    ]
    table(("CASES", "TOOL", "REASON", "OLDEST", "FOR EXAMPLE"), rows)


def resolve_all(
    session: Session, cases: list[Escalation], action: str, dry_run: bool, yes: bool, **details: Any
) -> None:
    if action_named(action).may_repeat_an_effect:
        raise PlanwardError("invalid_input", f"{action} can repeat an effect, so it is chosen one case at a time.")
    fitting = [case for case in cases if action in case.actions]
    for reason, count in Counter(case.reason for case in cases if action not in case.actions).items():
        note(f"Left alone, since {plain(action)} does not resolve {reason}: {count}", "yellow")
    if not fitting:
        raise PlanwardError("invalid_action", f"No open escalation matches and takes {quoted(action)}.")
    if len(fitting) > 1 and (details["args"] is not None or details["output"] is not None):
        raise PlanwardError("invalid_input", f"--args and --output belong to one call, and {len(fitting)} cases match.")
    (show_list if dry_run or len(fitting) == 1 else show_groups)(fitting)
    if dry_run:
        note(f"This would {action} these {len(fitting)}. Nothing was changed.")
        return
    if not yes:
        click.confirm(f"{CHOICES[action]} Do that for these {len(fitting)}?", abort=True, err=True)
    refused = 0
    for case in fitting:
        try:
            session.resolve(case.escalation_id, action, **details)
        except PlanwardError as error:
            if error.code not in ("already_resolved", "invalid_action"):
                raise
            note(f"{case.escalation_id}: {error}", "yellow")
            refused += error.code == "invalid_action"
    if refused:
        raise PlanwardError("invalid_action", f"{refused} of {len(fitting)} are still open.")
    note(f"Resolved {len(fitting)}.")
    session.warn_if_no_worker()


def walk(session: Session, filters: dict[str, Any], by: str) -> None:
    """Ask about each open case, including those that open meanwhile."""
    seen: set[str] = set()
    while waiting := [case for case in select(session, filters) if case.escalation_id not in seen]:
        for number, case in enumerate(waiting, len(seen) + 1):
            seen.add(case.escalation_id)
            if escalations.is_open(session.connection, case.escalation_id):
                say(f"── Case {number} " + "─" * 50)
                describing.show_case(session, case)
                if not _ask(session, case, by):
                    return
    left = len(select(session, filters))
    note(f"Left for later: {left}" if left else "Nothing waits for a person.")
    if left < len(seen):
        session.warn_if_no_worker()


def _ask(session: Session, case: Escalation, by: str) -> bool:
    """False if the reviewer has had enough."""
    while True:
        say()
        action = click.prompt("Your choice", type=click.Choice([*case.actions, "later", "quit"]), default="later")
        if action in ("later", "quit"):
            return bool(action == "later")
        if action_named(action).may_repeat_an_effect and not click.confirm(_SURE):
            continue
        try:
            details = _details(action)
            session.resolve(case.escalation_id, action, by=by, note=_optional("Why") or None, **details)
        except (PlanwardError, ValueError) as error:
            note(str(error), "red")
            if getattr(error, "code", None) != "already_resolved":
                continue
        else:
            say("Resolved.", "green")
        say()
        return True


def _details(action: str) -> dict[str, Any]:
    if (field := action_named(action).takes) == "answer":
        return {"answer": click.prompt("Answer")}
    return {field: parse_json(text)} if field and (text := _optional(_ASK_FOR[field])) else {}


def _optional(question: str) -> str:
    return str(click.prompt(f"{question} (or just Enter)", default="", show_default=False)).strip()
