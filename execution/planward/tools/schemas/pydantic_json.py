"""Reading and writing a pydantic model as JSON, where pydantic's own way would refuse a valid value or lose one.

Its strict mode refuses `3.0` for an int, and below a `before` validator it forgets that the input was JSON, and refuses
text for a date. Its dump masks secrets and takes bytes for text. No setting of a call changes that, so these functions
build a validator and a serializer from a changed copy of the model's core schema. With `legacy`, bytes are UTF-8 text,
as in release 1.
"""

import base64
import dataclasses
import inspect
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, Literal

from pydantic import BaseModel, EncodedBytes, Secret, SecretBytes, SecretStr, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import (
    ErrorDetails,
    PydanticSerializationUnexpectedValue,
    SchemaSerializer,
    SchemaValidator,
    core_schema,
    to_json,
    to_jsonable_python,
)

from planward.contracts.equality import in_order
from planward.contracts.values import Json

Node = Any  # a part of a core schema
Change = Callable[[Node, Mapping[str, Any]], Node]  # gets the node and the configuration of its model

SECRETS = (Secret, SecretStr, SecretBytes)

_HOLD_NODES = ("fields", "choices", "steps", "definitions", "computed_fields", "serialization")
_NATIVE = {"str", "bool", "float", "lax-or-strict"}
_CONVERTED = {"int", "decimal", "fraction", "complex", "bytes", "uuid", "enum", "url", "multi-host-url"}
_CONVERTED |= {"date", "time", "datetime", "timedelta"}
_STRICTLY, _AS_JSON = "<strictly>", "<as JSON>"
_EXACT_FLOATS = 2**53  # past this a float may be an integer that was rounded


@cache
def validator(model: type[BaseModel], legacy: bool) -> SchemaValidator:
    """It is strict whatever the model's settings: no `"7"` for 7."""

    def change(node: Node, config: Mapping[str, Any]) -> Node:
        if "config" in node and not legacy:
            node["config"] = {"val_json_bytes": "base64"} | node["config"]
        if _decodes_by_itself(node):
            node["schema"] = core_schema.no_info_plain_validator_function(_utf_8)
        if keys := node.get("keys_schema"):  # JSON has only text for a key
            node["keys_schema"] = _lax(keys)
        node["strict"] = node["type"] in _NATIVE | _CONVERTED
        return _or_from_json(node, config) if node["type"] in _CONVERTED else node

    return SchemaValidator(_changed(_core_schema(model), change, {}), _use_prebuilt=False)


def errors_in(error: ValidationError) -> Iterator[ErrorDetails]:
    """One for each value, though `_or_from_json` tries two ways."""
    for line in error.errors():
        if _STRICTLY not in line["loc"]:
            yield line | {"loc": tuple(part for part in line["loc"] if part != _AS_JSON)}


@cache
def validators(model: type[BaseModel]) -> frozenset[object]:
    """The code of its author's that validating it calls, other than default factories."""
    functions = []
    for node in _nodes(_core_schema(model)):
        hooks = ["model_post_init", "__post_init__"] if node.get("post_init") else []
        hooks += ["__init__"] if node.get("custom_init") else []
        functions += [_function_of(node), *(getattr(node["cls"], name, None) for name in hooks)]
    own = (one for one in functions if one and not str(getattr(one, "__module__", "")).startswith("pydantic."))
    return frozenset(getattr(inspect.unwrap(one), "__code__", id(one)) for one in own)  # type: ignore[arg-type]


@cache
def runs_own_code(model: type[BaseModel]) -> bool:
    """Whether reading it calls any function of its author's, other than a field's default factory."""
    return bool(validators(model)) or any(
        node.get("post_init") or node["type"] in ("typed-dict", "computed-field")
        for node in _nodes(_core_schema(model))
    )


def secret_fields(model: type[BaseModel]) -> set[str]:
    """Each name of each field that holds a secret. The published schema may lack the field, or some of its names."""
    nodes = _nodes(_core_schema(model))
    by_ref = {node["ref"]: node for node in nodes if "ref" in node}

    def holds_one(schema: Node, followed: frozenset[str]) -> bool:
        parts = _nodes(schema, into_models=False)
        refs = {part["schema_ref"] for part in parts if "schema_ref" in part} - followed
        return any(map(_is_masked, parts)) or any(holds_one(by_ref[ref], followed | refs) for ref in refs)

    found = set()
    for fields in (
        node["fields"] for node in nodes if node["type"] in ("model-fields", "typed-dict", "dataclass-args")
    ):
        for name, field in fields.items() if isinstance(fields, dict) else ((one["name"], one) for one in fields):
            if holds_one(field["schema"], frozenset()):
                alias = field.get("validation_alias") or name
                paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
                found |= {name, field.get("serialization_alias") or name, *(str(path[-1]) for path in paths)}
    return found


def dump(value: object, legacy: bool = False) -> Json:
    """Any value as JSON, whole. What it cannot hold is a ValueError."""
    match value:
        case BaseModel():
            return _serializer(type(value), legacy).to_python(value, mode="json", by_alias=True, warnings=False)
        case float() if not math.isfinite(value):
            raise ValueError(f"{value} is not a JSON number.")  # pydantic would write null
        case _ if value is None or type(value) in (str, int, float, bool):
            return value
        case _ if isinstance(value, SECRETS):
            return dump(value.get_secret_value(), legacy)
        case bytes() | bytearray() | memoryview():
            return bytes(value).decode() if legacy else base64.b64encode(value).decode()
        case Mapping():
            if len(fields := {name_for(key): dump(item, legacy) for key, item in value.items()}) < len(value):
                raise ValueError("Two keys are the same as text.")
            return fields
        case set() | frozenset():
            return in_order(dump(item, legacy) for item in value)
        case list() | tuple() | deque():
            return [dump(item, legacy) for item in value]
        case _ if dataclasses.is_dataclass(value):
            return {field.name: dump(getattr(value, field.name), legacy) for field in dataclasses.fields(value)}
    return to_jsonable_python(value)


def name_for(key: object) -> str:
    """A dict's key, as JSON has it."""
    return key if type(key) is str else str(next(iter(to_jsonable_python({key: None}))))


def json_schema(model: type[BaseModel], mode: Literal["validation", "serialization"]) -> dict[str, Any]:
    return model.model_json_schema(mode=mode, schema_generator=_Generator)


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # a function's default may be a sentinel

    def bytes_schema(self, schema: core_schema.BytesSchema) -> dict[str, Any]:
        published = super().bytes_schema(schema)
        is_default = not {"val_json_bytes", "ser_json_bytes"} & self._config.config_dict.keys()
        return {"type": "string", "contentEncoding": "base64"} if is_default else published

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> dict[str, Any]:
        published = super().decimal_schema(schema)
        for choice in published.get("anyOf", [published]):  # or it would pass for any text
            choice |= {"format": "decimal"} if choice.get("type") == "string" else {}
        return published


@cache
def _serializer(model: type[BaseModel], legacy: bool) -> SchemaSerializer:

    def dumping(kind: Any) -> Node:
        def serialize(value: object) -> Json:
            if not isinstance(value, kind):  # so that a union tries its other members
                raise PydanticSerializationUnexpectedValue("It is of another type.")
            return dump(value, legacy)

        return core_schema.plain_serializer_function_ser_schema(serialize)

    ordered = core_schema.wrap_serializer_function_ser_schema(lambda items, plainly: in_order(plainly(items)))

    def change(node: Node, config: Mapping[str, Any]) -> Node:
        kind = node.get("serialization", node)["type"]
        if _is_masked(node):
            node["serialization"] = dumping(SECRETS)
        elif kind == "any" or (kind == "bytes" and "ser_json_bytes" not in config):
            node["serialization"] = dumping(object if kind == "any" else bytes)
        elif kind in ("set", "frozenset"):
            node["serialization"] = ordered
        elif kind == "model-fields" and config.get("extra_fields_behavior") == "allow":
            node.setdefault("extras_schema", core_schema.any_schema(serialization=dumping(object)))
        return node

    return SchemaSerializer(_changed(_core_schema(model), change, {}), _use_prebuilt=False)


def _core_schema(model: type[BaseModel]) -> Node:
    model.model_rebuild()  # one that was deferred, or that named a later class, has none yet
    return model.__pydantic_core_schema__


def _nodes(node: Node, *, into_models: bool = True) -> list[Node]:
    """Every node of a core schema."""
    if not isinstance(node, dict | list | tuple):
        return []
    if not (isinstance(node, dict) and isinstance(node.get("type"), str)):
        parts = node.values() if isinstance(node, dict) else node
        return [found for part in parts for found in _nodes(part, into_models=into_models)]
    is_closed = not into_models and node["type"] in ("model", "dataclass", "typed-dict")
    return [node, *_nodes([] if is_closed else [node[key] for key in _parts(node)], into_models=into_models)]


def _parts(node: Node) -> Iterator[str]:
    return (key for key in node if key.endswith("schema") or key in _HOLD_NODES)


def _changed(node: Node, change: Change, config: Mapping[str, Any]) -> Node:
    """A copy of a core schema, with `change` applied from the leaves up."""
    if isinstance(node, list | tuple):
        return type(node)(_changed(item, change, config) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get("type"), str):  # fields or choices, by name
        return {name: _changed(item, change, config) for name, item in node.items()}
    config = node.get("config", config)
    return change(node | {key: _changed(node[key], change, config) for key in _parts(node)}, config)


def _or_from_json(leaf: Node, config: Mapping[str, Any]) -> Node:
    """Try it as pydantic does, which keeps the choice that a union makes. Then take what strict JSON would."""
    ref = leaf.pop("ref", None)
    strictly = SchemaValidator(leaf, {"val_json_bytes": config.get("val_json_bytes", "base64")})

    def check(value: object) -> object:
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT_FLOATS
        if leaf["type"] != "bytes" and type(value) in (str, int, float, bool, list, dict):
            strictly.validate_json(to_json(int(value) if is_whole else value))  # type: ignore[call-overload]
        return value

    leniently = core_schema.no_info_before_validator_function(check, leaf | {"strict": False})
    return core_schema.union_schema([(leaf, _STRICTLY), (leniently, _AS_JSON)], mode="left_to_right", ref=ref)


def _lax(keys: Node) -> Node:
    is_converted = keys["type"] == "union" and keys["choices"][0][1:] == (_STRICTLY,) if keys.get("mode") else False
    return (keys["choices"][0][0] if is_converted else keys) | {"strict": keys["type"] == "str"}


def _is_masked(node: Node) -> bool:
    return str(getattr(node.get("serialization", {}).get("function"), "__name__", "")).startswith("_serialize_secret")


def _decodes_by_itself(node: Node) -> bool:
    """As `Base64Bytes` does, which must be given the text."""
    return isinstance(getattr(_function_of(node), "__self__", None), EncodedBytes)


def _function_of(validator: Node) -> object:
    return validator["function"].get("function") if isinstance(validator.get("function"), dict) else None


def _utf_8(value: object) -> bytes:
    if not isinstance(value, str | bytes):
        raise ValueError("Input should be text")
    return value.encode() if isinstance(value, str) else value
