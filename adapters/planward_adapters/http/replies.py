"""What a reply says, and whether it shows that nothing happened."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import httpx2
from pydantic import field_validator

import planward
from planward.payloads import parse_reply
from planward_adapters.exchanges import retry_after

Kind = Literal["unavailable", "invalid_args", "rejected", "not_found", "unauthorized", "unknown"]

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
_REFUSALS: dict[Kind, type[Exception]] = {
    "invalid_args": planward.InvalidArgs,
    "rejected": planward.Rejected,
    "not_found": planward.NotFound,
    "unauthorized": planward.Unauthorized,
}
REPLY_NAMES = ("status", "headers", "body")


class HttpError(Exception):
    """The request may or may not have taken effect."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Reply:
    response: httpx2.Response
    content: bytes

    @property
    def status(self) -> int:
        return self.response.status_code

    @property
    def values(self) -> dict[str, Any]:
        """For conditions and templates. The names of headers are in lower case."""
        return {"status": self.status, "headers": dict(self.response.headers.items()), "body": self.body}

    @cached_property
    def body(self) -> Any:
        if not self.content:
            return None
        if "json" in self.response.headers.get("Content-Type", "json"):
            try:
                return parse_reply(self.content)
            except (ValueError, RecursionError):
                pass  # it is given as text, which breaks any output contract that wants more
        try:
            return self.content.decode(self.response.encoding or "utf-8", errors="replace")
        except (LookupError, UnicodeError):  # an odd charset must not turn a success into a doubt
            return self.content.decode(errors="replace")

    @property
    def retry_after(self) -> float | None:
        return retry_after(self.response.headers)


class ErrorRule(planward.Options):
    when: str
    kind: Kind

    @field_validator("when")
    @classmethod
    def _is_a_condition(cls, text: str) -> str:
        planward.Condition(text, *REPLY_NAMES)
        return text


def failure(
    what: str, reply: Reply, rules: Sequence[ErrorRule], not_applied: Sequence[int], keyed: bool
) -> Exception | None:
    """The exception that the reply amounts to, or None for a success."""
    remark = ""
    try:
        holding = (rule.kind for rule in rules if planward.Condition(rule.when, *REPLY_NAMES).holds(reply.values))
        kind = next(holding, None) or _by_status(reply.status, not_applied, keyed)
    except ValueError as error:  # this rule might have been the one to hold, so nothing after it can be trusted
        kind, remark = "unknown", f"and `errors` cannot judge it: {error} The body:"
    if kind is None:
        return None
    # Written again, so that a credential which the service echoes has a spelling that is known.
    body = reply.body if isinstance(reply.body, str | None) else json.dumps(reply.body, ensure_ascii=False)
    message = " ".join(filter(None, [f"{what} answered {reply.status}", remark, (body or "").strip()]))
    if kind == "unavailable":
        return planward.Unavailable(message, retry_after=reply.retry_after)
    return HttpError(message, reply.retry_after) if kind == "unknown" else _REFUSALS[kind](message)


def _by_status(status: int, not_applied: Sequence[int], keyed: bool) -> Kind | None:
    if 200 <= status < 300:
        return None
    if status in not_applied:
        return "unavailable"
    # To a keyed call, 409 says that the first request with this key is still at work.
    if 400 <= status < 500 and not (status == 409 and keyed):
        return _BY_STATUS.get(status, "rejected")
    return "unknown"
