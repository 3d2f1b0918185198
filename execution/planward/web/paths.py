"""Ids in URLs. An id is any text, slashes included, so routes match the path as it was sent and decode it after."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Path
from pydantic import AfterValidator


def segment(text: str) -> str:
    """An id as one segment of a path."""
    return quote(text, safe="")


def _decoded(text: str) -> str:
    return unquote(text)


# The type of a path parameter: `def page(plan_id: Segment)` for "/plans/{plan_id}".
Segment = Annotated[str, Path(description="Percent-encoded, slashes too."), AfterValidator(_decoded)]
