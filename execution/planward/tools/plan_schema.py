"""The JSON Schema of a plan, for editors and for planners."""

from collections.abc import Iterable
from typing import Any

from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import Json
from planward.tools.registry import Registry

_REFERENCE = {"type": "string", "pattern": r"\$\{", "description": "Text with a ${…} reference in it."}
_ONE_SCHEMA = ("items", "additionalProperties")
_COMBINED = ("anyOf", "allOf", "oneOf")


def plan_schema(registry: Registry | None = None) -> dict[str, Any]:
    """With a registry, a step names one of its tools that is not deprecated, with that tool's arguments."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **ExecutionPlan.model_json_schema()}
    definitions = schema["$defs"]
    step, fallback = definitions["Step"], definitions["Fallback"]
    step["properties"]["id"] = step["properties"]["step_id"]
    calls = [{"required": ["tool"]}] if registry is None else list(_calls(registry, definitions))
    step["anyOf"] = [*calls, {"required": ["sleep"]}, {"required": ["wait_for"]}, {"required": ["agent"]}]
    fallback["anyOf"] = calls or [False]
    return schema


def _calls(registry: Registry, definitions: dict[str, Json]) -> Iterable[dict[str, Json]]:
    definitions["Reference"] = _REFERENCE
    for entry in registry:
        if not entry.policy.deprecated:
            tool, home = entry.tool, f"{entry.tool.name}-{entry.tool.version}"
            definitions[home] = args = _opened(tool.input.json_schema(), f"#/$defs/{home}")
            names = [tool.name, entry.pin] if registry[tool.name] is entry else [entry.pin]
            yield {
                "description": tool.description,
                "properties": {"tool": {"enum": names}, "args": {"$ref": f"#/$defs/{home}"}},
                "required": ["tool", "args"] if args.get("required") else ["tool"],
            }


def _opened(schema: Json, home: str) -> Json:
    """The schema as it reads at `home`, and with a reference allowed in place of each value inside it."""
    if not isinstance(schema, dict):
        return schema

    def or_reference(part: Json) -> Json:
        return {"anyOf": [_opened(part, home), {"$ref": "#/$defs/Reference"}]} if isinstance(part, dict) else part

    opened: dict[str, Json] = {}
    for keyword, value in schema.items():
        if keyword == "$ref" and str(value).startswith("#"):
            opened[keyword] = home + value[1:]
        elif keyword in ("$defs", "definitions"):
            opened[keyword] = {name: _opened(part, home) for name, part in value.items()}
        elif keyword == "properties":
            opened[keyword] = {name: or_reference(part) for name, part in value.items()}
        elif keyword in _ONE_SCHEMA:
            opened[keyword] = or_reference(value)
        elif keyword in _COMBINED:  # a reference may fit several of a `oneOf`
            opened["anyOf" if keyword == "oneOf" else keyword] = [_opened(part, home) for part in value]
        elif keyword not in ("$schema", "$id"):
            opened[keyword] = value
    return opened
