"""A journal entry as text: `[commit id, time, [event name, fields], …]`, with defaults left out."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from planward.contracts.errors import PlanwardError
from planward.contracts.values import encode
from planward.machine.events import FORMAT, Event, Submitted

_CLASSES = {cls.__name__: cls for cls in get_args(Event)}


@dataclass(frozen=True, slots=True)
class Entry:
    commit_id: str
    at: float
    events: Sequence[Event]


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_CLASSES[name])


def fields_of(event: Event) -> dict[str, Any]:
    fields: dict[str, Any] = _adapter(type(event).__name__).dump_python(event, mode="json", exclude_defaults=True)
    return fields


def write_entry(entry: Entry) -> str:
    return encode([entry.commit_id, entry.at, *([type(event).__name__, fields_of(event)] for event in entry.events)])


def read_entry(text: str) -> Entry:
    commit_id, at, *written = json.loads(text)
    if any(name not in _CLASSES for name, _ in written):
        raise _too_new()
    events = [_adapter(name).validate_python(fields) for name, fields in written]
    if any(isinstance(event, Submitted) and event.format > FORMAT for event in events):
        raise _too_new()
    return Entry(commit_id, at, events)


def _too_new() -> PlanwardError:
    return PlanwardError("newer_format", "A newer version of Planward wrote this plan's journal. Upgrade to read it.")
