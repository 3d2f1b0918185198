"""Uploading a file, and downloading one of a plan's."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import anyio
from fastapi import APIRouter, Query, Request, Response
from starlette.requests import ClientDisconnect

from planward.contracts.errors import PlanwardError
from planward.contracts.files import File
from planward.web.api.document import fails_with
from planward.web.api.inputs import Caller, Guarded
from planward.web.attachments import attachment
from planward.web.paths import Segment

_BYTES = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
_NO_TYPE = ("application/octet-stream", "application/x-www-form-urlencoded")  # the second is what curl says
_LONGEST_SILENCE = 60  # seconds

router = APIRouter(prefix="/v1", tags=["files"])


@router.post(
    "/files",
    status_code=201,
    openapi_extra={"requestBody": {"content": _BYTES}},
    responses=fails_with("forbidden", "denied", "too_large", "blob_store_unavailable"),
)
async def upload_file(
    service: Guarded,
    viewer: Caller,
    request: Request,
    name: Annotated[str, Query(description="The file's name.")],
    tenant: Annotated[str | None, Query(description="That of the plans that will use it.")] = None,
) -> File:
    """Store the body as a file for the caller's plans. Its `Content-Type`, or else its name, gives its type."""
    viewer.require("submit")
    if int(request.headers.get("content-length", 0)) > service.limits.blob_size:
        raise PlanwardError("too_large", f"The file has too many bytes. {service.limits.stated('blob_size')}")
    if (type := request.headers.get("content-type", "")).startswith("multipart/form-data"):
        raise PlanwardError("invalid_input", "Send the file's bytes as the body, and not in a form.")
    body = request.stream()

    async def receive() -> bytes:
        try:
            with anyio.fail_after(_LONGEST_SILENCE):
                return await anext(body, b"")
        except (ClientDisconnect, TimeoutError):
            raise PlanwardError("invalid_input", "The body was cut off.") from None

    chunks: Iterator[bytes] = iter(partial(anyio.from_thread.run, receive), b"")
    upload = partial(service.upload, viewer, chunks, name, None if type in _NO_TYPE else type, tenant)
    # Not on the threads that all requests share, which slow senders would use up.
    return await anyio.to_thread.run_sync(upload, limiter=anyio.CapacityLimiter(1))


@router.get(
    "/plans/{plan_id}/files/{digest}",
    response_class=Response,
    responses={200: {"content": _BYTES}, **fails_with("not_found", "file_damaged", "blob_store_unavailable")},
)
def download_file(
    service: Guarded,
    viewer: Caller,
    plan_id: Segment,
    digest: Segment,
    name: Annotated[str | None, Query(description="Which name, if the plan has the same bytes under several.")] = None,
) -> Response:
    """The bytes of a file in the plan's data. Only the plan's sender gets one that is sensitive."""
    return attachment(*service.download(viewer, plan_id, digest, name))
