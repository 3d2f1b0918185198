"""What a declared request and an imported operation have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, StrictInt

import planward
from planward_adapters.http.pages import Paginate
from planward_adapters.http.replies import ErrorRule
from planward_adapters.http.wire import Parts


def _can_mean_not_applied(status: int) -> int:
    if not (status == 207 or 300 <= status <= 599):
        raise ValueError("Give 207, or a status from 300 to 599. For any other, write an `errors` rule.")
    return status


class Handling(planward.Options):
    """The settings of a tool that do not shape its request."""

    output: dict[str, Any] | None = None
    errors: list[ErrorRule] = []
    not_applied: list[Annotated[int, AfterValidator(_can_mean_not_applied)]] = []
    paginate: Paginate | None = None
    version: str | StrictInt = "1"
    description: str = ""


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    input: dict[str, Any]
    parts: Callable[[dict[str, Any], planward.ToolContext], Parts]
    """Raises ValueError for arguments that cannot be sent."""
    handling: Handling
    summary: str = ""

    def __post_init__(self) -> None:
        if self.handling.paginate and self.method not in ("GET", "POST"):
            raise ValueError("Only a GET, or a POST that reads, can have `paginate`.")

    def __str__(self) -> str:
        # The fixed query is left out, because some services take their key there.
        return f"{self.method} {self.path.partition('?')[0]}"
