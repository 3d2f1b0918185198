"""The parts of the OpenAPI document that FastAPI cannot infer: bodies and problems."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from planward.contracts.values import Json
from planward.tools.plan_schema import plan_schema
from planward.web.api import problems
from planward.web.api.models import ErasureRequest, Note, ProblemDetails, Resolution, Signal, SingleCall, Stop
from planward.web.statuses import STATUSES

Responses = dict[int | str, dict[str, Any]]

_SCHEMAS = "#/components/schemas/"
_ALWAYS = (
    "unauthenticated",
    "too_many_attempts",
    "invalid_input",
    "internal_error",
    "store_unavailable",
    "newer_format",
)
_PLAN = {"plan_id": "first-plan", "steps": [{"step_id": "nap", "sleep": "1s"}]}  # it needs no tool
_SHAPES = (SingleCall, Note, Signal, Resolution, Stop, ErasureRequest, ProblemDetails)  # which FastAPI never sees
OF_A_BODY = ("invalid_json", "too_large")


def takes(shape: type[BaseModel]) -> dict[str, Json]:
    """A route's `openapi_extra`."""
    required = any(field.is_required() for field in shape.model_fields.values())
    return {"requestBody": {"required": required, "content": {"application/json": _schema_of(shape)}}}


def fails_with(*codes: str, always: tuple[str, ...] = _ALWAYS) -> Responses:
    """A route's `responses`."""
    by_status: dict[int, list[str]] = {}
    for code in (*codes, *always):
        by_status.setdefault(STATUSES[code], []).append(f"`{code}`")
    return {
        status: {
            "description": f"The code is {' or '.join(names)}.",
            "headers": {name: header() for name in problems.HEADERS.get(status, ())},
            "content": {problems.MEDIA_TYPE: _schema_of(ProblemDetails)},
        }
        for status, names in sorted(by_status.items())
    }


def header() -> dict[str, Json]:
    return {"required": True, "schema": {"type": "string"}}


def completed(inferred: Callable[[], dict[str, Json]]) -> dict[str, Json]:
    document = inferred()
    plan = plan_schema() | {"examples": [_PLAN]}
    for schema in (plan, *(shape.model_json_schema() for shape in _SHAPES)):
        moved = json.loads(json.dumps(schema).replace('"#/$defs/', f'"{_SCHEMAS}'))
        moved.pop("$schema", None)
        document["components"]["schemas"] |= {**moved.pop("$defs", {}), moved["title"]: moved}
    return document


def _schema_of(shape: type[BaseModel]) -> dict[str, Json]:
    return {"schema": {"$ref": _SCHEMAS + shape.__name__}}
