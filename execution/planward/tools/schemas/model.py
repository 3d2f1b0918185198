"""A contract that is a pydantic model."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from planward.contracts.errors import Location, did_you_mean, quoted
from planward.contracts.options import sentence
from planward.contracts.values import Json, encode
from planward.tools.schemas import instances, made_up, pydantic_json
from planward.tools.schemas.interface import Invalid, Reading, Violation
from planward.tools.schemas.json_schema import COMPOSED, JsonSchema, sensitive_fields
from planward.tools.schemas.restoring import restore

T = TypeVar("T")


class Returned(RootModel[T]):
    """A function's return type that is no model, though it may hold some."""


class ModelSchema:
    def __init__(self, model: type[BaseModel], lacks: str, is_input: bool) -> None:
        self.model, self._lacks, self._is_input = model, lacks, is_input

    def violations(self, data: Json, *, legacy: bool = False) -> list[Violation]:
        try:
            self._validate(data, legacy)
        except Invalid as invalid:
            return invalid.violations
        return []

    def read(self, given: Json, *, earlier: Json = None, legacy: bool = False) -> Reading:
        # Always from what was given, so that no validator meets its own result.
        instance = self._validate(given, legacy)
        place = instances.Place("utf8" if legacy else "base64", pydantic_json.runs_own_code(self.model))
        earlier, known = made_up.split(earlier)
        if earlier is not None:
            instance = restore(instance, earlier, given, place)
        value = instances.value_of(instance, given, place)
        if place.runs_own_code:  # only a second reading shows what a validator makes up
            made_up.mark(value, instances.value_of(self._validate(given, legacy), given, place), earlier, known, legacy)
        return Reading(instance, value)

    def as_output(self, reply: Json, *, legacy: bool = False) -> Json:
        try:
            instance = self._validate(reply, legacy)
        except Invalid as invalid:
            # A stub or a lookup may give the published form, whose names the model need not be able to read.
            only_names = all(violation.of_names for violation in invalid.violations)
            if only_names and not JsonSchema(self.json_schema(), self._lacks, closed=False).violations(reply):
                return reply
            raise
        with suppress(Exception):  # from a serializer or a computed field, and the reply is valid without them
            return _with_missing(reply, pydantic_json.dump(instance, legacy))
        return reply

    def describes(self, value: object) -> bool:
        if issubclass(self.model, Returned) and _holds_a_model(value):
            with suppress(Exception):  # reading its dump will say what is wrong
                return bool(self.model.model_validate(value, strict=True))
        return isinstance(value, self.model)

    def validators(self) -> frozenset[object]:
        return pydantic_json.validators(self.model)

    def secret_fields(self) -> set[str]:
        return sensitive_fields(self.json_schema()) | pydantic_json.secret_fields(self.model)

    def json_schema(self) -> dict[str, Any]:
        schema = pydantic_json.json_schema(self.model, "validation" if self._is_input else "serialization")
        if not self._is_input:
            return schema
        if "properties" not in schema and COMPOSED & schema.keys():  # it is recursive, or a union
            return schema | {"unevaluatedProperties": False}
        return schema | ({"additionalProperties": False} if "properties" in schema else {})

    def _validate(self, data: Json, legacy: bool) -> BaseModel:
        try:
            validator = pydantic_json.validator(self.model, legacy)
            instance: BaseModel = validator.validate_json(encode(data), extra="forbid" if self._is_input else None)
        except ValidationError as error:
            raise Invalid(self._explain(error, data)) from None
        except Exception as error:
            raise Invalid([Violation((), f"A validator raised {type(error).__name__}.")]) from None
        return instance

    def _explain(self, error: ValidationError, data: Json) -> Iterator[Violation]:
        for line in pydantic_json.errors_in(error):
            location = _within(data, line["loc"])
            whole = len(location) >= len(line["loc"]) - (line["type"] == "missing")
            if line["type"] == "extra_forbidden":
                name, names = line["loc"][-1], (field.alias or own for own, field in self.model.model_fields.items())
                hint = did_you_mean(name, names) if len(location) == 1 else ""
                yield Violation(location, f"{self._lacks} {quoted(name)}.{hint}", whole)
            elif line["type"] == "missing" and whole:
                yield Violation(line["loc"], sentence(line), of_names=True)
            elif line["type"] == "missing":
                yield Violation(location, f"The field {quoted(line['loc'][-1])} is required.")
            else:
                yield Violation(location, sentence(line))


def _holds_a_model(value: object) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, BaseModel) or any(map(_holds_a_model, parts))


def _with_missing(reply: Json, dumped: Json) -> Json:
    """The reply's own values stay, since they may have passed this model's validators once already.

    Lists are left alone, since a validator may have reordered one.
    """
    if isinstance(reply, dict) and isinstance(dumped, dict):
        return dumped | {name: _with_missing(item, dumped.get(name)) for name, item in reply.items()}
    return reply


def _within(data: Json, location: Location) -> Location:
    """As much of pydantic's location as is in the data. It also names the members of unions."""
    for depth, part in enumerate(location):
        if not (part in data if isinstance(data, dict) else isinstance(data, list) and part in range(len(data))):
            return location[:depth]
        data = data[part]
    return location
