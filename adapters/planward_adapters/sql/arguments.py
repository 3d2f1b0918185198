"""A call's arguments as its input schema means them."""

import base64
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import planward


def as_declared(name: str, args: dict[str, Any], schema: dict[str, Any]) -> Any:
    """The argument or its default, with a whole float made an integer and Base64 made bytes where the schema says."""

    def convert(value: Any, forms: list[dict[str, Any]]) -> Any:
        types = {kind for form in forms for kind in _listed(form.get("type", []))}
        if isinstance(value, float) and value.is_integer() and "integer" in types and "number" not in types:
            return int(Decimal(repr(value)))
        if isinstance(value, str) and any(form.get("contentEncoding") == "base64" for form in forms):
            try:
                return base64.b64decode(value, validate=True)
            except ValueError:
                raise planward.InvalidArgs(f"{name} is not valid Base64.") from None
        if isinstance(value, list):
            items = [item for form in forms for item in _forms(form.get("items"), schema)]
            return [convert(item, items) for item in value]
        return value

    forms = list(_forms(schema["properties"][name], schema))
    default = next((form["default"] for form in forms if "default" in form), None)
    return convert(args.get(name, default), forms)


def _forms(node: Any, root: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The schema, and those that it refers to or is composed of."""
    if isinstance(node, dict):
        yield node
        for member in (*node.get("allOf", ()), *node.get("anyOf", ()), *node.get("oneOf", ())):
            yield from _forms(member, root)
        if len(path := node.get("$ref", "").split("/")) == 3:
            yield from _forms(root.get(path[1], {}).get(path[2]), root)


def _listed(types: str | list[str]) -> list[str]:
    return [types] if isinstance(types, str) else types
