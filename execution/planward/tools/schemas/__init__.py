"""A tool's input or output contract, from a pydantic model or a JSON Schema, behind one interface."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from planward.tools.schemas.interface import Invalid, Reading, Schema
from planward.tools.schemas.json_schema import JsonSchema, may_have
from planward.tools.schemas.model import ModelSchema

__all__ = ["Invalid", "Reading", "Schema", "Shape", "has_field", "schema_for"]

Shape = type[BaseModel] | Mapping[str, Any]


def schema_for(shape: Shape, tool: str, *, is_input: bool) -> Schema:
    lacks = f"{tool} has no {'argument' if is_input else 'output field'}"
    if isinstance(shape, Mapping):
        return JsonSchema(shape, lacks, is_input)
    if not (isinstance(shape, type) and issubclass(shape, BaseModel)):
        raise ValueError(f"Its {'input' if is_input else 'output'} must be a pydantic model or a JSON Schema.")
    return ModelSchema(shape, lacks, is_input)


def has_field(schema: Schema, path: Sequence[str | int], *, in_every_item: bool = False) -> bool:
    """False only where the schema shows that there can be no such field.

    With `in_every_item` the path is one of `same_if`. It has no index for a list, and must lead through unions too.
    """
    root = schema.json_schema()
    return may_have(root, root, path, in_every_item)
