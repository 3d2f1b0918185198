"""One request to the API: when it is sent again, and what its reply means. No I/O is done here.

An `Exchange` yields each `Request`, or the seconds to pause, and `transport.py` sends it the `Reply`. So the same code
serves both clients.
"""

import json
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any, TypeAlias, TypeVar

from planward.client.local_files import Location
from planward.contracts.errors import PlanwardError, Problem, location_of, quoted
from planward.contracts.values import Json

T = TypeVar("T")

DOWNLOAD = "application/octet-stream"
PATIENCE = 10.0  # seconds for which a server that is away is tried, as Redis is
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_COME_BACK_LATER = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_LEAVES_DOUBT = {"store_unavailable", "internal_error"}
# A request that is refused for one of these was refused on every try. Any other error says nothing of an earlier one.
_OF_THE_REQUEST_ITSELF = {"invalid_plan", "invalid_input", "denied", "plan_conflict"}


@dataclass(frozen=True)
class Request:
    """`wait` is how long the server is asked to hold it. `plan_id` is that of the plan that it stores."""

    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: dict[str, Json] | None = None
    wait: float | None = None
    plan_id: str | None = None
    upload: tuple[Iterator[bytes], str] | None = None  # with its media type
    download_to: Location | None = None

    @property
    def is_safe_to_repeat(self) -> bool:
        return self.method == "GET" or self.plan_id is not None


@dataclass(frozen=True)
class Reply:
    server: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()


class NoReply(Exception):
    """Nothing came from Planward: the network or a proxy has failed. With another `code`, no later try would help."""

    def __init__(
        self, message: str, code: str = "store_unavailable", *, was_sent: bool = True, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.code, self.was_sent, self.retry_after = code, was_sent, retry_after


Exchange: TypeAlias = Generator[Request | float, Reply, T]


def ask(request: Request, read: Callable[[Reply], T], *, may_have_come: bool = False) -> Exchange[T]:
    """`read` raises a ValueError for a reply that is not the API's."""
    give_up_at, pause = None, _SHORTEST_PAUSE
    while True:
        try:
            return _understood((yield request), read)
        except PlanwardError as error:
            if error.code in _LEAVES_DOUBT:
                raise _in_doubt(request, error.message, error.code) from None
            if may_have_come and request.plan_id and error.code not in _OF_THE_REQUEST_ITSELF:
                raise _in_doubt(request, error.message) from None
            raise
        except NoReply as failure:
            may_have_come |= failure.was_sent
            give_up_at, pause = give_up_at or time.monotonic() + PATIENCE, max(pause, failure.retry_after)
            is_final = failure.code != "store_unavailable" or (may_have_come and not request.is_safe_to_repeat)
            if is_final or time.monotonic() + pause > give_up_at:
                if may_have_come:
                    raise _in_doubt(request, str(failure), failure.code) from None
                raise PlanwardError(failure.code, f"{failure} Nothing was sent.", (), request.plan_id) from None
        yield pause
        # It may be the wait that a proxy has given up on. Whoever waits goes on once the server has answered.
        request, pause = replace(request, wait=request.wait and 0), min(pause * 2, _LONGEST_PAUSE)


def as_json(shape: Callable[[Json], T]) -> Callable[[Reply], T]:
    return lambda reply: shape(json.loads(reply.body))


def as_nothing(reply: Reply) -> None:
    if reply.status != HTTPStatus.NO_CONTENT:
        raise ValueError


def as_a_download(reply: Reply) -> None:
    if reply.media_type != DOWNLOAD:
        raise ValueError


def _in_doubt(request: Request, reason: str, code: str = "store_unavailable") -> PlanwardError:
    advice = "" if request.method == "GET" else " The request may have taken effect."
    if request.plan_id and request.path == "/v1/calls":
        advice = " The call may run. It is safe to make the same call again."
    elif request.plan_id:
        advice = " The plan may be stored, and run."
        advice += f" Submit it again only with the plan_id {quoted(request.plan_id, 210)}."
    return PlanwardError(code, reason + advice, plan_id=request.plan_id)


def _understood(reply: Reply, read: Callable[[Reply], T]) -> T:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if 200 <= reply.status < 300:
            return read(reply)
        if reply.media_type == "application/problem+json":
            error = json.loads(reply.body)
            problems = [Problem(location_of(one["path"]), one["message"]) for one in error["problems"]]
            detail = error["detail"]
            if error["code"] == "store_unavailable":  # its advice is for those who make their own requests
                detail = f"The store behind {reply.server} is unavailable."
            raise PlanwardError(error["code"], detail, problems)
    raise _not_from_planward(reply)


def _not_from_planward(reply: Reply) -> Exception:
    """Its body is never quoted, since an error page may list the request's headers."""
    what = f"{reply.server} answered {reply.status}"
    if reply.status >= 500 or reply.status in _COME_BACK_LATER:
        after = reply.headers.get("retry-after", "")
        return NoReply(f"{what}, as a proxy does.", retry_after=float(after) if after.isdecimal() else 0)
    if reply.status < 300 and reply.media_type == "application/json":  # it may be Planward's, and cut off
        return NoReply(f"{what}, with JSON that cannot be read.")
    if reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        return PlanwardError("too_large", f"{what}: the request is too large for a proxy.")
    if 300 <= reply.status < 400:
        target = reply.headers.get("location", "").partition("?")[0]
        message = f"{reply.server} redirects to {quoted(target, 200)}. A client follows no redirect"
        return NoReply(f"{message}, so give it the URL of planward serve itself.", "invalid_config")
    advice = "Check that the URL leads to planward serve, with any prefix of its proxy and no /v1."
    return NoReply(f"{what}, but not as Planward's API does. {advice}", "invalid_config")
