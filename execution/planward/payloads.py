"""Reading the JSON that a service sends. The gate and the built-in adapters share this."""

import json
import re
from decimal import Decimal
from typing import Any

REDACTED = "[redacted]"

_MORE = re.compile(r"(has)?more(results|items|pages)?|hasnext(page)?|(is)?truncated|incompleteresults")
_NEXT = re.compile(r"(odata)?next(page)?(cursor|token|link|url|uri|marker|offset)?|continuationtoken")


class Redacted(str):
    """Text from which a credential was taken out. It is not the service's value, so no later call may be given it."""


def number(text: str) -> float | str:
    """A JSON number with a fraction or an exponent. It stays text if a float would lose some of its digits."""
    value, written = float(text), Decimal(text)
    digits = len(written.normalize().as_tuple().digits) if len(text) < 28 else len(written.as_tuple().digits)
    return value if written in (Decimal(repr(value)), Decimal(f"{value:.{digits}g}")) else text


def parse_reply(text: str | bytes) -> Any:
    """`json.loads` that rounds no number."""
    return json.loads(text, parse_float=number)


def says_more(page: Any) -> bool:
    """Whether a reply has one of the usual signs that it is only a part of a list."""
    for name, value in page.items() if isinstance(page, dict) else ():
        word = re.sub("[^a-z]", "", name.lower())
        if (value and (_MORE.fullmatch(word) or _NEXT.fullmatch(word))) or says_more(value):
            return True
    return False
