"""Ids in URLs. An id is any text, slashes included, so routes match the path as it was sent and decode it after."""

from typing import Annotated

from fastapi import Path
from pydantic import AfterValidator

from planward.contracts.segments import id_in

# The type of a path parameter: `def page(plan_id: Segment)` for "/plans/{plan_id}".
Segment = Annotated[
    str, Path(description="Percent-encoded, slashes too. For . or .. write @. or @.."), AfterValidator(id_in)
]
