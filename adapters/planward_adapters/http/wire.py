"""How values are written into a request. A value that cannot be written safely is a ValueError."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote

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


@dataclass(frozen=True)
class Parts:
    """All of a request that arguments can shape. The host is not among it."""

    target: str
    headers: dict[str, str]
    media_type: str | None = None
    content: bytes | None = None
    needs_key: bool = False
    """Whether the service wants an Idempotency-Key whatever the tool's effect."""


def text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def json_body(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()


def target(pattern: str, args: Mapping[str, Any], query: Pairs) -> str:
    """The pattern with each `{name}` filled in, and the query, over which the pattern's own wins."""
    path, _, fixed = pattern.partition("?")
    pieces = re.split(r"\{([^{}]+)\}", path)
    path = "".join(
        _segment(piece, args[piece]) if n % 2 else quote(piece, safe="/%:@!$&'()*+,;=")
        for n, piece in enumerate(pieces)
    )
    query = overlaid(query, parse_qsl(fixed, keep_blank_values=True))
    # Only a form is sure to read a plus as a space.
    return f"{path}?" + "&".join(f"{_escaped(name)}={_escaped(value)}" for name, value in query) if query else path


def overlaid(under: Pairs, over: Pairs) -> Pairs:
    taken = {name for name, _ in over}
    return [pair for pair in under if pair[0] not in taken] + over


def pairs(values: Mapping[str, Any], *, nested: bool, writing: bool) -> Pairs:
    """For a query or a form. `nested` spells `a[b][0]`; otherwise a list repeats its name and an object is JSON."""

    def spell(name: str, value: Any) -> Iterator[tuple[str, str]]:
        if value == [] and writing:  # it would leave no trace, and a DELETE with no filter may erase everything
            raise ValueError(f"{name} is an empty list, which a query or a form cannot express.")
        if nested and isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if not re.fullmatch(r"[^][]+", str(key)):
                    raise ValueError(f"{name} has a key that is empty or has a square bracket.")
                yield from spell(f"{name}[{key}]", item)
        elif value is not None:
            yield from ((name, text(item)) for item in (value if isinstance(value, list) else [value]))

    return [pair for name, value in values.items() for pair in spell(name, value)]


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
