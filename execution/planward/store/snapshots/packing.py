"""Any part of a plan's state as JSON. It goes by the classes' own fields, so a new field is carried with no work here.

A list is a tag, which stands for a class, and then that object's members.
"""

import json
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from planward.contracts.values import Json, digest
from planward.machine import events, job, state, tool_spec

_SCALARS = {str, int, float, bool, type(None)}
_COLLECTIONS = (tuple, list, frozenset, dict)


def _defaults(cls: Any) -> dict[str, Any]:
    """Of each field of a record, in their order."""
    if is_dataclass(cls):
        return {field.name: field.default for field in fields(cls)}
    return {name: cls._field_defaults.get(name, MISSING) for name in cls._fields}


_RECORDS = {
    cls: _defaults(cls)
    for module in (events, job, state, tool_spec)
    for cls in vars(module).values()
    if isinstance(cls, type) and cls.__module__ == module.__name__ and (is_dataclass(cls) or issubclass(cls, tuple))
}
_CLASSES: list[Any] = [*_COLLECTIONS, *_RECORDS]
_TAGS = {cls: tag for tag, cls in enumerate(_CLASSES)}

dumps: Callable[[Json], str] = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode  # it allows Infinity


@cache
def layout() -> str:
    """Another release may fold the same journal into another state, so each reads only its own snapshots."""
    return digest([version("planward"), [[cls.__name__, *names] for cls, names in _RECORDS.items()]])[:8]


def pack(value: Any) -> Json:
    if (cls := type(value)) in _SCALARS:
        return value
    if (defaults := _RECORDS.get(cls)) is not None:
        members = [getattr(value, name) for name in defaults]
        for default in reversed(defaults.values()):
            if members[-1] is not default:
                break
            members.pop()
    elif isinstance(value, str):
        return str(value)
    else:
        members = value.items() if cls is dict else value
    return [_TAGS[cls], *[member if type(member) in _SCALARS else pack(member) for member in members]]


def unpack(packed: Json) -> Any:
    if type(packed) is not list:
        return packed
    cls, members = _CLASSES[packed[0]], [unpack(one) if type(one) is list else one for one in packed[1:]]
    return cls(members) if packed[0] < len(_COLLECTIONS) else cls(*members)
