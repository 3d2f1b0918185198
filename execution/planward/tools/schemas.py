"""A tool's input or output contract, from a pydantic model or a JSON Schema, behind one interface."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

import jsonschema_rs
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from planward.contracts.errors import Location, Problem, did_you_mean, quoted
from planward.contracts.options import sentence
from planward.contracts.values import Json, encode

Shape = type[BaseModel] | Mapping[str, Any]

_COMPOSED = {"allOf", "anyOf", "oneOf", "$ref", "then", "else", "dependentSchemas"}


@dataclass(frozen=True)
class Violation(Problem):
    """`of_names` marks a field that is missing or unknown, which no value elsewhere could mend."""

    of_names: bool = False


class Schema(Protocol):
    def violations(self, data: Json) -> Iterator[Violation]:
        """What is wrong with the data. No message quotes a value, which may be sensitive."""

    def load(self, data: Json) -> Any:
        """A copy of the data, in the form that the tool takes."""

    def as_seen(self, data: Json) -> Json:
        """Valid data with the values that the tool will see, once its model has trimmed, cased or renamed them."""

    def describes(self, value: object) -> bool:
        """Whether the value is an instance of the model."""

    def json_schema(self) -> dict[str, Any]: ...


def schema_for(shape: Shape, tool: str, *, is_input: bool) -> Schema:
    noun = "argument" if is_input else "output field"
    if isinstance(shape, Mapping):
        return _JsonSchema(shape, f"{tool} has no {noun}", closed=is_input)
    if not (isinstance(shape, type) and issubclass(shape, BaseModel)):
        raise ValueError(f"Its {'input' if is_input else 'output'} must be a pydantic model or a JSON Schema.")
    return _Model(shape, f"{tool} has no {noun}", closed=is_input)


def has_field(schema: Schema, path: Sequence[str | int]) -> bool:
    """False only where the schema shows that there can be no such field."""
    root = node = schema.json_schema()
    for part in path:
        while isinstance(node, dict) and str(node.get("$ref")).startswith("#/$defs/"):
            node = root["$defs"].get(node["$ref"].removeprefix("#/$defs/"))
        if not isinstance(node, dict) or "properties" not in node or _COMPOSED & node.keys():
            return True
        if part not in node["properties"]:
            return bool(node.get("additionalProperties") or node.get("patternProperties"))
        node = node["properties"][part]
    return True


def sensitive_fields(schema: Schema) -> Iterator[str]:
    """The fields, at any depth, that have `sensitive: true` or, as pydantic's SecretStr does, `format: password`."""

    def objects(node: Json) -> Iterator[dict[str, Json]]:
        if isinstance(node, dict):
            yield node
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from objects(child)

    for node in objects(schema.json_schema()):
        for name, field in node["properties"].items() if isinstance(node.get("properties"), dict) else ():
            forms = [field, *field.get("anyOf", ())] if isinstance(field, dict) else []
            if any(
                isinstance(f, dict) and (f.get("sensitive") is True or f.get("format") == "password") for f in forms
            ):
                yield name


class _Model:
    def __init__(self, model: type[BaseModel], lacks: str, closed: bool) -> None:
        self._model, self._lacks, self._closed = model, lacks, closed

    def load(self, data: Json) -> BaseModel:
        # From JSON text, because strict mode then still reads dates, enums and decimals from strings.
        return self._model.model_validate_json(encode(data), strict=True, extra="forbid" if self._closed else None)

    def violations(self, data: Json) -> Iterator[Violation]:
        try:
            self.load(data)
        except ValidationError as error:
            for line in error.errors():
                location = _within(data, line["loc"])
                whole = len(location) >= len(line["loc"]) - (line["type"] == "missing")
                if line["type"] == "extra_forbidden":
                    name = line["loc"][-1]
                    hint = did_you_mean(name, self._names()) if len(location) == 1 else ""
                    yield Violation(location, f"{self._lacks} {quoted(name)}.{hint}", whole)
                elif line["type"] == "missing" and whole:
                    yield Violation(line["loc"], sentence(line), of_names=True)
                elif line["type"] == "missing":
                    yield Violation(location, f"The field {quoted(line['loc'][-1])} is required.")
                else:
                    yield Violation(location, sentence(line))
        except Exception as error:
            yield Violation((), f"A validator raised {type(error).__name__}.")

    def as_seen(self, data: Json) -> Json:
        def revealed(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: revealed(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return [revealed(item) for item in value]
            return value.get_secret_value() if hasattr(value, "get_secret_value") else value

        # Defaults are left out, since one may differ from call to call.
        seen = self.load(data).model_dump(by_alias=True, exclude_unset=True, warnings=False)
        return (
            data | to_jsonable_python(revealed(seen), fallback=str, bytes_mode="base64")
            if isinstance(seen, dict)
            else data
        )

    def describes(self, value: object) -> bool:
        return isinstance(value, self._model)

    def _names(self) -> list[str]:
        return [field.alias or name for name, field in self._model.model_fields.items()]

    def json_schema(self) -> dict[str, Any]:
        return self._model.model_json_schema() | ({"additionalProperties": False} if self._closed else {})


def _within(data: Json, location: Location) -> Location:
    """As much of pydantic's location as is in the data. It also names the members of unions."""
    for depth, part in enumerate(location):
        if not (part in data if isinstance(data, dict) else isinstance(data, list) and part in range(len(data))):
            return location[:depth]
        data = data[part]
    return location


def _as_written(data: Json, path: list[Any]) -> Location:
    """The validator gives a key such as "0" as a number."""
    location: list[str | int] = []
    for part in path:
        location.append(str(part) if isinstance(data, dict) else part)
        data = data.get(location[-1]) if isinstance(data, dict) else data[part] if isinstance(data, list) else None
    return tuple(location)


class _JsonSchema:
    def __init__(self, schema: Mapping[str, Any], lacks: str, closed: bool) -> None:
        self._schema, self._lacks = dict(schema), lacks
        if closed and not {"additionalProperties", "unevaluatedProperties"} & schema.keys():
            composed = _COMPOSED & schema.keys()
            if composed and "/draft-0" in str(schema.get("$schema")):  # these drafts ignore unevaluatedProperties
                raise ValueError(
                    "Its input cannot refuse unknown arguments. Drop $schema, or set additionalProperties."
                )
            self._schema["unevaluatedProperties" if composed else "additionalProperties"] = False
            self._schema.setdefault("properties", {})
        try:
            self._validator = jsonschema_rs.validator_for(self._schema, offline=True, mask="The value")
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"It is not a valid JSON Schema: {error.message}") from None

    def load(self, data: Json) -> Json:
        return deepcopy(data)

    def violations(self, data: Json) -> Iterator[Violation]:
        for error in self._validator.iter_errors(data):
            location, detail = _as_written(data, error.instance_path), error.kind.as_dict()
            certain = not _COMPOSED.difference({"$ref", "allOf"}).intersection(error.evaluation_path)
            if error.kind.name == "required":
                yield Violation((*location, detail["property"]), "This field is required.", certain)
            elif error.kind.name in ("additionalProperties", "unevaluatedProperties"):
                for name in detail["unexpected"]:
                    hint = "" if location else did_you_mean(name, self._schema.get("properties", ()))
                    yield Violation((*location, name), f"{self._lacks} {quoted(name)}.{hint}", certain)
            else:
                yield Violation(location, f"{error.message}.")

    def as_seen(self, data: Json) -> Json:
        return data

    def describes(self, value: object) -> bool:
        return False

    def json_schema(self) -> dict[str, Any]:
        return self._schema
