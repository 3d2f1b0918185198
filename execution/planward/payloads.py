"""Reading a service's reply, and redacting credentials in it. The gate and the adapters share this."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from email.utils import parsedate_to_datetime
from functools import reduce
from typing import Any, Literal
from urllib.parse import quote, quote_plus, unquote

REDACTED = "[redacted]"
SHORTEST_SECRET = 8  # a shorter one would match ordinary text

Sign = Literal["flag", "cursor", "hint"]

# These match a field's name in lower case, with only its letters.
_MORE = re.compile(
    r"(has)?more(results|items|pages|records|data|rows|elements|entries)?(available|incollection)?|hasnext(page)?"
)
_LAST = re.compile(r"(is)?last(page)?")
_CUT = re.compile(r"(is)?truncated|incompleteresults")
_NEXT = re.compile(
    r"(odata)?next(page|records)?(cursor|token|link|url|uri|href|marker|offset)|nextpage"
    r"|(next)?continuation(token)?|lastevaluatedkey"
)
_MAYBE_NEXT = re.compile(r"next(page)?(key|id|maxid|start|startingafter)?|cursor|after|offset")
_TOTAL = re.compile(
    r"(odata)?count|total(count|size|items|results|records|rows|entries|elements|hits)?|recordstotal|numfound"
)
_PAGES = re.compile(r"(total|num)?pages|pagecount|lastpage")
_PAGING = re.compile(r"links?|pag(e|es|ing|ination|einfo)|cursors?|(response)?meta(data)?|info")
_URL = re.compile(r"https?://|[/?]")

_RESULTS = ("data", "entries", "hits", "items", "records", "results", "rows", "value", "values")
_AN_ID = re.compile(r"(?!(?i:request|trace|correlation))(_?id|uuid|number|\w+_id|\w+Id)")


class UnusableReply(Exception):
    """The call succeeded, and no output can be made of its reply. A write stands, and is not repeated."""


class Final(Exception):
    """Mixed into an error that the service says another attempt would get too. It says nothing about the effect."""


class Redacted(str):
    """Text from which a credential was taken out. It is not the service's value, so no later call may be given it."""


class Prose(dict[str, Any]):
    """An object that only wraps a reply in words. "No such order" has the same shape as an order that was found."""


def has_redacted(value: Any) -> bool:
    parts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Redacted) or any(map(has_redacted, parts))


class Redactor:
    """Replaces secrets in JSON data, keys included, since a service may echo them.

    An adapter asks for `mark`, which makes changed text `Redacted`, since the gate never sees the original.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        *,
        shortest: int = SHORTEST_SECRET,
        placeholder: str = REDACTED,
        mark: bool = False,
    ) -> None:
        spellings = {spelling for secret in secrets if len(secret) >= shortest for spelling in _spellings(secret)}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._placeholder, self._mark = placeholder, mark

    def __call__(self, value: Any) -> Any:
        if not self._spellings:
            return value
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, str):
            for spelling in self._spellings:
                if spelling in value:  # far quicker than the pattern
                    # One pass, so that a short secret is not then found inside the placeholder.
                    text = re.sub("|".join(map(re.escape, self._spellings)), self._placeholder, value)
                    return Redacted(text) if self._mark else text
        return value


def _spellings(secret: str) -> Iterator[str]:
    """As it is, in a URL, in a form, and in JSON text, whose writer may escape a slash or what is not ASCII."""
    yield from (secret, quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace"))
    for ensure_ascii in (True, False):
        escaped = json.dumps(secret, ensure_ascii=ensure_ascii)[1:-1]
        yield from (escaped, escaped.replace("/", "\\/"))


def number(text: str) -> float | str:
    """A JSON number with a fraction or an exponent. It stays text if a float would lose some of its digits."""
    value = float(text)
    with suppress(InvalidOperation):  # an exponent beyond even a Decimal
        # Services print a float either with the fewest digits that identify it, or with 17.
        if Decimal(text) in (Decimal(repr(value)), Decimal(f"{value:.17g}")):
            return value
    return text


def parse_reply(text: str | bytes) -> Any:
    """`json.loads` that rounds no number. An object with two values for one name is a ValueError."""
    return json.loads(text, parse_float=number, object_pairs_hook=_object)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs) and any(fields[name] != value for name, value in pairs):
        raise ValueError("An object has two values for one name.")
    return fields


def ref_target(root: Any, ref: str) -> Any:
    """What a `$ref` like `#/$defs/Order` points at. A LookupError if that is not a place in this document."""
    first, *path = (part.replace("~1", "/").replace("~0", "~") for part in unquote(ref).split("/"))
    try:
        return reduce(lambda node, key: node[int(key) if isinstance(node, list) else key], path, {"#": root}[first])
    except (TypeError, ValueError):
        raise LookupError(ref) from None


def found_nothing(reply: Any) -> bool:
    """Whether it is an empty list, or only wraps one. A search succeeds even when it finds nothing."""
    if not isinstance(reply, dict) or any(map(_AN_ID.fullmatch, reply)):
        return bool(reply == [])
    return any(found_nothing(reply.get(name)) for name in _RESULTS)


def is_blank(reply: Any) -> bool:
    """Whether it is like `null` or `{"order": null}`, which no lookup may take for the object that it seeks."""
    return not any(reply.values() if isinstance(reply, dict) else [reply]) or found_nothing(reply)


def says_more(page: Any) -> bool:
    """Whether a reply has one of the usual signs that it is only a part of a list."""
    return any(signs_of_more(page))


def signs_of_more(page: Any, count: int | None = None) -> Iterator[Sign]:
    """A flag is like `has_more`, and a cursor like `next_page_url`. A hint, like a total, may also mean something else.

    `count` is how many items this page and those before it have. Without it, this is taken for the first page.
    """
    if not isinstance(page, dict):
        return
    fields = list(_own_fields(page))
    if any(_CUT.fullmatch(word) and _truth(value) for word, value in fields):
        yield "flag"
    flags = {_truth(value) for word, value in fields if _MORE.fullmatch(word)}
    flags |= {not value for word, value in fields if _LAST.fullmatch(word) and isinstance(value, bool)}
    if True in flags:
        yield "flag"
    elif False not in flags:  # a last page may still have a cursor, from which to poll later
        onward = [(word, value) for word, value in fields if word == "next" or _NEXT.fullmatch(word)]
        if any(_is_set(value) and (word != "next" or _is_a_link(value)) for word, value in onward):
            yield "cursor"
        ended = onward and not any(_is_set(value) for _, value in onward)
        # In a record, `next` and `total` are likely to be its own data.
        if not ended and "id" not in page and _hints_at_more(fields, count, max(_lengths(page), default=None)):
            yield "hint"
    for name, value in page.items():
        if not _PAGING.fullmatch(_word(name)):
            yield from signs_of_more(value, count)


def count_of_pages(page: Any) -> int:
    """How many a reply says that its list has, in a field like `total_pages`. 0 if it does not say."""
    if not isinstance(page, dict) or "id" in page:
        return 0
    own = (_whole(value) for word, value in _own_fields(page) if _PAGES.fullmatch(word))
    return max([0, *own, *map(count_of_pages, page.values())])


def _hints_at_more(fields: list[tuple[str, Any]], count: int | None, longest_list: int | None) -> bool:
    if (read := longest_list if count is None else count) is None:
        return False
    numbers = (max(_whole(value), 1) for word, value in fields if word in ("page", "currentpage"))
    page = next(numbers, 1 if count is None else math.inf)
    return any(
        (_MAYBE_NEXT.fullmatch(word) and _is_set(value) and (word != "offset" or not _whole(value)))
        or (_TOTAL.fullmatch(word) and _whole(value) > read)
        or (_PAGES.fullmatch(word) and _whole(value) > page)
        for word, value in fields
    )


def _own_fields(page: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """With those of the objects that describe the page, such as `links` and `meta`."""
    for name, value in page.items():
        yield (word := _word(name)), value
        if _PAGING.fullmatch(word) and isinstance(value, dict):
            yield from _own_fields(value)
        elif _PAGING.fullmatch(word) and isinstance(value, list):
            links = (link for link in value if isinstance(link, dict))
            yield from (("nextlink", link) for link in links if "next" in (link.get("rel"), link.get("relation")))


def _lengths(page: dict[str, Any]) -> Iterator[int]:
    for value in page.values():
        if isinstance(value, list):
            yield len(value)
        elif isinstance(value, dict):
            yield from _lengths(value)


def _word(name: object) -> str:
    return re.sub("[^a-z]", "", str(name).lower())


def _truth(value: Any) -> bool | None:
    return None if value is None else bool(value) and not re.match(r"(?i)false|no|0$", str(value))


def _whole(value: Any) -> int:
    if isinstance(value, dict):  # Elasticsearch's total is {"value": 50, "relation": "eq"}
        return _whole(value.get("value")) if "relation" in value else 0
    return int(found[1]) if (found := re.fullmatch(r"([0-9]{1,18})(\.0)?", str(value))) else 0


def _is_set(value: Any) -> bool:
    return bool(value) and value not in ("0", -1)


def _is_a_link(value: Any) -> bool:
    if isinstance(value, dict):
        return "id" not in value and any(map(_is_a_link, value.values()))
    return isinstance(value, str) and bool(_URL.match(value))


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait. The header holds either seconds or a date in one of HTTP's three formats."""
    header = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return float(header)
    try:
        then = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    return max(0.0, (then.replace(tzinfo=then.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
