"""Many escalations at once: picking, grouping and resolving them, and walking a reviewer through them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click

from planward.cli import views
from planward.cli.terminal import brief, clock, note, plain, say, table
from planward.contracts.commands import duration_given, require_tenant
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.messages import AT_REST, Escalation
from planward.contracts.people import same_person
from planward.contracts.values import parse_json
from planward.machine.escalations import ACTIONS, accepted, action_named, is_about, require_reason
from planward.machine.plan.review import Decision
from planward.service import Service
from planward.text import choices_for, counted, meaning_in_bulk, needs_a_pledge, unseen_amendment, waiting_for_approvers

_SURE = "Have you seen in the service that it did not happen?"
_ASK_FOR = {"output": "What the call would have returned, as JSON", "args": "Amended arguments, all of them, as JSON"}


def select(service: Service, filters: dict[str, Any]) -> list[Escalation]:
    tool, reason, tenant = filters["tool"], filters["reason"], filters["tenant"]
    require_tenant(tenant)  # an empty one, from a shell variable that is not set, must not mean everybody
    if reason:
        require_reason(reason)
    older = duration_given(filters["older_than"], "--older-than") if filters["older_than"] else None
    newer = duration_given(filters["newer_than"], "--newer-than") if filters["newer_than"] else None
    now = datetime.fromtimestamp(service.now(), UTC)
    return [
        one
        for one in (
            _of_tenant(service, tenant)
            if tenant and not filters["plan_id"]
            else service.escalations(filters["plan_id"])
        )
        if is_about(one.tool, tool)
        and reason in (None, one.reason)
        and tenant in (None, one.tenant)
        and (older is None or now - one.timestamp >= older)
        and (newer is None or now - one.timestamp <= newer)
    ]


def _of_tenant(service: Service, tenant: str) -> list[Escalation]:
    counts = service.escalation_groups(tenant)
    return service.escalations_in(list(counts), sum(counts.values()), None).items


def _tenants(escalations: list[Escalation]) -> str | None:
    first, *others = {one.tenant for one in escalations}
    return f"({len(others) + 1:,} tenants)" if others else first


def _why(escalation: Escalation) -> str:
    return brief(escalation.question or (escalation.error.message if escalation.error else ""))


def _reason(escalation: Escalation) -> str:
    """With who has approved, and how many more must."""
    if not escalation.approved_by and escalation.approvals_needed < 2:
        return escalation.reason
    return f"{escalation.reason} ({', '.join(escalation.approved_by) or 'nobody'} + {escalation.approvals_needed})"


def show_list(escalations: list[Escalation]) -> None:
    rows = [
        (e.escalation_id, clock(e.timestamp), _reason(e), e.tenant, e.plan_id, e.step_id, e.tool, _why(e))
        for e in escalations
    ]
    table(("ESCALATION", "OPENED", "REASON", "TENANT", "PLAN", "STEP", "TOOL", "WHY"), rows, optional="TENANT")


def groups(escalations: list[Escalation]) -> list[list[Escalation]]:
    """Escalations with one tool and reason, whose messages differ at most in their ids. The largest group is first."""
    alike = defaultdict(list)
    for one in escalations:
        alike[one.tool, one.reason, re.sub(r"(?<!answered )\b[\w-]*\d[\w-]*", "#", _why(one))].append(one)
    return sorted(alike.values(), key=len, reverse=True)


def show_groups(escalations: list[Escalation]) -> None:
    rows = [
        (1 + len(rest), e.tool, e.reason, _tenants([e, *rest]), clock(e.timestamp), _why(e))
        for e, *rest in groups(escalations)
    ]
    table(("COUNT", "TOOL", "REASON", "TENANT", "OLDEST", "FOR EXAMPLE"), rows, optional="TENANT")


def resolve_all(
    service: Service, escalations: list[Escalation], action: str, dry_run: bool, yes: bool, **details: Any
) -> None:
    if action not in ACTIONS:
        raise PlanwardError("invalid_input", f"There is no action {quoted(action)}.{did_you_mean(action, ACTIONS)}")
    if ACTIONS[action].may_repeat_an_effect:
        message = f"{action} can repeat an effect, so it is chosen one escalation at a time:"
        raise PlanwardError("invalid_input", f"{message} planward escalations resolve ESCALATION_ID {action}")
    fitting = _offering(action, escalations)
    Decision(action, **details).check(fitting[0].reason, (action,))
    tailored = details["args"] is not None or details["output"] is not None
    if tailored and len(fitting) > 1:
        raise PlanwardError(
            "invalid_input", f"--args and --output belong to one call, and {len(fitting)} escalations match."
        )
    (show_list if dry_run or len(fitting) == 1 else show_groups)(fitting)
    lacking = Counter(
        line for one in fitting for line in views.output_warnings(service, one, action, details["output"])
    )
    for warning, count in lacking.most_common(10):
        note(f"In {counted(count, 'escalation')}, {warning}", "yellow")
    choice = f"{action} for {counted(len(fitting), 'escalation')}"
    if dry_run:
        note(f"This would choose {choice}. Nothing was changed.")
        return
    if not yes:
        meanings = (
            choices_for(one, setting)[action] if tailored else meaning_in_bulk(one, action, setting)
            for one in fitting
            for setting in [service.setting(one)]
        )
        note("\n".join(dict.fromkeys(meanings)))
        click.confirm(f"Choose {choice}?", abort=True, err=True)
    _resolve_each(service, fitting, action, details)
    _warn_if_any_needs_a_worker(service, fitting)


def _warn_if_any_needs_a_worker(service: Service, escalations: Iterable[Escalation]) -> None:
    if not service.has_workers():
        statuses = map(service.known_status, {one.plan_id for one in escalations if one.plan_id})
        if moving := next((status for status in statuses if status and status not in AT_REST), None):
            views.warn_if_no_worker(service, moving)


def _offering(action: str, escalations: list[Escalation]) -> list[Escalation]:
    """The escalations that offer the action. Reports the others, and raises if there are none."""
    if not escalations:
        raise PlanwardError("invalid_action", "Nothing was resolved: no open escalation matches.")
    taking = {one.escalation_id: one for one in escalations if action in accepted(one.reason, one.actions)}
    others = Counter((one.reason, ", ".join(one.actions)) for one in escalations if one.escalation_id not in taking)
    for (reason, actions), count in others.items():
        note(f"Left alone: {counted(count, f'{reason} escalation')}, where the choices are {actions}.", "yellow")
    if not (fitting := list(taking.values())):
        raise PlanwardError(
            "invalid_action", f"Nothing was resolved: {action} is not a choice in any matching escalation."
        )
    return fitting


def decide(service: Service, escalation: Escalation, action: str, **details: Any) -> str:
    """Returns the words that confirm it."""
    if is_amended := details.get("args") is not None:
        _require_allowed(service, escalation, details["args"])
    service.decide(escalation.escalation_id, Decision(action, **details))
    return f"Resolved{service.aftermath(escalation, action, is_amended=is_amended)}"


def _require_allowed(service: Service, escalation: Escalation, args: Any) -> None:
    """By the configuration that is at hand. With none, a worker judges the amendment and asks again."""
    from planward.settings import find_config, load_config

    denial = None
    with suppress(PlanwardError):
        denial = find_config() and service.amendment_denial(escalation, args, load_config(secrets=False).gate)
    if denial:
        raise PlanwardError("invalid_action", f"{denial} The escalation is still open.")


def _resolve_each(service: Service, escalations: list[Escalation], action: str, details: dict[str, Any]) -> None:
    """One escalation's refusal does not stop the rest. However it ends, the person is told how many were resolved."""
    resolved = refused = waiting = 0
    try:
        for escalation in escalations:
            try:
                if details["args"] is None and (why := unseen_amendment(escalation, action)):
                    raise PlanwardError("invalid_action", why)
                words = decide(service, escalation, action, **details)
                resolved += 1
                waiting += service.next_approval(escalation) is not None
                if details["args"] is not None:
                    note(words)
            except PlanwardError as error:
                if error.code not in ("already_resolved", "invalid_action", "forbidden"):
                    raise
                of_plan = f" of plan {plain(escalation.plan_id)}" if escalation.plan_id else ""
                note(f"Left alone: {escalation.escalation_id}{of_plan}. {error}", "yellow")
                refused += error.code != "already_resolved"
    finally:
        part = "" if resolved == len(escalations) else f"{resolved:,} of "
        note(f"Resolved {part}{counted(len(escalations), 'escalation')}.")
        if waiting:
            note(waiting_for_approvers(waiting))
    if refused:
        raise PlanwardError(
            "invalid_action", f"Refused, as said above, and still open: {counted(refused, 'escalation')}."
        )


def walk(service: Service, filters: dict[str, Any], by: str) -> None:
    """Ask about each open escalation, including those that open meanwhile."""
    seen: dict[str, Escalation] = {}
    while waiting := [escalation for escalation in select(service, filters) if escalation.escalation_id not in seen]:
        for number, escalation in enumerate(waiting, len(seen) + 1):
            seen[escalation.escalation_id] = escalation
            has_approved = any(same_person(by, name) for name in escalation.approved_by)
            if not has_approved and service.is_open(escalation.escalation_id):
                escalation = service.as_it_stands(escalation)
                say(f"── Escalation {number} " + "─" * 50)
                views.show_escalation(service, escalation)
                if not _ask(service, escalation, by):
                    return
    left = len(select(service, filters))
    note(f"Left for later: {left}" if left else "Nothing waits for a person.")
    if left < len(seen):
        _warn_if_any_needs_a_worker(service, seen.values())


def _ask(service: Service, escalation: Escalation, by: str) -> bool:
    """False if the reviewer quits."""
    while True:
        say()
        action = click.prompt("Your choice", type=click.Choice([*escalation.actions, "later", "quit"]), default="later")
        if action in ("later", "quit"):
            return bool(action == "later")
        if needs_a_pledge(escalation, action) and not click.confirm(_SURE):
            continue
        try:
            details = _details(action)
            if warnings := views.output_warnings(service, escalation, action, details.get("output")):
                note("\n".join(warnings), "yellow")
                if not click.confirm("Go on without?"):
                    continue
            resolved = decide(service, escalation, action, by=by, note=_optional("Why") or None, **details)
        except (PlanwardError, ValueError) as error:
            note(str(error), "red")
            if getattr(error, "code", None) != "already_resolved":
                continue
        else:
            say(resolved, "green")
        say()
        return True


def _details(action: str) -> dict[str, Any]:
    if (field := action_named(action).takes) == "answer":
        return {"answer": click.prompt("Answer")}
    return {field: parse_json(text)} if field and (text := _optional(_ASK_FOR[field])) else {}


def _optional(question: str) -> str:
    return str(click.prompt(f"{question} (or just Enter)", default="", show_default=False)).strip()
