"""What is checked of a person's command before it is sent or stored."""

from datetime import timedelta
from typing import Any

from planward.contracts.durations import parse_duration
from planward.contracts.errors import PlanwardError
from planward.contracts.plan import tenant_named
from planward.contracts.values import json_problems


def require_decider(by: str, note: str | None, **data: Any) -> None:
    if not (isinstance(by, str) and by and isinstance(note, str | None)):
        raise PlanwardError("invalid_action", "Say who decides: `by` is a name, and `note` is text.")
    require_json(by=by, note=note, **data)


def require_switch(pattern: str, tenant: str | None) -> None:
    """An empty one may be a variable that was not set, so it means neither everything nor nothing."""
    if not (isinstance(pattern, str) and pattern.strip()):
        raise PlanwardError("invalid_input", "The pattern is empty. Give a tool's name or a glob, or * for every tool.")
    require_tenant(tenant)


def require_tenant(tenant: str | None) -> None:
    if tenant is not None:
        try:
            tenant_named(tenant)
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None


def duration_given(value: object, name: str) -> timedelta:
    """`name` is that of the option or parameter, for the error."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise PlanwardError("invalid_input", f"{name}: {error}") from None


def require_json(**fields: Any) -> None:
    """Refuse values that the journal could not store as JSON and read back."""
    if problems := list(json_problems(fields)):
        raise PlanwardError.listing("invalid_action", problems)
