"""Giving a freshly validated model the values of an earlier reading, such as the UUID that a default generated then.

What differs is copied and not changed in place, since a default or a validator's result may be shared with other calls.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from datetime import datetime
from typing import Any

from pydantic import RootModel, TypeAdapter

from planward.contracts.equality import PRIVATE, rank, with_private
from planward.contracts.values import Json, encode
from planward.tools.schemas.instances import (
    COLLECTIONS,
    Field,
    Opaque,
    Place,
    field_value,
    fields_of,
    is_a_model,
    is_cached,
    private_values,
    value_of,
)
from planward.tools.schemas.interface import Invalid, Violation
from planward.tools.schemas.pydantic_json import SECRETS, name_for

_CANNOT = "The tool cannot be given the value that this had at first. Generate a plain value, such as text or a UUID."


def restore(model: Any, earlier: Json, given: Json, place: Place) -> Any:
    """Raises Invalid if the model cannot hold those values."""
    if isinstance(model, RootModel):
        return _restore_field(model, fields_of(model)[0], earlier, given, place)
    for field in fields_of(model):
        if field.names[0] in earlier:
            sent = next((given[name] for name in field.names if isinstance(given, dict) and name in given), None)
            model = _restore_field(model, field, earlier[field.names[0]], sent, place)
    return _restore_private(model, earlier[PRIVATE], place) if PRIVATE in earlier else model


def _restore_private(model: Any, earlier: Json, place: Place) -> Any:
    """Those that a deploy has taken away are passed over."""
    model = _copied(model)
    attributes = [name for name in earlier if name in (getattr(model, "__pydantic_private__", None) or ())]
    computed = [name for name in earlier if is_cached(model, name)]
    for name in (*attributes, *computed):  # in this order, since a computed field may read an attribute
        with suppress(Exception):  # from the user's types, and the check below will tell
            home = vars(model) if name in computed else model.__pydantic_private__
            home[name] = _like(getattr(model, name), earlier[name], None, place)
    restored = private_values(model, place)
    if lost := [name for name in (*attributes, *computed) if not _holds(restored.get(name), earlier[name])]:
        raise Invalid(Violation((name,), _CANNOT) for name in lost)
    return model


def _restore_field(model: Any, field: Field, earlier: Json, given: Json, place: Place) -> Any:
    if _holds(field_value(model, field, given, place), earlier):
        return model
    model, fresh = _copied(model), getattr(model, field.attribute, None)
    for rebuild in _ways(fresh, field, earlier, given, place.within(model, field)):
        with suppress(Exception):  # from the user's types, and the next way may do
            object.__setattr__(model, field.attribute, rebuild())  # past a frozen model's guard and its validators
            if _holds(field_value(model, field, given, place), earlier):
                return model
    raise Invalid([Violation((field.names[0],), _CANNOT)])


def _ways(fresh: Any, field: Field, earlier: Json, given: Json, place: Place) -> Iterator[Callable[[], Any]]:
    yield lambda: _like(fresh, earlier, given, place)
    yield lambda: TypeAdapter(field.info.annotation or Any).validate_json(encode(earlier), strict=True)
    yield lambda: type(fresh)(earlier)  # an id class of the user's own


def _like(fresh: Any, earlier: Json, given: Json, place: Place) -> Any:
    """The earlier value, in the types of the fresh one."""
    if earlier is None:
        return None
    if is_a_model(fresh):
        return restore(fresh, earlier, given, place)
    if isinstance(fresh, dict):
        restored, parts = copy(fresh), given if isinstance(given, dict) else {}
        for key, item in fresh.items():
            if name_for(key) in earlier:  # of a private one, only what was generated is journaled
                restored[key] = _like(item, earlier[name_for(key)], parts.get(name_for(key)), place)
        return restored
    if isinstance(fresh, COLLECTIONS):
        items = list(fresh)
        if isinstance(fresh, set | frozenset):
            given = None
            items.sort(key=lambda item: rank(value_of(item, None, place)))
        sources = given if isinstance(given, list) and len(given) == len(fresh) else [None] * len(fresh)
        items = [_like(*parts, place) for parts in zip(items, earlier, sources, strict=True)]
        return getattr(fresh, "_make", type(fresh))(items)
    with suppress(Opaque):
        if _holds(value_of(fresh, given, place), earlier):
            return fresh
    if isinstance(fresh, SECRETS):
        return type(fresh)(_like(fresh.get_secret_value(), earlier, None, place))
    if isinstance(fresh, bytes):
        return bytes.fromhex(earlier) if place.bytes_as == "hex" else base64.b64decode(earlier)
    if isinstance(fresh, datetime) and fresh.tzinfo:  # JSON has the offset, and not the zone
        return datetime.fromisoformat(earlier).astimezone(fresh.tzinfo)
    return TypeAdapter(type(fresh)).validate_json(encode(earlier), strict=True)


def _holds(value: Json, earlier: Json) -> bool:
    """Whether a value is the earlier one. A deploy may have given its models more fields."""

    def covers(now: Json, then: Json) -> bool:
        if isinstance(now, dict) and isinstance(then, dict):
            return all(name in now and covers(now[name], item) for name, item in then.items())
        if isinstance(now, list) and isinstance(then, list):
            return len(now) == len(then) and all(map(covers, now, then))
        return encode(now) == encode(then)

    return covers(with_private(value), earlier)


def _copied(model: Any) -> Any:
    """With nothing cached from the values that are about to be replaced."""
    model = copy(model)
    for name in list(getattr(model, "__dict__", ())):
        if is_cached(model, name):
            del model.__dict__[name]
    return model
