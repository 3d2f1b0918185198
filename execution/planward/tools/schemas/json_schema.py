"""A contract that is a JSON Schema.

A `default` says what the service assumes. Rules, keys and lookups see it, but the tool is not given it: in a PATCH it
would overwrite a field that the plan left alone.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import Any

import jsonschema_rs

from planward.contracts.equality import Fields, Spelling, Unordered, are_equal
from planward.contracts.errors import Location, did_you_mean, quoted
from planward.contracts.values import DecimalText, Json, encode
from planward.tools.schemas.choices import Node, choices, target
from planward.tools.schemas.interface import Invalid, Reading, Violation

COMPOSED = {"allOf", "anyOf", "oneOf", "$ref", "then", "else", "dependentSchemas"}

Defaults = tuple[int, ...]  # the ids of the schemas whose defaults a value is inside

_TYPES = {dict: {"object"}, list: {"array"}, str: {"string"}, int: {"integer", "number"}, float: {"integer", "number"}}
_DECIMAL = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")
_PAST_MICROSECONDS = re.compile(r"[.,][0-9]{6}([0-9]*[1-9])")
_EXACT_FLOATS = 2**53  # past this a float may be an integer that was rounded


class JsonSchema:
    def __init__(self, schema: Mapping[str, Any], lacks: str, closed: bool) -> None:
        self._schema, self._lacks = dict(schema), lacks
        if closed and not {"additionalProperties", "unevaluatedProperties"} & schema.keys():
            composed = COMPOSED & schema.keys()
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

    def violations(self, data: Json, *, legacy: bool = False) -> list[Violation]:
        errors = self._validator.iter_errors(json.loads(encode(data)))  # it raises on a subclass of str or int
        return [violation for error in errors for violation in self._explain(error, data)]

    def read(self, given: Json, *, earlier: Json = None, legacy: bool = False) -> Reading:
        if violations := self.violations(given):
            raise Invalid(violations)
        reading = self._read(given, [self._schema], earlier, ())
        return reading._replace(for_tool=deepcopy(given)) if legacy else reading

    def as_output(self, reply: Json, *, legacy: bool = False) -> Json:
        if violations := self.violations(reply):
            raise Invalid(violations)
        return reply

    def describes(self, value: object) -> bool:
        return False

    def validators(self) -> frozenset[object]:
        return frozenset()

    def secret_fields(self) -> set[str]:
        return sensitive_fields(self._schema)

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def _explain(self, error: jsonschema_rs.ValidationError, data: Json) -> Iterator[Violation]:
        location, detail = _as_written(data, error.instance_path), error.kind.as_dict()
        certain = not COMPOSED.difference({"$ref", "allOf"}).intersection(error.evaluation_path)
        if error.kind.name == "required":
            yield Violation((*location, detail["property"]), "This field is required.", certain)
        elif error.kind.name in ("additionalProperties", "unevaluatedProperties"):
            # One bad value, or a reference, leaves all the fields of its part of the schema unevaluated.
            is_composed = error.kind.name == "unevaluatedProperties" and not location
            parts = choices(self._schema, self._schema) if is_composed else ()
            known = {name for part in parts for name in part.get("properties", ())}
            if names := [quoted(name) for name in detail["unexpected"] if name in known]:
                yield Violation((), f"No form of the arguments takes {', '.join(names)} with these values.")
            for name in (name for name in detail["unexpected"] if name not in known):
                hint = "" if location else did_you_mean(name, self._schema.get("properties", ()))
                yield Violation((*location, name), f"{self._lacks} {quoted(name)}.{hint}", certain)
        else:
            yield Violation(location, f"{error.message}.")

    def _read(self, data: Json, schemas: list[Json], earlier: Json, at: Location, inside: Defaults = ()) -> Reading:
        nodes = [node for schema in schemas for node in self._applying(schema, data)]
        if isinstance(data, dict):
            return self._read_object(data, nodes, earlier if isinstance(earlier, dict) else {}, at, inside)
        if isinstance(data, list):
            before = earlier if isinstance(earlier, list) and len(earlier) == len(data) else [None] * len(data)
            items = [self._read(item, _of_item(nodes, n), before[n], (*at, n), inside) for n, item in enumerate(data)]
            kind = Unordered if any(node.get("uniqueItems") is True for node in nodes) else list
            return Reading([item.for_tool for item in items], kind(item.value for item in items))
        if isinstance(data, float) and data.is_integer() and any(map(_wants_an_integer, nodes)):
            if abs(data) > _EXACT_FLOATS:
                raise Invalid([Violation(at, "A float this large may have been rounded. Give an integer.")])
            data = int(data)
        return Reading(data, _text(data, nodes) if isinstance(data, str) else data)

    def _read_object(self, data: Node, nodes: list[Node], earlier: Node, at: Location, inside: Defaults) -> Reading:
        def read(name: str, item: Json, inside: Defaults) -> Reading:
            return self._read(item, _of_field(nodes, name), earlier.get(name), (*at, name), inside)

        items = {name: read(name, item, inside) for name, item in data.items()}
        fields = Fields({name: item.value for name, item in items.items()})
        for name, schema in (one for node in nodes for one in node.get("properties", {}).items()):
            parts, deeper = list(self._applying(schema)), (*inside, id(schema))
            for default in [part["default"] for part in parts if "default" in part][:1]:
                if id(schema) in inside or (inside and name not in data and isinstance(default, dict | list)):
                    continue  # a default that holds its own schema would be filled in for ever
                with suppress(Invalid):  # nothing has checked it
                    fields.setdefault(name, read(name, earlier.get(name, default), deeper).value)
                    if any("const" in part or len(part.get("enum", ())) == 1 for part in parts):
                        fields.counted[name] = fields[name]  # it tells the members of a union apart
                    elif are_equal(fields[name], read(name, default, deeper).value):
                        fields.counted.pop(name, None)
        return Reading({name: item.for_tool for name, item in items.items()}, fields)

    def _applying(self, schema: Json, data: Json = None, seen: tuple[str, ...] = ()) -> Iterator[Node]:
        """The schema and those that it includes. Of several choices, the only one that can fit the data."""
        if not isinstance(schema, dict):
            return
        yield schema
        parts = list(schema.get("allOf", ()))
        if str(ref := schema.get("$ref")).startswith("#") and ref not in seen:
            parts.append(target(self._schema, str(ref)))
            seen = (*seen, str(ref))
        for part in parts:
            yield from self._applying(part, data, seen)
        for keyword in ("anyOf", "oneOf") if data is not None else ():
            choices = [list(self._applying(choice, data, seen)) for choice in schema.get(keyword, ())]
            fitting = [nodes for nodes in choices if all(_may_fit(node, data) for node in nodes)]
            yield from fitting[0] if len(fitting) == 1 else ()


def sensitive_fields(root: Node) -> set[str]:
    """The fields, at any depth of a schema, that have `sensitive: true` or `format: password` in any form."""

    def is_secret(field: Json, followed: set[str]) -> bool:
        if not isinstance(field, dict):
            return False
        lists = (field.get(word) for word in ("allOf", "anyOf", "oneOf", "prefixItems"))
        parts = [field.get("items"), *(part for parts in lists if isinstance(parts, list) for part in parts)]
        if isinstance(ref := field.get("$ref"), str) and ref not in followed:
            followed.add(ref)
            parts.append(target(root, ref))
        is_marked = field.get("sensitive") is True or field.get("format") == "password"
        return is_marked or any(is_secret(part, followed) for part in parts)

    def within(node: Json) -> set[str]:
        if not isinstance(node, dict):
            return set().union(*map(within, node)) if isinstance(node, list) else set()
        fields = node["properties"] if isinstance(node.get("properties"), dict) else {}
        return {name for name, field in fields.items() if is_secret(field, set())}.union(*map(within, node.values()))

    return within(root)


def may_have(root: Node, node: Json, path: Sequence[str | int], in_every_item: bool, seen: Sequence[Json] = ()) -> bool:
    """As `has_field`, from one node of a schema."""
    if not path or not isinstance(node, dict):
        return True
    if node in seen:
        return False
    ways, unfollowed = [], COMPOSED & node.keys()
    if (ref := str(node.get("$ref"))).startswith("#/$defs/"):
        ways.append(root["$defs"].get(ref.removeprefix("#/$defs/")))
        unfollowed.remove("$ref")
    if in_every_item:
        parts = (part for word in ("allOf", "anyOf", "oneOf", "prefixItems") for part in node.get(word, ()))
        ways += [part for part in parts if not (isinstance(part, dict) and part.keys() == {"required"})]
        ways += [node["items"]] if node.get("items") else []
        unfollowed -= {"allOf", "anyOf", "oneOf"}
    if unfollowed or any(may_have(root, way, path, in_every_item, (*seen, node)) for way in ways):
        return True
    if path[0] in node.get("properties", ()):
        return may_have(root, node["properties"][path[0]], path[1:], in_every_item)
    if others := node.get("additionalProperties") or bool(node.get("patternProperties")):
        return not in_every_item or may_have(root, others, path[1:], in_every_item)
    is_a_single_value = in_every_item and _types(node) and not _types(node) & {"object", "array"}
    return not (ways or "properties" in node or is_a_single_value)


def _types(node: Node) -> set[str]:
    return {node["type"]} if isinstance(node.get("type"), str) else set(node.get("type", ()))


def _wants_an_integer(node: Node) -> bool:
    return "integer" in _types(node) and "number" not in _types(node)


def _may_fit(node: Node, data: Json) -> bool:
    """By its type, and for an object by the fields that tell one kind from another."""
    if _types(node) and not _types(node) & _TYPES.get(type(data), {"boolean"}):
        return False
    if not isinstance(data, dict):
        return True
    tags = {name: part for name, part in node.get("properties", {}).items() if name in data and isinstance(part, dict)}
    return data.keys() >= set(node.get("required", ())) and all(
        data[name] == part.get("const", data[name]) and data[name] in part.get("enum", [data[name]])
        for name, part in tags.items()
    )


def _of_field(nodes: list[Node], name: str) -> list[Json]:
    return [node.get("properties", {}).get(name, node.get("additionalProperties")) for node in nodes]


def _of_item(nodes: list[Node], index: int) -> list[Json]:
    return [first[index] if index < len(first := node.get("prefixItems", ())) else node.get("items") for node in nodes]


def _text(text: str, nodes: list[Node]) -> str:
    formats = {node.get("format") for node in nodes}
    if "date-time" in formats:
        with suppress(ValueError):
            if (instant := datetime.fromisoformat(text.upper())).tzinfo:
                return Spelling.of_instant(text, instant, "".join(_PAST_MICROSECONDS.findall(text)))
    if "decimal" in formats and _DECIMAL.fullmatch(text):
        return DecimalText(text)
    return Spelling.of(text, text.lower()) if "uuid" in formats else text


def _as_written(data: Json, path: list[Any]) -> Location:
    """The validator gives a key such as "0" as a number."""
    location: list[str | int] = []
    for part in path:
        location.append(str(part) if isinstance(data, dict) else part)
        data = data.get(location[-1]) if isinstance(data, dict) else data[part] if isinstance(data, list) else None
    return tuple(location)
