"""What a provider's refusal means to a turn. Asking changes nothing, so whatever may pass is `Unavailable`."""

import re
from collections.abc import Mapping

import planward
from planward.payloads import SHORTEST_SECRET, Redactor, retry_after

_REFUSALS: dict[int, type[Exception]] = {
    400: planward.InvalidArgs,
    401: planward.Unauthorized,
    403: planward.Unauthorized,
    404: planward.NotFound,
    413: planward.InvalidArgs,
    422: planward.InvalidArgs,
}
# An error inside a 200 has only its type or its code to go by.
_STATUS_OF_WORD = {
    "bio_policy": 400,
    "context_length_exceeded": 400,
    "data_residency_mismatch": 400,
    "invalid_prompt": 400,
    "misalignment_policy_violation": 400,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
}
_LONGEST_DETAIL = 500
_WANTS_RESPONSES = re.compile(r"Function tools with reasoning_effort|(use|only supported in) /?v1/responses")


class Filtered(Exception):
    """A content filter stopped the request, and the provider reported that as an error."""


def error_in(piece: object) -> object:
    """The error that a reply or a chunk reports with the status 200, if any."""
    match piece:
        case {"error": error} | {"response": {"error": error}} if error:
            return {"error": error}
        case {"type": "error"}:
            return piece
    return None


def failure(status: int, headers: Mapping[str, str], body: object, key: str) -> Exception:
    """`body` is the error's JSON, with or without its `error` envelope, or its text."""
    error = body.get("error", body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    if fields.get("code") in ("content_filter", "content_policy_violation"):
        return Filtered()
    detail = str(fields.get("message") or error or "")
    match fields:
        case {"metadata": {"raw": cause}} if cause:  # OpenRouter's own message is only "Provider returned error"
            detail = f"{detail}: {cause}"
    detail = without_key(detail, key).strip()[:_LONGEST_DETAIL]
    message = f"The model's server answered {status if status >= 300 else 'with an error'}. {detail}".strip()
    if status < 300:
        code = fields.get("code")
        is_status = isinstance(code, int) and 400 <= code < 600
        by_word = _STATUS_OF_WORD.get(str(code)) or _STATUS_OF_WORD.get(str(fields.get("type")), 500)
        status = fields["code"] if is_status else by_word
    if status in (408, 409, 429) or status >= 500:
        return planward.Unavailable(message, retry_after=_retry_after(headers))
    if status < 400:
        return planward.Rejected(f"The model's server answered {status}. Redirects are not followed: correct base_url.")
    if _WANTS_RESPONSES.search(detail):
        message = f"{message.rstrip('.')}. Set `api: responses` for this model."
    elif status == 404:
        message = f"{message.rstrip('.')}. Check model and base_url."
    return _REFUSALS.get(status, planward.Rejected)(message)


def without_key(text: str, key: str) -> str:
    if len(key) < SHORTEST_SECRET:  # a local server's stand-in, such as "x", which is also a part of ordinary words
        return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "***", text)
    return str(Redactor([key], placeholder="***")(text))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", headers.get("retry-after-ms", "")):
        return float(headers["retry-after-ms"]) / 1000
    return retry_after(headers)
