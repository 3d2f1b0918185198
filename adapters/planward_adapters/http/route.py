"""What a declared request and an imported operation have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, StrictBool, StrictInt

import planward
from planward_adapters.http.pages import Paginate
from planward_adapters.http.replies import ErrorRule
from planward_adapters.http.returns import Returns
from planward_adapters.http.wire import Parts


def _can_mean_not_applied(status: int) -> int:
    if not (status == 207 or 300 <= status <= 599):
        raise ValueError("Give 207, or a status from 300 to 599. For any other, write an `errors` rule.")
    return status


class Handling(planward.Options):
    """The settings of a tool that do not shape its request."""

    returns: Returns = None
    output: dict[str, Any] | None = None
    errors: list[ErrorRule] = []
    not_applied: list[Annotated[int, AfterValidator(_can_mean_not_applied)]] = []
    paginate: Paginate | None = None
    download: StrictBool = False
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
    follow: str | None = None
    """The argument that gives the URL, which must be under `path`."""

    def __post_init__(self) -> None:
        if self.handling.paginate and self.method not in ("GET", "QUERY", "POST"):
            raise ValueError("Only a GET, a QUERY, or a POST that reads, can have `paginate`.")
        if self.handling.download and (self.handling.paginate or self.method == "HEAD"):
            raise ValueError("A HEAD, or a tool with `paginate`, has no file to `download`.")

    @property
    def offered_input(self) -> dict[str, Any]:
        """Without the offset or the page's number, which is not for a plan to give."""
        if not (counter := self.handling.paginate and self.handling.paginate.counter):
            return self.input
        properties = {name: schema for name, schema in self.input.get("properties", {}).items() if name != counter}
        required = [name for name in self.input.get("required", ()) if name != counter]
        return self.input | {"properties": properties, "required": required}

    def __str__(self) -> str:
        # The fixed query is left out, because some services take their key there.
        return f"{self.method} {self.path.partition('?')[0]}"
