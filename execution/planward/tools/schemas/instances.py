"""A validated model's values as JSON.

This reads attributes and not the model's dump, whose serializers may mask, round or leave out what the tool sees.
"""

import base64
import dataclasses
import inspect
import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import AliasChoices, AliasPath, BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, PydanticUndefined, to_jsonable_python

from planward.contracts.equality import Fields, Spelling, Unordered, are_equal, canonical, in_order
from planward.contracts.references import as_text
from planward.contracts.values import DecimalText, Json, is_simple, json_problems
from planward.tools.schemas.pydantic_json import SECRETS, name_for

COLLECTIONS = (list, tuple, deque, set, frozenset)


class Opaque(Exception):
    """A value has no form in JSON, as when a validator has turned an id into a row of a database."""


class Field(NamedTuple):
    attribute: str
    names: list[str]  # that it may be given under. Its value has the first.
    info: FieldInfo
    models: frozenset[type]  # those that its annotation names


class Place(NamedTuple):
    """Where in the arguments a value stands."""

    bytes_as: str  # as pydantic's `val_json_bytes`
    runs_own_code: bool  # a validator may have been at work
    models: frozenset[type] = frozenset()  # those that are expected here
    above: tuple[int, ...] = ()  # the ids of the models around it, to notice a cycle

    def within(self, model: object, field: Field) -> "Place":
        bytes_as = getattr(model, "model_config", {}).get("val_json_bytes", self.bytes_as)
        return Place(bytes_as, self.runs_own_code, field.models, (*self.above, id(model)))


class Object(Fields):
    """A model or a dict, with what it was made from."""

    def __init__(self, given: Json) -> None:
        super().__init__()
        self.given: dict[str, Json] | None = dict(given) if isinstance(given, dict) else None
        self.computed: dict[str, str] = {}  # of each cached computed field in `private`, the name that references use

    def count_cleared(self) -> None:
        """A validator may have cleared an argument after moving it into a field that does not count."""
        given = (self.given or {}).items()
        self.counted |= {name: item for name, item in given if item and self.get(name, item) in (None, "", [], {})}


def value_of(thing: object, given: Json, place: Place) -> Json:
    """`given` is the part of the arguments that it was made from, where that is known."""
    match thing:
        case _ if is_simple(thing):
            return thing
        case _ if getattr(type(thing), "__pydantic_root_model__", False):
            return field_value(thing, fields_of(thing)[0], given, place)
        case _ if is_a_model(thing):
            return _of_model(thing, given, place)
        case Mapping():
            return _of_mapping(thing, given, place)
        case set() | frozenset():
            return Unordered(in_order(value_of(item, None, place) for item in thing))
        case list() | tuple() | deque():
            parts = given if isinstance(given, list) and len(given) == len(thing) else [None] * len(thing)
            return [value_of(item, part, place) for item, part in zip(thing, parts, strict=True)]
        case _ if isinstance(thing, SECRETS):
            return value_of(thing.get_secret_value(), given, place)
        case Enum():
            return value_of(thing.value, given, place)
    return _of_scalar(thing, place.bytes_as)


def field_value(model: Any, field: Field, given: Json, place: Place) -> Json:
    try:
        return value_of(getattr(model, field.attribute, None), given, place.within(model, field))
    except Opaque:
        return _stand_in(model, field, given)


def private_values(model: Any, place: Place) -> dict[str, Json]:
    """Its private attributes and cached computed fields, as far as they are data."""
    if not isinstance(model, BaseModel):
        return {}
    found: dict[str, Json] = {}
    place = place._replace(models=frozenset(), above=(*place.above, id(model)))
    for name, item in (model.__pydantic_private__ or {}).items():
        # A model that no factory has made is apt to be a parent or a sibling.
        has_a_factory = getattr(model.__private_attributes__.get(name), "default_factory", None)
        found |= _data_in({name: item}, place, with_models=bool(has_a_factory))
    for name in filter(lambda name: is_cached(model, name), type(model).model_computed_fields):
        with suppress(Exception):  # only a reference to it is the worse for that
            found[name] = value_of(getattr(model, name), None, place)
    return found


def is_cached(model: object, name: str) -> bool:
    return isinstance(inspect.getattr_static(type(model), name, None), cached_property)


def is_a_model(thing: object) -> bool:
    return isinstance(thing, BaseModel) or (dataclasses.is_dataclass(thing) and not isinstance(thing, type))


def fields_of(model: Any) -> list[Field]:
    return _fields(model.__class__)


def _of_model(model: Any, given: Json, place: Place) -> Object:
    if id(model) in place.above:
        raise Opaque
    if flat := _of_flat_model(model, given, place):
        return flat
    found, fields = Object(given), fields_of(model)
    sent = found.given or {}
    found.aliases = {name: sent[name] for name in sent.keys() - {name for field in fields for name in field.names}}
    unknown, found.private = dict(found.aliases), private_values(model, place)
    if not isinstance(model, BaseModel) or model.__pydantic_custom_init__ or model.__pydantic_private__:
        found.counted |= unknown  # they may have gone somewhere other than a field
    for field in fields:
        name, used = field.names[0], [name for name in field.names if name in sent]
        if used:
            sent[name] = sent.pop(used[0])
        within = place.within(model, field)
        try:
            found[name] = counts = value_of(getattr(model, field.attribute, None), sent.get(name), within)
        except Opaque:
            found[name] = _stand_in(model, field, sent.get(name))
            counts = sent.get(name, found[name])  # since its serializer may round it
            found.counted |= unknown
        found.aliases |= dict.fromkeys([*used, field.info.serialization_alias or field.attribute], found[name])
        found.names |= dict.fromkeys([field.info.serialization_alias or name, *field.names], name)
        if isinstance(model, BaseModel):
            was_set = field.attribute in model.model_fields_set
        else:
            was_set = bool(used or unknown or found.given is None)
        was_set = was_set or (place.runs_own_code and _was_filled(counts, field.info, within))
        if not used and (was_set or field.info.default_factory_takes_validated_data):
            found.derived.add(name)
        if field.info.default_factory and not was_set:
            found.generated |= set() if _is_empty(counts) else {name}
        elif not _is_its_default(counts, field.info, within):
            found.counted[name] = counts
    if found.generated and (found.generated & found.derived or _is_set_unseen(model)):
        found.count_cleared()
    if place.models - {type(model)}:  # of a union, whose members may differ in nothing but their defaults
        tags = {field.names[0]: found[field.names[0]] for field in fields if _is_a_tag(field.info.annotation)}
        found.counted |= tags or {"__class__": type(model).__name__}
    if isinstance(model, BaseModel):
        _add_computed(found, model, place._replace(above=(*place.above, id(model))))
        for name, item in (model.__pydantic_private__ or {}).items():
            declared = model.__private_attributes__.get(name)
            if not (declared and (declared.default_factory or declared.default is item)):
                found.derived.add(name)
    return found


def _of_flat_model(model: Any, given: Json, place: Place) -> Object | None:
    """What `_of_model` gives for the usual arguments: scalars that are given or have their defaults. Else None."""
    defaults = _defaults_if_flat(cls := model.__class__)
    if defaults is None or place.runs_own_code or place.models - {cls} or type(given) is not dict:
        return None
    if not (defaults.keys() >= given.keys() == model.__pydantic_fields_set__):
        return None
    found = Object(given)
    for name, default in defaults.items():
        if not is_simple(item := getattr(model, name, None)):
            return None
        found[name] = found.aliases[name] = item
        found.names[name] = name
        if default is PydanticUndefined or not (item is default or are_equal(item, default)):
            found.counted[name] = item
    return found


@cache
def _defaults_if_flat(cls: type) -> dict[str, Json] | None:
    """By field, for a model with no alias, factory or private part. A required field has PydanticUndefined."""
    if not issubclass(cls, BaseModel) or cls.__pydantic_custom_init__:
        return None
    if cls.__private_attributes__ or cls.model_computed_fields:
        return None
    for attribute, names, info, _ in _fields(cls):
        has_an_alias = names != [attribute] or info.validation_alias or info.serialization_alias
        if has_an_alias or not (info.is_required() or is_simple(info.default)):
            return None
    return {field.attribute: field.info.default for field in _fields(cls)}


def _add_computed(found: Object, model: BaseModel, place: Place) -> None:
    for name, computed in type(model).model_computed_fields.items():
        with suppress(Exception):  # only a reference to it is the worse for that
            item, again = (value_of(getattr(model, name), None, place) for _ in range(2))
            if item == again and not any(json_problems(item)):  # otherwise the tool will see yet another
                found.aliases[computed.alias or name] = item
        if name in found.private:
            found.computed[name] = computed.alias or name


def _data_in(mapping: Mapping[Any, Any], place: Place, with_models: bool) -> dict[str, Json]:
    """Without the clients and the like, which have no form in JSON."""
    found: dict[str, Json] = {}
    for key, item in mapping.items():
        with suppress(Opaque, PydanticSerializationError, TypeError, RecursionError):
            if isinstance(item, dict):
                found[name_for(key)] = _data_in(item, place, with_models)
            elif with_models or not _holds_a_model(item):
                found[name_for(key)] = value_of(item, None, place)
    return found


def _holds_a_model(thing: object) -> bool:
    parts = thing.values() if isinstance(thing, Mapping) else thing if isinstance(thing, COLLECTIONS) else ()
    return is_a_model(thing) or any(map(_holds_a_model, parts))


def _of_mapping(mapping: Mapping[Any, Any], given: Json, place: Place) -> Object:
    found = Object(given)
    for key, item in mapping.items():
        counts_as, name = as_text(canonical(value_of(key, None, place))), name_for(key)
        found[name] = found.counted[counts_as] = value_of(item, (found.given or {}).get(name), place)
    return found


def _of_scalar(thing: object, bytes_as: str) -> Json:
    if isinstance(thing, Decimal) or (isinstance(thing, float) and not math.isfinite(thing)):
        return DecimalText(Decimal(thing))
    if isinstance(thing, bytes | bytearray):
        text = base64.b64encode(thing).decode()
        with suppress(UnicodeDecodeError):
            return (
                text
                if bytes_as == "base64"
                else Spelling.of(thing.hex() if bytes_as == "hex" else thing.decode(), text)
            )
        return text
    if isinstance(thing, Iterator):  # reading it would use it up
        raise Opaque
    try:
        plain = to_jsonable_python(thing)
    except (ValueError, PydanticSerializationError):
        raise Opaque from None
    return Spelling.of_instant(plain, thing) if isinstance(thing, datetime) and thing.tzinfo else plain


def _stand_in(model: object, field: Field, given: Json) -> Json:
    """For an opaque value: what its author's serializer makes of it, what it was made from, or its own text."""
    thing = getattr(model, field.attribute)
    if isinstance(model, BaseModel) and not isinstance(thing, Iterator):
        with suppress(ValueError, KeyError, PydanticSerializationError):
            return model.model_dump(mode="json", include={field.attribute}, by_alias=False)[field.attribute]
    has_text = any("__str__" in vars(cls) for cls in type(thing).__mro__[:-1]) and not is_a_model(thing)
    return str(thing) if given is None and has_text else given


def _is_its_default(item: Json, info: FieldInfo, place: Place) -> bool:
    """Of what factories make, only an empty collection is taken for a constant."""
    is_generated = info.default_factory and (info.default_factory_takes_validated_data or not _is_empty(item))
    if info.is_required() or is_generated:
        return False
    try:
        return are_equal(item, value_of(info.get_default(call_default_factory=True), None, place))
    except Opaque:
        return item is None


def _was_filled(item: Json, info: FieldInfo, place: Place) -> bool:
    """Whether a validator has added to a collection that a factory made, which pydantic does not note."""

    def outline(value: Json) -> Json:  # leaves out the values, since the factory may read a clock
        if isinstance(value, dict):
            return {name: outline(part) for name, part in value.items()}
        return list(map(outline, value)) if isinstance(value, list) else value in (None, "")

    if not (info.default_factory and isinstance(item, dict | list)) or info.default_factory_takes_validated_data:
        return False
    with suppress(Opaque):
        made = value_of(info.get_default(call_default_factory=True), None, place)
        return bool(outline(canonical(item)) != outline(canonical(made)))
    return False


def _is_set_unseen(model: object) -> bool:
    """Whether a validator would set a field without pydantic's noting it."""
    return not isinstance(model, BaseModel) or bool(model.model_config.get("frozen"))


def _is_empty(item: Json) -> bool:
    return canonical(item) in ([], {})


def _is_a_tag(annotation: object) -> bool:
    return get_origin(annotation) is Literal and len(get_args(annotation)) == 1


@cache
def _fields(cls: Any) -> list[Field]:
    infos: dict[str, FieldInfo] | None = getattr(cls, "__pydantic_fields__", None)
    if infos is None:
        infos = {one.name: FieldInfo.from_annotated_attribute(one.type, one) for one in dataclasses.fields(cls)}  # type: ignore[arg-type]
    found = []
    for attribute, info in infos.items():
        alias = info.validation_alias
        choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
        paths = [choice.path if isinstance(choice, AliasPath) else [choice] for choice in choices if choice]
        names = [*(str(path[0]) for path in paths if len(path) == 1), attribute]
        found += [] if info.init_var else [Field(attribute, names, info, _models_in(info.annotation))]
    return found


def _models_in(hint: Any, aliases: tuple[object, ...] = ()) -> frozenset[type]:
    if isinstance(hint, type) and (issubclass(hint, BaseModel) or dataclasses.is_dataclass(hint)):
        return frozenset([hint])
    is_alias = type(hint).__name__ == "TypeAliasType" and hint not in aliases
    parts = [hint.__value__] if is_alias else get_args(hint)
    return frozenset().union(*(_models_in(part, (*aliases, hint) if is_alias else aliases) for part in parts))
