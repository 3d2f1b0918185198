"""A journal entry as text: `[commit id, time, [event name, field, …], …]`.

An event's fields, and those of a record inside it, stand in their order, with the last ones left out if they have
their defaults. Names would take a third of a step's memory.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from operator import attrgetter
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from planward.contracts.errors import PlanwardError
from planward.contracts.values import encoder
from planward.machine.events import FORMAT, WIRE_NAMES, Event, Submitted

_CLASSES = {name: cls for cls, name in WIRE_NAMES.items()}


class Entry(NamedTuple):
    commit_id: str
    at: float
    events: Sequence[Event]


def write_entry(entry: Entry) -> str:
    events = [(WIRE_NAMES[type(event)], *_listed(event)) for event in entry.events]
    return "".join(_encode([entry.commit_id, entry.at, *events], 0))


def read_entry(text: str) -> Entry:
    commit_id, at, *written = json.loads(text)
    if any(event[0] not in _CLASSES for event in written):
        raise _too_new()
    events = [_reader(_CLASSES[event[0]])(event[1:]) for event in written]
    if isinstance(events[0], Submitted) and events[0].format > FORMAT:
        raise _too_new()
    return Entry(commit_id, at, events)


def _listed(record: Any) -> tuple[Any, ...]:
    values_of, defaults = _layout(record.__class__)
    values, end = values_of(record), len(defaults)
    while end and values[end - 1] == defaults[end - 1]:
        end -= 1
    return values[:end]


_encode = encoder(_listed, sort_keys=False)


@cache
def _layout(cls: Any) -> tuple[Callable[[Any], tuple[Any, ...]], list[Any]]:
    names = [field.name for field in fields(cls)]
    return attrgetter(*names, "__class__"), [field.default for field in fields(cls)]  # one name would give no tuple


@cache
def _reader(hint: Any) -> Any:
    """A function from JSON to a value of that type, or None if JSON is that already."""
    if get_origin(hint) in (Union, UnionType):
        return next(filter(None, map(_reader, get_args(hint))), None)
    if get_origin(hint) is tuple:
        item = _reader(get_args(hint)[0])
        return (lambda items: tuple(map(item, items))) if item else tuple
    if not (isinstance(hint, type) and is_dataclass(hint)):
        return None
    readers = [_reader(field) for field in get_type_hints(hint).values()]
    nested = [(position, reader) for position, reader in enumerate(readers) if reader]

    def read(values: list[Any]) -> Any:
        for position, reader in nested:
            if position < len(values) and values[position] is not None:
                values[position] = reader(values[position])
        return hint(*values[: len(readers)])  # a later version may have added fields

    return read


def _too_new() -> PlanwardError:
    return PlanwardError("newer_format", "A newer version of Planward wrote this plan's journal. Upgrade to read it.")
