"""What is checked of a person's command before it is sent or stored."""

from typing import Any

from planward.contracts.errors import PlanwardError
from planward.contracts.values import json_problems


def require_decider(by: str, note: str | None, **data: Any) -> None:
    if not (isinstance(by, str) and by and isinstance(note, str | None)):
        raise PlanwardError("invalid_action", "Say who decides: `by` is a name, and `note` is text.")
    require_json(by=by, note=note, **data)


def require_json(**fields: Any) -> None:
    """Refuse values that the journal could not store as JSON and read back."""
    if problems := list(json_problems(fields)):
        raise PlanwardError.listing("invalid_action", problems)
