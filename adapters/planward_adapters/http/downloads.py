"""Saving a reply's body as a file."""

from collections.abc import Iterator
from email.message import Message
from email.utils import collapse_rfc2231_value
from itertools import chain
from typing import Any

import httpx2

import planward
from planward_adapters.http.replies import HttpError, Reply
from planward_adapters.streams import safe_name, store_refusals

_JUDGED_BYTES = 1_000_000


class _FileReply(Reply):
    """To `errors` rules, its body is the file's handle."""

    @property
    def body(self) -> Any:
        return self.file


def has_file(response: httpx2.Response) -> bool:
    """Any other reply is read and judged as one to a tool that downloads nothing."""
    asked_for_a_part = response.status_code == 206 and "Range" in response.request.headers
    return response.status_code in (200, 201, 203) or asked_for_a_part


def file_of(what: str, reply: Reply, ctx: planward.ToolContext) -> dict[str, Any]:
    """The file of a successful reply. There may be none, as with a 202 for a file that is not ready."""
    if reply.file:
        return reply.file
    message = f"{what} answered {reply.status}, with no whole file."
    if reply.status == 202 and ctx.effect == "read":
        raise planward.Unavailable(message, retry_after=reply.retry_after)
    raise HttpError(message, reply.retry_after)


def download(what: str, ctx: planward.ToolContext, response: httpx2.Response, chunks: Iterator[bytes]) -> Reply:
    headers = response.headers
    if "Content-Length" not in headers and "Transfer-Encoding" not in headers:
        raise HttpError(f"The reply to {what} has no length and no chunks, so a cut-off file would look whole.")
    # The library passes on a coding that it does not know as if it were none, and deflate that is cut off as whole.
    if {*headers.get_list("Content-Encoding", split_commas=True)} - {"", "identity", "gzip"}:
        raise HttpError(f"The reply to {what} has the Content-Encoding {headers['Content-Encoding']!r}, not gzip.")
    start = bytearray()
    while len(start) <= _JUDGED_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    reply = Reply(response, bytes(start))
    try:
        with store_refusals():
            file = ctx.save(chain([reply.content], chunks), _name(response), headers.get("Content-Type"))
    except (planward.Rejected, planward.Unavailable) as error:
        if ctx.effect == "read":
            raise
        # Those errors would say that the write did not happen.
        raise HttpError(f"{what} answered {reply.status}, and its file was not kept. {error}") from None
    # An error inside a 200 is short JSON or a page, which `errors` rules must see as it is.
    is_judged = len(start) <= _JUDGED_BYTES and (reply.is_json or "html" in reply.media_type)
    return (Reply if is_judged else _FileReply)(response, reply.content, file.model_dump(mode="json"))


def _name(response: httpx2.Response) -> str:
    message = Message()
    message["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    try:
        parameters = message.get_params([], "Content-Disposition")
        # The parser puts `filename*` last, and it wins over `filename`.
        names = [collapse_rfc2231_value(value) for key, value in parameters if key.lower() == "filename"]
    except (ValueError, TypeError):
        names = []
    return next(filter(None, map(safe_name, [*reversed(names), response.url.path.rstrip("/")])), "download")
