"""The operator's values for an operation's parameters and for the fields at the top of its body."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from planward_adapters.http.openapi.document import Document


class Fixed:
    def __init__(self, document: Document, values: Mapping[str, Any]) -> None:
        self._document, self._values = document, values
        self.used: set[str] = set()
        self._arguments: dict[str, Any] = {}
        self._fields: dict[str, dict[str, Any]] = {}  # by the argument that they are a part of

    def takes_parameter(self, argument: str, spec: dict[str, Any]) -> bool:
        for name, value in self._values.items():
            if name == spec["name"] or (spec["in"] == "header" and name.lower() == spec["name"].lower()):
                self.used.add(name)
                self._arguments[argument] = value
        return argument in self._arguments

    def without_fields(self, argument: str, node: Any, within: tuple[Any, ...] = ()) -> Any:
        """An object's schema less the fixed fields. One that has none stays as it is, with its references."""
        if not (self._values and isinstance(node, dict)) or node in within:
            return node
        schema = dict(node)
        if "$ref" in node:
            target = self._document.at(node["$ref"])
            if (rest := self.without_fields(argument, target, (*within, node))) != target:
                del schema["$ref"]
                schema = schema | {"allOf": [rest, *schema.get("allOf", ())]} if schema else rest
        for name in self._values.keys() & schema.get("properties", {}).keys():
            self.used.add(name)
            self._fields.setdefault(argument, {})[name] = self._values[name]
            schema["properties"] = {other: field for other, field in schema["properties"].items() if other != name}
        for key in schema.keys() & {"allOf", "anyOf", "oneOf"}:
            schema[key] = [self.without_fields(argument, member, (*within, node)) for member in schema[key]]
        if isinstance(schema.get("required"), list):
            schema["required"] = [name for name in schema["required"] if name not in self._values]
        return schema

    def has_fields(self, argument: str) -> bool:
        return argument in self._fields

    def added_to(self, args: dict[str, Any], forms: Collection[str]) -> dict[str, Any]:
        """`forms` are the arguments whose own fields may be spread."""
        self._refuse(args.keys() & self._arguments.keys())
        for argument, value in args.items():
            self._refuse_inside(value, 2 if argument in forms else 1)
        args = args | self._arguments
        for argument, fields in self._fields.items():
            if not isinstance(given := args.get(argument, {}), dict):
                raise ValueError(f"{argument} must be an object.")
            args[argument] = given | dict(sorted(fields.items()))
        return args

    def _refuse_inside(self, value: Any, depth: int) -> None:
        """A service may read a field of the body, or of an object that is spread, in place of the parameter."""
        if isinstance(value, dict) and depth:
            used = {name.lower() for name in self.used}
            self._refuse(key for key in value if key.partition("[")[0].lower() in used)
            for item in value.values():
                self._refuse_inside(item, depth - 1)

    def _refuse(self, names: Iterable[str]) -> None:
        for name in names:
            raise ValueError(f"{name} is fixed by the configuration. Leave it out.")
