"""A file as a value: a small handle to bytes in the blob store."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from planward.contracts.values import Json

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
FORMAT = "planward-file"
_FIELDS = {"name", "type", "size", "digest"}


class File(BaseModel):
    """A file that was uploaded, or that a tool has returned. Pass it on whole."""

    model_config = ConfigDict(frozen=True, extra="forbid", json_schema_extra={"format": FORMAT})

    name: str = Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f\x7f]+$")
    type: str = Field(max_length=255, pattern=r"^[A-Za-z0-9!#$&^_.+-]+/[A-Za-z0-9!#$&^_.+-]+( *;[ -~]*)?$")
    size: int = Field(ge=0)
    digest: str = Field(pattern=f"^{DIGEST.pattern}$")


def is_a_handle(value: Json) -> bool:
    return isinstance(value, dict) and value.keys() == _FIELDS and bool(DIGEST.fullmatch(str(value["digest"])))


def files_in(value: Json) -> Iterator[File]:
    """Every handle, at any depth."""
    if is_a_handle(value):
        with suppress(ValidationError):
            yield File.model_validate(value)
            return
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from files_in(item)


def has_a_file(schema: Json) -> bool:
    """Whether a JSON Schema has a place for one."""
    if isinstance(schema, dict):
        return schema.get("format") == FORMAT or any(map(has_a_file, schema.values()))
    return isinstance(schema, list) and any(map(has_a_file, schema))
