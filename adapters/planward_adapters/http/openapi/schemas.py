"""A document's schemas, as the JSON Schema 2020-12 of one tool's arguments."""

import re
from typing import Any

from planward_adapters.http.openapi.document import Document

_ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_ONE |= {"unevaluatedItems", "unevaluatedProperties"}
_SEVERAL = {"allOf", "anyOf", "oneOf", "prefixItems"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas"}
_OPEN_ENDED = {"additionalProperties", "unevaluatedProperties", "patternProperties", "discriminator"}
_OPEN_ENDED |= {"anyOf", "oneOf", "if", "dependentSchemas"}
# All else is dropped. An `$id` or a `$schema` would change what the references mean.
_PLAIN = {
    *("type", "enum", "const", "format", "pattern", "required", "dependentRequired", "description", "default"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains", "minProperties", "maxProperties"),
}


class Schemas:
    """References stay references, into `$defs`, so a schema may contain itself."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self._pending: list[str] = []

    def convert(self, node: Any) -> Any:
        if isinstance(node, bool):
            return node
        schema: dict[str, Any] = {}
        if "$ref" in node:
            self._document.follow(node)  # which refuses a reference that leads nowhere
            schema["$ref"] = f"#/$defs/{self._name(node['$ref'])}"
            if self._document.version < "3.1":  # before which a reference's siblings mean nothing
                node = {key: node[key] for key in ("nullable", "x-nullable") if key in node}
        for key, value in node.items():
            if key in _ONE:
                schema[key] = self.convert(value)
            elif key in _SEVERAL:
                schema[key] = [self.convert(member) for member in value]
            elif key in _BY_NAME:
                schema[key] = {name: self.convert(member) for name, member in value.items()}
            elif key in _PLAIN:
                schema[key] = value
        return self._modernised(schema, node)

    def closed(self, node: Any) -> Any:
        """For a body: one that lists its fields refuses others, since a service may ignore a misspelt field."""
        members = self.members(node)
        fields = {name: True for member in members for name in member.get("properties", ())}
        if not fields or any(member.keys() & _OPEN_ENDED for member in members):
            return self.convert(node)
        schema = self.convert(self._document.follow(node) if node.keys() == {"$ref"} else node)
        # Not unevaluatedProperties, which calls every field unknown as soon as one is wrong.
        return schema | {"properties": fields | schema.get("properties", {}), "additionalProperties": False}

    def required(self, node: Any) -> list[str]:
        lists = (member.get("required") for member in self.members(node))
        return [name for names in lists if isinstance(names, list) for name in names]

    def definitions(self) -> dict[str, Any]:
        """All that the converted schemas refer to."""
        found = {}
        while self._pending:
            reference = self._pending.pop()
            found[self._names[reference]] = self.convert(self._document.at(reference))
        return found

    def members(self, node: Any) -> list[dict[str, Any]]:
        """The schema, and all that it is composed of by `$ref` and `allOf`."""
        members: list[dict[str, Any]] = []
        pending = [node]
        while pending:
            if isinstance(member := pending.pop(), dict) and member not in members:
                members.append(member)
                pending += [self._document.follow(member), *member.get("allOf", ())]
        return members

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_.-]", "_", reference.rpartition("/")[2])
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self._pending.append(reference)
        return self._names[reference]

    def _modernised(self, schema: dict[str, Any], node: dict[str, Any]) -> dict[str, Any]:
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
                schema[flag] = schema.pop(bound)
        # A Swagger parameter has a `required: true` of its own, and a read-only field is required only of replies.
        if isinstance(required := schema.pop("required", None), list):
            fields = node.get("properties", {})
            schema["required"] = [name for name in required if not self._read_only(fields.get(name))]
        if not (node.get("nullable") or node.get("x-nullable")):
            return schema
        if isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "$ref", *_SEVERAL}:
            return schema | {"type": [schema["type"], "null"]}
        return {"anyOf": [schema, {"type": "null"}]}

    def _read_only(self, field: Any) -> bool:
        return any(isinstance(form, dict) and form.get("readOnly") for form in (field, self._document.follow(field)))
