"""How values are written into a request. A value that cannot be written safely is a ValueError."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import httpx2

import planward
from planward_adapters.http.replies import is_evidence

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"

# These frame a request, or tell a proxy where to take it and as what.
ROUTING_HEADERS = {
    *("host", "connection", "content-length", "transfer-encoding", "te", "trailer", "upgrade", "expect"),
    *("forwarded", "x-forwarded-host", "x-http-method-override", "x-original-url", "x-rewrite-url"),
}

Pairs = list[tuple[str, str]]


class Listed(str):
    """Items with commas between them. Escaped, a comma would be part of an item."""


class _Fraction(float):
    """An argument that `text` writes with no exponent."""


@dataclass(frozen=True)
class Parts:
    """All of a request that arguments can shape. The host is not among it."""

    target: str
    headers: dict[str, str]
    media_type: str | None = None
    content: bytes | httpx2.SyncByteStream | None = None
    needs_key: bool = False
    """Whether the service wants an Idempotency-Key whatever the tool's effect."""


def is_strict(ctx: planward.ToolContext) -> bool:
    """Whether nothing may be left out of a query or the headers. Only an ordinary read can do without a null."""
    return ctx.effect != "read" or is_evidence(ctx)


def is_strict_form(method: str, pattern: str, ctx: planward.ToolContext) -> bool:
    """A null amount that is left out of a refund refunds everything. But release 1 left it out, so its repeat does."""
    creates = method == "POST" and "{" not in pattern.partition("?")[0].rstrip("/").rpartition("/")[2]
    return is_strict(ctx) and not (ctx.legacy and creates)


def plain_numbers(value: Any, ctx: planward.ToolContext) -> Any:
    """For arguments that become text, where a service reads neither 12345.0 as 12345 nor 1e-07 as a number."""
    if isinstance(value, dict):
        return {name: plain_numbers(item, ctx) for name, item in value.items()}
    if isinstance(value, list):
        return [plain_numbers(item, ctx) for item in value]
    if isinstance(value, float) and not ctx.legacy:
        return int(Decimal(repr(value))) if value.is_integer() else _Fraction(value)
    return value


def text(value: Any) -> str:
    if isinstance(value, _Fraction):
        return f"{Decimal(repr(value)):f}"
    return value if isinstance(value, str) else json.dumps(value)


def items(name: str, values: list[Any]) -> list[Any]:
    """The items of a list that is not written as JSON."""
    if not values:  # it would leave no trace, and a filter that matches nothing would match everything
        raise ValueError(f"{name} is an empty list, which only JSON can express. Leave it out, or skip the step.")
    if None in values:
        raise ValueError(f"{name} has a null among its items, which only JSON can express.")
    return values


def leave_out(name: str, value: Any, strict: bool) -> None:
    if strict:
        raise ValueError(
            f"{name} is {text(value)}, which only JSON can express, and without it the request may mean something "
            "else. Give it a value, leave it out, or skip the step."
        )


def json_body(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()


def form_body(values: Mapping[str, Any], fields: Pairs, ctx: planward.ToolContext) -> bytes:
    if values and not fields:
        leave_out(*next(iter(values.items())), is_strict(ctx))
    return urlencode(fields).encode()


def target(pattern: str, args: Mapping[str, Any], query: Pairs, strict: bool) -> str:
    """The pattern with each `{name}` filled in, and the query, over which the pattern's own wins."""
    path, _, fixed = pattern.partition("?")
    pieces = re.split(r"\{([^{}]+)\}", path)
    path = "".join(
        _segment(piece, args[piece]) if n % 2 else quote(piece, safe="/%:@!$&'()*+,;=")
        for n, piece in enumerate(pieces)
    )
    query = overlaid(query, parse_qsl(fixed, keep_blank_values=True), strict)
    # Only a form is sure to read a plus as a space.
    return f"{path}?" + "&".join(f"{_escaped(name)}={_escaped(value)}" for name, value in query) if query else path


def overlaid(under: Pairs, over: Pairs, strict: bool) -> Pairs:
    taken = {name for name, _ in over}
    if strict and (lost := [pair[0] for pair in under if pair[0] in taken and pair not in over]):
        raise ValueError(f"{lost[0]} would not be sent, because the tool fixes another value for it. Leave it out.")
    return [pair for pair in under if pair[0] not in taken] + over


def pairs(values: Mapping[str, Any], *, nested: bool, strict: bool) -> Pairs:
    """For a query or a form. `nested` spells `a[b][0]`; otherwise a list repeats its name and an object is JSON."""

    def spell(name: str, value: Any) -> Iterator[tuple[str, str]]:
        if value is None or (nested and value == {}):
            leave_out(name, value, strict)
        elif nested and isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(items(name, value)):
                if not re.fullmatch(r"[^][]+", str(key)):
                    raise ValueError(f"{name} has a key that is empty or has a square bracket.")
                yield from spell(f"{name}[{key}]", item)
        else:
            yield from ((name, text(item)) for item in (items(name, value) if isinstance(value, list) else [value]))

    return [pair for name, value in values.items() for pair in spell(name, value)]


def filled_headers(values: Mapping[str, Any], strict: bool, ctx: planward.ToolContext) -> dict[str, str]:
    """Headers with arguments in them."""
    for name, value in values.items():
        if value is None:
            leave_out(f"The header {name!r}", value, strict)
        elif text(value) != text(value).strip() and not ctx.legacy:
            raise ValueError(f"The header {name!r} starts or ends with white space, which HTTP would drop.")
    return header_values(values)


def header_values(values: Mapping[str, Any]) -> dict[str, str]:
    headers = {name: text(value).strip() for name, value in values.items() if value is not None}
    for name, value in headers.items():
        if not (re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise ValueError(f"The header {name!r} has a character that HTTP does not allow.")
    return headers


def _segment(name: str, value: Any) -> str:
    # Servers and proxies resolve dot segments even when they are escaped.
    if value is None or isinstance(value, dict | list) or value in ("", ".", ".."):
        raise ValueError(f"{name} cannot be part of a path: it must be a number or text other than . and ..")
    return _escaped(text(value))


def _escaped(value: str) -> str:
    return quote(value, safe="," if isinstance(value, Listed) else "")
