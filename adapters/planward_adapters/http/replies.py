"""What a reply says, and whether it shows that nothing happened."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import httpx2

import planward
from planward.payloads import Final, parse_reply, retry_after
from planward_adapters.settings import REFUSALS, condition_on

Kind = Literal["success", "unavailable", "invalid_args", "rejected", "not_found", "unauthorized", "unknown"]

_BY_STATUS: dict[int, Kind] = {
    400: "invalid_args",
    401: "unauthorized",
    403: "unauthorized",
    404: "not_found",
    407: "unauthorized",
    408: "unavailable",
    410: "not_found",
    422: "invalid_args",
    425: "unavailable",
    429: "unavailable",
    499: "unknown",  # a gateway's word for a request that was cancelled while it ran
}
REPLY_NAMES = ("status", "headers", "body")

# Some frameworks answer 406 or 408 after running the handler, and a 207 reports on each part of a batch.
_UNKNOWN_TO_A_WRITE = (207, 406, 408)
_UNFINISHED = (202, 206, 207)
_JSON = re.compile(r"json|(java|ecma)script|^$")
_TEXT = re.compile(r"^text/|json|[/+]xml|(java|ecma)script")
_BINARY = re.compile(r"^(image|audio|video|font)/|[/.+-](pdf|g?zip|tar|protobuf)$|officedocument")
_NOT_JSON = object()


class HttpError(Exception):
    """The request may or may not have taken effect."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class FinalHttpError(HttpError, Final):
    pass


class _FinalUnavailable(planward.Unavailable, Final):
    pass


@dataclass(frozen=True)
class Reply:
    response: httpx2.Response
    content: bytes
    """Of a download, only the start."""
    file: dict[str, Any] | None = None

    @property
    def status(self) -> int:
        return self.response.status_code

    @property
    def values(self) -> dict[str, Any]:
        """For conditions and templates. The names of headers are in lower case."""
        return {"status": self.status, "headers": dict(self.response.headers.items()), "body": self.body}

    @property
    def media_type(self) -> str:
        return self.response.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def is_json(self) -> bool:
        return self._json is not _NOT_JSON

    @cached_property
    def body(self) -> Any:
        """Broken JSON is given as text, which breaks any output contract that wants more."""
        if not self.content:
            return None
        if self.is_json:
            return self._json
        return b64encode(self.content).decode() if self._is_binary else self._text

    @cached_property
    def _json(self) -> Any:
        if _JSON.search(self.media_type):
            # Unicode comes first, since many servers send it under their default charset's name.
            with suppress(ValueError, RecursionError):
                return parse_reply(self.content)
            with suppress(ValueError, RecursionError):
                return parse_reply(self._text)
        return _NOT_JSON

    @cached_property
    def _text(self) -> str:
        """An undecodable byte becomes a lone surrogate, for which the gate refuses the output.

        Raising here would put a write that succeeded in doubt.
        """
        try:
            return self.content.decode(self.response.encoding or "utf-8", "surrogateescape")
        except (LookupError, UnicodeError):
            return self.content.decode(errors="surrogateescape")

    @property
    def _is_binary(self) -> bool:
        if _TEXT.search(self.media_type):
            return False
        return bool(_BINARY.search(self.media_type) or re.search("[\0\udc80-\udcff]", self._text))

    @property
    def retry_after(self) -> float | None:
        return retry_after(self.response.headers)


class ErrorRule(planward.Options):
    when: Annotated[str, condition_on(*REPLY_NAMES)]
    kind: Kind


def is_evidence(ctx: planward.ToolContext) -> bool:
    """Whether the reply will be taken as proof of what a write did."""
    return ctx.purpose in ("lookup", "verify")


def failure(
    what: str, reply: Reply, rules: Sequence[ErrorRule], not_applied: Sequence[int], ctx: planward.ToolContext
) -> Exception | None:
    """The exception that the reply amounts to, or None for a success."""
    remark = ""
    # It says whether another attempt is worth making, and never whether this one took effect.
    should_retry = reply.response.headers.get("Stripe-Should-Retry", "").lower()
    try:
        holding = (rule.kind for rule in rules if planward.Condition(rule.when, *REPLY_NAMES).holds(reply.values))
        if (kind := next(holding, None)) is None:
            kind = _by_status(reply, not_applied, ctx)
            if should_retry == "true" and kind in ("invalid_args", "rejected", "not_found"):
                kind = "unavailable"
            if flaw := _why_no_proof(reply, kind, ctx):
                # This attempt did nothing. What an earlier one did is as unknown as before.
                kind, remark = "unavailable", f"{flaw}, which proves nothing unless an `errors` rule says so."
    except ValueError as error:  # this rule might have been the one to hold, so nothing after it can be trusted
        kind, remark = "unknown", f"and `errors` cannot judge it: {error} The body:"
    if kind == "success":
        return None
    # Written again, so that a credential which the service echoes has a spelling that is known.
    body = reply.body if isinstance(reply.body, str | None) else json.dumps(reply.body, ensure_ascii=False)
    message = " ".join(filter(None, [f"{what} answered {reply.status}", remark, (body or "").strip()]))
    if should_retry == "false" and kind in ("unavailable", "unknown"):
        return _FinalUnavailable(message) if kind == "unavailable" else FinalHttpError(message)
    if kind == "unavailable":
        return planward.Unavailable(message, retry_after=reply.retry_after)
    return HttpError(message, reply.retry_after) if kind == "unknown" else REFUSALS[kind](message)


def _by_status(reply: Reply, not_applied: Sequence[int], ctx: planward.ToolContext) -> Kind:
    status = reply.status
    if status in not_applied:
        return "unavailable"
    if status in _UNKNOWN_TO_A_WRITE and ctx.effect != "read":
        return "unknown"
    if 200 <= status < 300:
        return "success"
    # To a keyed call, 409 says that the first request with this key is still at work.
    keyed = ctx.effect == "keyed" or "Idempotency-Key" in reply.response.request.headers
    if 400 <= status < 500 and not (status == 409 and keyed):
        return _BY_STATUS.get(status, "rejected")
    return "unknown"


def _why_no_proof(reply: Reply, kind: Kind, ctx: planward.ToolContext) -> str | None:
    """A gateway or a login page can answer in the service's place, and must not settle what a write did."""
    repeated_undo = ctx.purpose == "undo" and ctx.attempt > 1
    if kind == "not_found" and not reply.is_json and (is_evidence(ctx) or repeated_undo):
        return "with no JSON"
    if kind != "success" or not is_evidence(ctx):
        return None
    request = reply.response.request
    if reply.status in _UNFINISHED:
        return "with an unfinished result"
    if "html" in reply.media_type and "html" not in request.headers["Accept"]:
        return "with a web page"
    if not reply.content.strip():
        # A verification may ask only whether something exists.
        return None if ctx.purpose == "verify" and (reply.status == 204 or request.method == "HEAD") else "with no body"
    return "with broken JSON" if reply.media_type.endswith(("/json", "+json")) and not reply.is_json else None
