"""The schema that a model's answer must fit. It comes with a plan, so the work of checking against it is bounded."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, islice
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from planward.contracts.errors import Problem, quoted
from planward.contracts.options import Options
from planward.contracts.values import Json, encode
from planward.payloads import ref_target

_MOST_PARTS, _DEEPEST, _MOST_MISFITS = 2000, 24, 5
_DATA = ("const", "enum", "default", "examples", "dependentRequired")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies")
_DROPPED = ("$defs", "definitions", "$id", "$schema")


class Answer(Options):
    """Lets the model end with words of its own, or decline."""

    model_config = ConfigDict(serialize_by_alias=True)

    json_schema: dict[str, Json] = Field(default={"type": "string"}, alias="schema", description="A JSON Schema.")

    @field_validator("json_schema")
    @classmethod
    def _is_usable(cls, schema: dict[str, Json]) -> dict[str, Json]:
        _validator(encode(schema))
        return schema

    @property
    def offered(self) -> dict[str, Json]:
        """With no `$ref`, which would lead nowhere once the schema is part of a tool's."""
        return _written_out(self.json_schema)

    def misfits(self, answer: Json) -> list[Problem]:
        """None of them quotes the answer, which may have a sensitive value in it."""
        errors = islice(_validator(encode(self.json_schema)).iter_errors(json.loads(encode(answer))), _MOST_MISFITS)
        return [Problem(("answer", *error.instance_path), f"{error.message[:300]}.") for error in errors]


@lru_cache(64)
def _validator(text: str) -> Any:
    import jsonschema_rs  # most plans have no answer, and a client starts sooner without it

    schema = json.loads(text)
    whole = _written_out(schema) | {name: schema[name] for name in schema.keys() & {"$schema"}}
    try:
        in_linear_time = jsonschema_rs.RegexOptions()
        return jsonschema_rs.validator_for(whole, offline=True, mask="The value", pattern_options=in_linear_time)
    except jsonschema_rs.ValidationError as error:
        raise ValueError(f"It is not a valid JSON Schema: {error.message[:300]}") from None


def _written_out(root: dict[str, Json]) -> dict[str, Json]:
    parts = count(1)

    def write(node: Json, depth: int) -> Json:
        if next(parts) > _MOST_PARTS or depth > _DEEPEST:
            raise ValueError(
                f"It refers to itself, or with $refs written out has over {_MOST_PARTS:,} parts or {_DEEPEST} levels."
            )
        if not isinstance(node, dict):
            return [write(item, depth + 1) for item in node] if isinstance(node, list) else node
        own = dict(keywords(node, depth + 1))
        if "$ref" not in node:
            return own
        other = write(_target(root, node["$ref"]), depth + 1)
        return other | own if isinstance(other, dict) and own.keys() <= {"description"} else {"allOf": [other, own]}

    def keywords(node: dict[str, Json], depth: int) -> Iterator[tuple[str, Json]]:
        for keyword, value in node.items():
            if keyword in ("$dynamicRef", "$recursiveRef"):
                raise ValueError(f"It cannot have {keyword}. Use $ref.")
            if keyword in _BY_NAME and isinstance(value, dict):
                yield keyword, {name: write(part, depth) for name, part in value.items()}
            elif keyword not in (*_DROPPED, "$ref"):
                yield keyword, value if keyword in _DATA else write(value, depth)

    return dict(write(root, 0))


def _target(root: Json, ref: Json) -> Json:
    try:
        return ref_target(root, str(ref))
    except LookupError:
        raise ValueError(f"The $ref {quoted(ref)} leads to no part of this schema.") from None
