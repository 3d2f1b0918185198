"""When two values are equal, and which is the greater. An ambiguous comparison is a ValueError."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from planward.contracts.cel.functions import Opaque, in_library, time_type, type_name
from planward.contracts.cel.numbers import Number, Text, decimal_text, is_number, number

T = TypeVar("T")

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
TIMES = (Opaque, datetime, timedelta)
_LONGEST_CACHED = 100
_PLAIN_NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")  # with a leading zero it is a code, such as 01234
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d):(\d\d(?:\.\d+)?)(Z|[-+]\d\d:?\d\d|)", re.IGNORECASE | re.ASCII)


class _Meaning(NamedTuple):
    kind: str
    value: Hashable


def _read(text: str) -> _Meaning | None:
    if _PLAIN_NUMERAL.fullmatch(text):
        return _Meaning("numeral", Decimal(text))
    if _UUID.fullmatch(text):
        return _Meaning("uuid", text.lower())
    if time := _TIME.fullmatch(text):
        minute, seconds, zone = time.groups()
        with suppress(ValueError):  # no such day
            kind = "instant" if zone else "local time"
            return _Meaning(kind, (datetime.fromisoformat((minute + zone).upper()), Decimal(seconds)))
    return None


_read_cached = lru_cache(maxsize=8192)(_read)


def _meaning(text: str) -> _Meaning | None:
    """What text stands for, if it is of a kind that has several spellings."""
    return _read_cached(text) if len(text) <= _LONGEST_CACHED else _read(text)


def truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false, and got {type_name(value)}.")
    return value


def any_or_all(decisive: bool, test: Callable[[T], object], items: Iterable[T]) -> bool:
    """`any` if `decisive` is true, and `all` if false. An error counts only if no other item decides the answer."""
    failure = None
    for item in items:
        try:
            if truth(test(item)) is decisive:
                return decisive
        except ValueError as error:
            failure = failure or error
    if failure:
        raise failure
    return not decisive


def compare(symbol: str, left: Any, right: Any) -> bool:
    holds = COMPARISONS[symbol]
    if type(left) is type(right) and type(left) in (int, bool, bytes):
        return holds(left, right)
    if (type(left) is not str or type(right) is not str) and (is_number(left) or is_number(right)):
        if numbers := _as_numbers(left, right):
            return holds(*numbers)
    elif isinstance(left, str) and isinstance(right, str):
        return _compare_texts(symbol, left, right)
    elif isinstance(left, TIMES) or isinstance(right, TIMES):
        return truth(in_library(f"({{}} {symbol} {{}})", as_time(left), as_time(right)))
    elif symbol == "==":
        return _equal_collections(left, right)
    if symbol != "==":
        raise ValueError(f"{symbol} cannot compare {type_name(left)} with {type_name(right)}.")
    return False


def as_time(value: Any) -> Any:
    """Text that spells an instant, as a timestamp."""
    is_instant = isinstance(value, str) and (meaning := _meaning(value)) and meaning.kind == "instant"
    return Opaque("timestamp({})", (value,)) if is_instant else value


def time_kind(value: Any) -> str | None:
    """Two values of the same kind can be put in order of time."""
    if not isinstance(value, str):
        kind = time_type(value)
        return "a time with its zone" if kind is datetime else "a duration" if kind else None
    if meaning := _meaning(value):
        return {"instant": "a time with its zone", "local time": "a time with no zone"}.get(meaning.kind)
    return "a date" if _DATE.fullmatch(value) else None


def _as_numbers(left: Any, right: Any) -> tuple[Number | float, Number | float] | None:
    first, second = number(left), number(right)
    if first is None or second is None:
        return None
    if isinstance(left, float) != isinstance(right, float) and first != second:
        rounded, exact = (left, second) if isinstance(left, float) else (right, first)
        if isinstance(exact, Fraction) and not decimal_text(exact) and float(exact) == rounded:
            return rounded, rounded  # a fraction such as 1/3 equals the float nearest to it
        if _is_coarse(rounded) and float(exact) == rounded:
            if Fraction(rounded) == exact:
                return rounded, rounded
            raise ValueError("a float this large has lost digits, so it may or may not be equal. Pass it as text.")
    return first, second


def _is_coarse(value: Any) -> bool:
    return isinstance(value, float) and abs(value) >= 2**53


def _compare_texts(symbol: str, left: str, right: str) -> bool:
    holds = COMPARISONS[symbol]
    as_text = holds(left, right)
    first = _meaning(left)
    second = first and _meaning(right)
    if not first or not second or first.kind != second.kind or isinstance(left, Text) or isinstance(right, Text):
        return as_text
    as_meant = holds(first.value, second.value)
    if first.kind == "numeral" and as_meant != as_text:
        raise ValueError(
            "two texts hold numbers, and compare differently as numbers and as text. "
            f"Write double(a) {symbol} double(b) for numbers, or string(a) {symbol} string(b) for text."
        )
    return as_meant


def _equal_collections(left: Any, right: Any) -> bool:
    if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
        return len(left) == len(right) and any_or_all(
            False, lambda n: compare("==", left[n], right[n]), range(len(left))
        )
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return len(left) == len(right) and _equal_maps(left, right)
    return left is None and right is None


def _equal_maps(left: Mapping[Any, Any], right: Mapping[Any, Any]) -> bool:
    own = {key: key for key in left}  # as `left` spells it, since Python takes true for 1
    pairs = {other: own[other] for other in right if other in own}
    unpaired = Index([key for key in right if key not in pairs])
    for key in left.keys() - pairs.keys():
        if len(others := unpaired.near(key)) > 1:
            raise ValueError("a map has several keys that may spell one value. Compare its entries one by one.")
        pairs.update((other, key) for other in others)
    entries = (([key, left[key]], [other, right[other]]) for other, key in pairs.items())
    return len(pairs) == len(right) and any_or_all(False, lambda pair: compare("==", *pair), entries)


class Index:
    """Finds a value among many without comparing it with each."""

    def __init__(self, items: Collection[Any]) -> None:
        self._items = items
        self._buckets: defaultdict[Hashable, list[Any]] = defaultdict(list)
        for item in items:
            self._buckets[_bucket(item)].append(item)

    def near(self, value: Any) -> Collection[Any]:
        """The items that might be equal to it."""
        bucket = _bucket(value)
        return self._items if bucket is None else [*self._buckets.get(bucket, ()), *self._buckets.get(None, ())]

    def has(self, value: Any) -> bool:
        return any_or_all(True, lambda item: compare("==", value, item), self.near(value))


def _bucket(value: Any) -> Hashable:
    """The same for any two values that might be equal. None for a value that must be compared with all."""
    if not isinstance(value, (str, int, float)) or _is_coarse(value):
        return None
    try:
        exact = number(value)
    except ValueError:
        return None
    return (_meaning(value) or value) if exact is None and isinstance(value, str) else exact
