"""The JSON Schema of a plan, for editors and for planners."""

from collections.abc import Iterable
from typing import Any

from planward.contracts.plan import KINDS, ExecutionPlan
from planward.contracts.values import Json
from planward.tools.offers import Offers
from planward.tools.schemas.choices import Node, target
from planward.tools.schemas.provider_limits import excesses
from planward.tools.strict_schema import strict_schema

_REFERENCE = {"type": "string", "pattern": r"\$\{", "description": "Text with a ${…} reference in it."}
_DATA = ("const", "enum", "default", "examples", "example", "dependentRequired")
_DROPPED = ("$schema", "$id", "$defs", "definitions", "discriminator")


def plan_schema(offers: Offers | None = None) -> dict[str, Any]:
    """With offers, a step names one of those tools, with that tool's arguments.

    That schema is for models, so it lacks the fields which are the application's to set.
    """
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **ExecutionPlan.model_json_schema()}
    if offers is not None:
        del schema["properties"]["tenant"], schema["properties"]["priority"]
    definitions = schema["$defs"]
    step, fallback = definitions["Step"], definitions["Fallback"]
    step["properties"]["id"] = step["properties"]["step_id"]
    calls = [{"required": ["tool"]}] if offers is None else list(_calls(offers, definitions))
    step["anyOf"] = [*calls, *({"required": [kind]} for kind in KINDS if kind != "tool")]
    fallback["anyOf"] = calls or [False]
    return schema


def schema_for_planner(offers: Offers, strict: bool) -> tuple[dict[str, Any], list[str]]:
    """The schema, and the providers' limits that it is over."""
    if not strict:
        return plan_schema(offers), []
    return (schema := strict_schema(offers)), list(excesses(schema))


def _calls(offers: Offers, definitions: dict[str, Json]) -> Iterable[dict[str, Json]]:
    definitions["Reference"] = _REFERENCE
    for tool in offers.tools:
        home = tool.pin
        _define(args := tool.listing.input, home, definitions)
        definitions[f"{home}@call"] = {
            "description": tool.description,
            "properties": {"tool": {"enum": sorted({tool.name, tool.pin})}, "args": {"$ref": f"#/$defs/{home}"}},
            "required": ["tool", "args"] if args.get("required") else ["tool"],
        }
        yield {"$ref": f"#/$defs/{home}@call"}


def _define(root: Node, home: str, definitions: dict[str, Json]) -> None:
    """Add a tool's input, with a reference allowed in place of each value inside it.

    Each target of a `$ref` becomes a definition, since a path into the input would no longer lead there.
    """
    names: dict[str, str] = {}

    def moved(ref: str) -> str:
        if ref not in names:
            names[ref] = name = f"{home}@{len(names)}" if names else home
            definitions[name] = opened(target(root, ref) or {})
        return f"#/$defs/{names[ref]}"

    def or_reference(part: Json) -> Json:
        return {"anyOf": [opened(part), {"$ref": "#/$defs/Reference"}]} if isinstance(part, dict) else opened(part)

    def opened(schema: Json) -> Json:
        if not isinstance(schema, dict):
            return list(map(opened, schema)) if isinstance(schema, list) else schema
        found: Node = {}
        for keyword, value in schema.items():
            if keyword == "$ref":
                found[keyword] = moved(value)
            elif keyword in ("properties", "patternProperties"):
                found[keyword] = {name: or_reference(part) for name, part in value.items()}
            elif keyword in ("items", "prefixItems") and isinstance(value, list):
                found["prefixItems"] = list(map(or_reference, value))
            elif keyword in ("items", "additionalProperties"):
                found[keyword] = or_reference(value)
            elif keyword in _DATA:
                found[keyword] = value
            elif keyword not in _DROPPED:  # a reference may fit several of a `oneOf`
                found["anyOf" if keyword == "oneOf" else keyword] = opened(value)
        return found

    moved("#")
