"""Makes a tool's schema acceptable to a provider. Calls are still checked against the original."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import unquote

from planward.payloads import ref_target

Schema = dict[str, Any]

_CHOICES = ("allOf", "anyOf", "oneOf")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_DATA = ("const", "default", "enum", "example", "examples")
_LEGAL_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"?)(\s*:)?|[\[\]{}]', re.DOTALL)


def object_schema(schema: Schema) -> Schema:
    """With a type and properties, no choice or reference at its top, and `items` for each array."""
    rest = {key: value for key, value in schema.items() if key not in (*_CHOICES, "$ref", "not", "enum")}
    flat = rest | {"type": "object", "properties": _properties(schema, schema, set())}
    shown: Schema = _mapped(flat, _with_items)
    return shown


def _properties(node: Any, root: Schema, seen: set[int]) -> Schema:
    """Its own, and those of all its choices side by side."""
    if not isinstance(node, dict) or id(node) in seen:
        return {}
    properties: Schema = {}
    for member in [_target(node.get("$ref"), root), *(member for key in _CHOICES for member in node.get(key, ()))]:
        for name, field in _properties(member, root, seen | {id(node)}).items():
            properties[name] = field if properties.get(name, field) == field else {"anyOf": [properties[name], field]}
    return {**properties, **node.get("properties", {})}


def _target(ref: object, root: Schema) -> Any:
    with suppress(LookupError):
        return ref_target(root, str(ref))
    return None


def _unescaped(step: str) -> str:
    return unquote(step).replace("~1", "/").replace("~0", "~")


def _with_items(node: Schema) -> Schema:
    kind = node.get("type")
    is_array = "array" in (kind if isinstance(kind, list) else [kind])
    return node | {"items": {}} if is_array and "items" not in node else node


def _mapped(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy, with `change` applied to each schema in it."""
    if isinstance(node, list):
        return [_mapped(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    copy = {}
    for key, value in node.items():
        if key in _BY_NAME and isinstance(value, dict):
            copy[key] = {name: _mapped(part, change) for name, part in value.items()}
        else:
            copy[key] = value if key in _DATA else _mapped(value, change)
    return change(copy)


class Aliases:
    """Stand-ins for the argument names that Anthropic refuses, such as `include[]`."""

    def __init__(self, schema: Schema) -> None:
        self._schema = object_schema(schema)
        self._aliases: dict[str, str] = {}
        taken = set(self._schema["properties"])
        for name in sorted(name for name in taken if not _LEGAL_NAME.fullmatch(name)):
            stem = re.sub(r"[^a-zA-Z0-9_.-]+", "_", name).strip("_")[:58] or "argument"
            spellings = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            self._aliases[name] = next(spelling for spelling in spellings if spelling not in taken)
            taken.add(self._aliases[name])

    def schema(self) -> Schema:
        shown: Schema = _mapped(self._schema, self._repointed)
        properties = {}
        for name, field in shown["properties"].items():
            if name in self._aliases and isinstance(field, dict):  # the goal and the errors use the true name
                field["description"] = f"Stands for {name}. {field.get('description', '')}".strip()
            properties[self._aliases.get(name, name)] = field
        if "required" in shown:
            shown["required"] = [self._aliases.get(name, name) for name in shown["required"]]
        return shown | {"properties": properties}

    def for_model(self, args: dict[str, Any]) -> dict[str, Any]:
        return {self._aliases.get(name, name): value for name, value in args.items()}

    def for_tool(self, arguments: str) -> str:
        return _renamed(arguments, {alias: name for name, alias in self._aliases.items()})

    def _repointed(self, node: Schema) -> Schema:
        match str(node.get("$ref")).split("/"):
            case ["#", "properties", name, *rest] if alias := self._aliases.get(_unescaped(name)):
                return node | {"$ref": "/".join(["#", "properties", alias, *rest])}
        return node


def _renamed(arguments: str, names: dict[str, str]) -> str:
    """Changes top-level keys in the text itself. Parsing it would lose digits, repeated keys and cut-off JSON."""
    depth = 0

    def rename(token: re.Match[str]) -> str:
        nonlocal depth
        if not token[1]:
            depth += 1 if token[0] in "[{" else -1
        elif token[2] and depth == 1:
            with suppress(ValueError, KeyError):
                return json.dumps(names[json.loads(token[1])], ensure_ascii=False) + token[2]
        return token[0]

    return _TOKEN.sub(rename, arguments) if names else arguments
