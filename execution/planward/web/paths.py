"""Ids in URLs. An id is any text, slashes included, so routes match the path as it was sent and decode it after."""

from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Path
from pydantic import AfterValidator

# Clients take these out of a path, even when they are encoded. An id's own @ is encoded, so none is mistaken for them.
_DOTS = {".": "@.", "..": "@.."}


def segment(text: str) -> str:
    """An id as one segment of a path."""
    return _DOTS.get(text) or quote(text, safe="")


def _decoded(text: str) -> str:
    return text[1:] if text in _DOTS.values() else unquote(text)


# The type of a path parameter: `def page(plan_id: Segment)` for "/plans/{plan_id}".
Segment = Annotated[
    str, Path(description="Percent-encoded, slashes too. For . or .. write @. or @.."), AfterValidator(_decoded)
]
