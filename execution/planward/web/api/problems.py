"""Every error as an RFC 9457 problem, with Planward's stable `code`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from http import HTTPMethod, HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Match

from planward.contracts.errors import PlanwardError, Problem
from planward.web.api.models import ProblemDetails, ProblemItem
from planward.web.statuses import STATUSES
from planward.web.throttle import WINDOW, TooManyAttempts

MEDIA_TYPE = "application/problem+json"
HEADERS = {
    401: {"WWW-Authenticate": 'Bearer realm="planward"'},
    429: {"Retry-After": str(WINDOW)},
    503: {"Retry-After": "5"},
}

_log = logging.getLogger(__name__)


def _problem(code: str, detail: str, found: Sequence[Problem] = (), headers: Mapping[str, str] = {}) -> Response:
    status = STATUSES[code]
    items = [ProblemItem(path=problem.path, message=problem.message) for problem in found]
    body = ProblemDetails(
        type="about:blank", title=HTTPStatus(status).phrase, status=status, code=code, detail=detail, problems=items
    )
    return JSONResponse(body.model_dump(), status, {**HEADERS.get(status, {}), **headers}, MEDIA_TYPE)


async def _ours(request: Request, error: PlanwardError) -> Response:
    if error.code in ("store_unavailable", "invalid_config"):  # where Redis is, and why it refuses, is for operators
        _log.warning(error.message, extra={"action": "store_unavailable"})
        return _problem("store_unavailable", "The store is unavailable. Send the same request again later.")
    if error.code not in STATUSES:
        raise error
    return _problem(
        error.code, error.message, error.problems, error.headers if isinstance(error, TooManyAttempts) else {}
    )


async def _bad_parameters(request: Request, error: RequestValidationError) -> Response:
    found = [Problem(tuple(line["loc"][1:]), f"{line['msg']}.") for line in error.errors()]
    return await _ours(request, PlanwardError.listing("invalid_input", found))


async def _no_route(request: Request, error: HTTPException) -> Response:
    if error.status_code != HTTPStatus.METHOD_NOT_ALLOWED:
        return _problem("not_found", "There is no such route. /openapi.json lists them. Write a / in an id as %2F.")
    allowed = ", ".join(
        method  # the router names those of one route only
        for method in HTTPMethod
        if any(route.matches({**request.scope, "method": method})[0] == Match.FULL for route in request.app.routes)
    )
    return _problem("method_not_allowed", f"This path takes {allowed}.", headers={"Allow": allowed})


async def _unforeseen(request: Request, error: Exception) -> Response:
    return _problem("internal_error", "The server has failed. Its log says why.")


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Any]] = {
    PlanwardError: _ours,
    RequestValidationError: _bad_parameters,
    HTTPException: _no_route,
    Exception: _unforeseen,
}
