"""The route that providers call. Its URL is its only credential."""

import logging
import time

from anyio.to_thread import run_sync
from fastapi import APIRouter, Request

from planward.contracts import callbacks
from planward.contracts.errors import PlanwardError
from planward.observe import logs
from planward.web.api.callback_body import data_in
from planward.web.api.document import fails_with
from planward.web.api.inputs import Guarded, read_body
from planward.web.api.models import CallbackReceipt
from planward.web.paths import Segment

router = APIRouter(tags=["callbacks"])

_log = logging.getLogger(__name__)
_OF_ITS_BODY = ("invalid_json", "invalid_input", "too_large")


@router.post(
    callbacks.PATH + "{token}",
    openapi_extra={"requestBody": {"required": False, "content": {"application/json": {"schema": {}}}}},
    responses=fails_with(*_OF_ITS_BODY, always=("not_found", "internal_error", "store_unavailable", "newer_format")),
)
async def call_back(request: Request, service: Guarded, token: Segment) -> CallbackReceipt:
    """Send a JSON, form or text body as the signal that the URL stands for. It takes no principal's token.

    The body may be compressed with gzip or deflate. In a form, a repeated name gives a list and a file gives its text.
    In JSON, a number that would be rounded becomes text. The query string and the headers are not kept.
    """
    store = service.unguarded
    try:
        callback = await run_sync(store.callback, token)  # first, so that no stranger's body is read
        limits = await run_sync(store.limits)
        body = await read_body(request, limits.output_size, "limits.output_size")
        await run_sync(lambda: store.call_back(token, data_in(body, request.headers, limits)))
    except PlanwardError as error:
        if error.code == "not_found":  # which must not say whether its plan was erased just now
            raise PlanwardError("not_found", "There is no such callback.") from None
        if error.code in (*_OF_ITS_BODY, "invalid_action") and _log.isEnabledFor(logging.WARNING):
            about = {"plan_id": callback.plan_id, "signal": callback.signal, "kind": error.code}
            logs.output.write([logs.line(time.time(), "warning", "callback_refused", **about)])
        if error.code != "invalid_action":
            raise
        return CallbackReceipt(taken=False)  # most providers send again after anything but a 2xx, and for days
    return CallbackReceipt(taken=True)
