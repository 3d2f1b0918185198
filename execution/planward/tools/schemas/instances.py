"""A validated model's values as JSON, and putting those of an earlier reading back into it.

This reads attributes and not the model's dump, whose serializers may mask, round or leave out what the tool sees.
"""

import base64
import dataclasses
import math
import operator
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

from pydantic import AliasChoices, AliasPath, BaseModel, RootModel, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from planward.contracts.equality import Fields, Spelling, Unordered, are_equal, canonical, in_order
from planward.contracts.errors import Location
from planward.contracts.references import as_text
from planward.contracts.values import DecimalText, Json, encode
from planward.tools.schemas.interface import Invalid, Violation
from planward.tools.schemas.pydantic_json import SECRETS, name_for


class _Opaque(Exception):
    """A value has no form in JSON, as when a validator has turned an id into a row of a database."""


class _Field(NamedTuple):
    attribute: str
    names: list[str]  # that it may be given under. Its value has the first.
    info: FieldInfo


class _Object(Fields):
    def __init__(self, given: Json) -> None:
        super().__init__()
        self.given: dict[str, Json] | None = dict(given) if isinstance(given, dict) else None
        self.private: dict[str, Json] = {}


def value_of(thing: object, given: Json, legacy: bool) -> Json:
    """`given` is the part of the arguments that it was made from, where that is known."""
    match thing:
        case RootModel():
            return value_of(thing.root, given, legacy)
        case _ if _is_a_model(thing):
            return _of_model(thing, given, legacy)
        case Mapping():
            return _of_mapping(thing, given, legacy)
        case set() | frozenset():
            return Unordered(in_order(value_of(item, None, legacy) for item in thing))
        case list() | tuple() | deque():
            parts = given if isinstance(given, list) and len(given) == len(thing) else [None] * len(thing)
            return [value_of(item, part, legacy) for item, part in zip(thing, parts, strict=True)]
        case _ if isinstance(thing, SECRETS):
            return value_of(thing.get_secret_value(), given, legacy)
        case Enum():
            return value_of(thing.value, given, legacy)
    return _of_scalar(thing, legacy)


def discount(value: Json, again: Json, given: Json = None) -> Json:
    """What counts of a value, now that a second reading has given `again`.

    Where the two differ a validator has made something up, such as an id or a salt. What was given counts instead.
    """
    if isinstance(value, _Object) and isinstance(again, _Object):
        value |= {name: item for name, item in value.private.items() if again.private.get(name) != item}
        value.generated |= value.private.keys() & value.keys()
        sent, made_up = value.given or {}, False
        for name, item in list(value.counted.items()):
            if (counts := discount(item, again.counted.get(name), sent.get(name))) is not item:
                value.counted[name], made_up = counts, True
                value.generated.add(name)
            if counts is None and item is not None:
                del value.counted[name]
        if made_up:  # perhaps from arguments that a validator has renamed
            value.counted |= {name: item for name, item in sent.items() if name not in set(value)}
        return given if made_up and value.given is None else value
    if isinstance(value, list) and isinstance(again, list) and len(value) == len(again):
        counts = list(map(discount, value, again))
        return value if all(map(operator.is_, counts, value)) else given
    return value if are_equal(value, again) else given


def restore(thing: Any, earlier: Json, legacy: bool, at: Location = ()) -> Any:
    """Give a fresh reading the values of an earlier one, in place where it can. Raises Invalid if they do not fit."""
    if isinstance(thing, RootModel):
        thing.__dict__["root"] = restore(thing.root, earlier, legacy, at)
        return thing
    if _is_a_model(thing) and isinstance(earlier, dict):
        for field in (field for field in _fields(thing.__class__) if field.names[0] in earlier):
            item = restore(getattr(thing, field.attribute), earlier[field.names[0]], legacy, (*at, field.names[0]))
            object.__setattr__(thing, field.attribute, item)  # past a frozen model's guard, and `validate_assignment`
        for name in _private(thing).keys() & earlier.keys():
            _private(thing)[name] = restore(_private(thing)[name], earlier[name], legacy, at)
        return thing
    if isinstance(thing, dict) and isinstance(earlier, dict) and set(map(name_for, thing)) == earlier.keys():
        for key, item in thing.items():
            thing[key] = restore(item, earlier[name_for(key)], legacy, (*at, name_for(key)))
        return thing
    try:
        if _is_spelled(thing, earlier, legacy):
            return thing
    except _Opaque:
        if not isinstance(thing, list | tuple | deque):
            return thing
    with suppress(ValueError, TypeError, StopIteration):
        restored = _like(thing, earlier, lambda item, part: restore(item, part, legacy, at))
        if isinstance(thing, list | tuple | deque) or _is_spelled(restored, earlier, legacy):
            return restored
    raise Invalid([Violation(at, "The tool now reads this differently than when the call was first prepared.")])


def _like(thing: Any, earlier: Json, restored: Callable[[Any, Json], Any]) -> Any:
    """The earlier value, with the type of the fresh one."""
    if earlier is None:
        return None
    if isinstance(thing, list | tuple | deque):
        items = [restored(item, part) for item, part in zip(thing, earlier, strict=True)]
        return getattr(thing, "_make", type(thing))(items)
    if isinstance(thing, set | frozenset):
        return type(thing)(restored(next(iter(thing)), part) for part in earlier)
    if isinstance(thing, SECRETS):
        return type(thing)(restored(thing.get_secret_value(), earlier))
    if isinstance(thing, bytes):
        return base64.b64decode(earlier)
    if isinstance(thing, datetime) and thing.tzinfo:  # JSON has the offset, and not the zone
        return datetime.fromisoformat(earlier).astimezone(thing.tzinfo)
    if isinstance(thing, Mapping) or _is_a_model(thing):
        raise ValueError("It has other fields.")
    return TypeAdapter(type(thing)).validate_json(encode(earlier), strict=True)


def _is_spelled(thing: object, text: Json, legacy: bool) -> bool:
    return encode(value_of(thing, None, legacy), sort_keys=True) == encode(text, sort_keys=True)


def _of_model(model: Any, given: Json, legacy: bool) -> _Object:
    found, fields = _Object(given), _fields(model.__class__)
    sent = found.given or {}
    unknown = sent.keys() - {name for field in fields for name in field.names}
    found.aliases = {name: sent[name] for name in unknown}
    for field in fields:
        name, used = field.names[0], [name for name in field.names if name in sent]
        if used:
            sent[name] = sent.pop(used[0])
        try:
            found[name] = item = value_of(getattr(model, field.attribute), sent.get(name), legacy)
        except _Opaque:
            found[name] = item = _dumped(model, field, sent.get(name))
            found.counted |= {name: sent[name] for name in unknown}
        found.aliases |= dict.fromkeys([*used, field.info.serialization_alias or field.attribute], item)
        was_set = field.attribute in model.model_fields_set if isinstance(model, BaseModel) else used or unknown
        if field.info.default_factory and not was_set and (isinstance(model, BaseModel) or found.given is not None):
            found.generated |= set() if _is_empty(item) else {name}
        elif not _is_its_default(item, field.info, legacy):
            found.counted[name] = item
    for name, computed in type(model).model_computed_fields.items() if isinstance(model, BaseModel) else ():
        with suppress(Exception):  # only a reference to it is the worse for that
            found.aliases[computed.alias or name] = value_of(getattr(model, name), None, legacy)
    for name, item in _private(model).items():
        with suppress(_Opaque):
            found.private[name] = value_of(item, None, legacy)
    return found


def _of_mapping(mapping: Mapping[Any, Any], given: Json, legacy: bool) -> _Object:
    found = _Object(given)
    for key, item in mapping.items():
        name = name_for(key)
        found[name] = value_of(item, (found.given or {}).get(name), legacy)
        found.counted[as_text(canonical(value_of(key, None, legacy)))] = found[name]
    return found


def _of_scalar(thing: object, legacy: bool) -> Json:
    if isinstance(thing, Decimal) or (isinstance(thing, float) and not math.isfinite(thing)):
        return DecimalText(Decimal(thing))
    if isinstance(thing, bytes | bytearray):
        text = base64.b64encode(thing).decode()
        with suppress(UnicodeDecodeError):
            return Spelling.of(thing.decode(), text) if legacy else text
        return text
    if isinstance(thing, Iterator):  # reading it would use it up
        raise _Opaque
    try:
        plain = to_jsonable_python(thing)
    except ValueError:
        raise _Opaque from None
    return Spelling.of_instant(plain, thing) if isinstance(thing, datetime) and thing.tzinfo else plain


def _dumped(model: object, field: _Field, given: Json) -> Json:
    """What its author's serializer makes of an opaque value, or else what it was made from."""
    if isinstance(model, BaseModel) and not isinstance(getattr(model, field.attribute), Iterator):
        with suppress(ValueError, KeyError):
            return model.model_dump(mode="json", include={field.attribute}, by_alias=False)[field.attribute]
    return given


def _is_its_default(item: Json, info: FieldInfo, legacy: bool) -> bool:
    """Of what factories make, only an empty collection is taken for a constant."""
    if info.is_required() or (
        info.default_factory and (info.default_factory_takes_validated_data or not _is_empty(item))
    ):
        return False
    try:
        return are_equal(item, value_of(info.get_default(call_default_factory=True), None, legacy))
    except _Opaque:
        return item is None


def _is_empty(item: Json) -> bool:
    return canonical(item) in ([], {})


def _is_a_model(thing: object) -> bool:
    return isinstance(thing, BaseModel) or (dataclasses.is_dataclass(thing) and not isinstance(thing, type))


def _private(model: object) -> dict[str, Any]:
    return getattr(model, "__pydantic_private__", None) or {}


@cache
def _fields(cls: Any) -> list[_Field]:
    infos: dict[str, FieldInfo] = getattr(cls, "__pydantic_fields__", None) or {
        field.name: FieldInfo.from_annotated_attribute(Any, field) for field in dataclasses.fields(cls)
    }
    found = []
    for attribute, info in infos.items():
        alias = info.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        paths = [choice.path if isinstance(choice, AliasPath) else [choice] for choice in choices if choice]
        found += (
            [] if info.init_var else [_Field(attribute, [*(str(p[0]) for p in paths if len(p) == 1), attribute], info)]
        )
    return found
