"""JSON data as it is checked, stored and compared."""

import hashlib
import json
import math
from _json import encode_basestring, make_encoder
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any, NoReturn, TypeAlias

import msgspec

from planward import payloads
from planward.contracts.errors import Location, Problem, quoted

Json: TypeAlias = Any
Digest: TypeAlias = str

DEEPEST = 150  # pydantic reads no JSON past 200 levels, and a message wraps a value in a few more
MAX_GATHERED_BYTES = 16_000_000  # of one value that a decision builds. Not a setting: clients also decide.
_PIECE = 500_000  # bytes
_OUTLINE = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | str)


class DecimalText(str):
    """A Decimal as JSON has it. A condition always treats it as a number, unlike other text."""


def encoder(default: Callable[[Any], Json], *, sort_keys: bool) -> Callable[[Json, int], Iterable[str]]:
    """What `json.dumps` builds anew for each value, which takes longer than writing a small one.

    Digests and provider keys are made of this text, so a faster library will not do: each spells floats its own way.
    """
    return make_encoder(None, default, encode_basestring, None, ":", ",", sort_keys, False, False)


_AS_WRITTEN, _SORTED = (encoder(json.JSONEncoder().default, sort_keys=sort) for sort in (False, True))


def encode(value: Json, *, sort_keys: bool = False) -> str:
    """A huge value is encoded in pieces. One long call would hold the GIL, and no lease would be renewed meanwhile."""
    if (size := rough_size(value)) > _PIECE and type(value) in (dict, list):
        return _in_pieces(value, size, sort_keys)
    return "".join((_SORTED if sort_keys else _AS_WRITTEN)(value, 0))


def _in_pieces(value: Json, size: int, sort_keys: bool) -> str:
    members = value if type(value) is list else sorted(value.items()) if sort_keys else list(value.items())
    if (count := len(members) * _PIECE // (2 * size)) > 1:
        slices = (type(value)(members[start : start + count]) for start in range(0, len(members), count))
        pieces = [encode(some, sort_keys=sort_keys)[1:-1] for some in slices]
    elif type(value) is list:
        pieces = [encode(item, sort_keys=sort_keys) for item in members]
    else:
        pieces = ["".join(_AS_WRITTEN({key: 0}, 0))[1:-2] + encode(item, sort_keys=sort_keys) for key, item in members]
    return f"[{','.join(pieces)}]" if type(value) is list else f"{{{','.join(pieces)}}}"


def decode(text: str | msgspec.Raw) -> Json:
    """What `encode` wrote, and likewise in pieces."""
    if len(text) <= _PIECE:
        return msgspec.json.decode(text)
    outline = _OUTLINE.decode(text)
    if type(outline) is dict:
        return {key: decode(item) for key, item in outline.items()}
    return [decode(item) for item in outline] if type(outline) is list else outline


def _quickly(value: Json) -> bytes | None:
    """Ten times as fast as `encode`, but it spells some numbers differently and refuses some values."""
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None


def rough_size(value: Json) -> int:
    """In bytes, or 0 if that is not quickly known."""
    return len(_quickly(value) or b"")


def may_hold(value: Json, *marks: bytes) -> bool:
    """False if no text in it has one of the marks. This is many times faster than a walk through it."""
    return (written := _quickly(value)) is None or any(map(written.__contains__, marks))


def _unique_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(mapping := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"The key {quoted(key)} appears twice in one object")
    return mapping


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def exact_float(text: str) -> float:
    """A written number, or a ValueError if a float would round it. One past a float's range is infinite."""
    if repr(number := float(text)) == text:
        return number
    with suppress(ArithmeticError):  # an exponent that even a Decimal cannot hold
        if math.isinf(number) or isinstance(payloads.number(text), float):
            return number
    raise ValueError(f"The number {text[:40]} would be rounded. To keep its digits, write it as text, in quotes")


def _finite(text: str) -> float:
    if math.isinf(number := exact_float(text)):
        raise ValueError(f"{text[:40]} is too large a number")
    return number


STRICT_JSON = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_constant=_no_constant, parse_float=_finite)


def parse_json(text: str | bytes) -> Json:
    """`json.loads` that refuses what is ambiguous, with a ValueError."""
    try:
        return json.loads(text, object_pairs_hook=_unique_keys, parse_constant=_no_constant, parse_float=exact_float)
    except RecursionError:
        raise ValueError("It is nested too deeply") from None


def size_of(value: Json) -> int:
    """In bytes, as compact JSON."""
    return len(encode(value).encode())


def digest(value: Json) -> Digest:
    """A hash of a value that ignores the order of its keys."""
    return hashlib.sha256(encode(value, sort_keys=True).encode()).hexdigest()[:32]


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, which JSON's escapes can spell and UTF-8 cannot."""
    return text.isascii() or text.encode(errors="replace").decode() == text


def is_simple(value: object) -> bool:
    """Whether it is a scalar that is plainly JSON as it stands. Most values are, and are spared a closer look."""
    if type(value) is str:
        return value.isascii()
    if type(value) is int or type(value) is float:
        return -1e300 < value < 1e300
    return value is None or type(value) is bool


def json_problems(value: object, location: Location = (), depth: int = DEEPEST) -> Iterator[Problem]:
    """Find what would not survive a round trip through JSON."""
    match value:
        case dict() | list() if len(location) >= depth:
            yield Problem(location[:6], f"Nested more than {depth} levels deep.")
        case dict():
            for key, item in value.items():
                if not (isinstance(key, str) and is_unicode(key)):
                    yield Problem(location, f"The key {quoted(key)} is not valid text.")
                elif not is_simple(item):
                    yield from json_problems(item, (*location, key), depth)
        case list():
            for index, item in enumerate(value):
                if not is_simple(item):
                    yield from json_problems(item, (*location, index), depth)
        case str() if not is_unicode(value):
            yield Problem(location, "The text has half of a surrogate pair, or bytes that its charset lacks.")
        case float() if not math.isfinite(value):
            yield Problem(location, f"{value} is not a JSON number.")
        case int() if value.bit_length() > 4096:
            yield Problem(location, "The number is too large.")
        case None | str() | int() | float():
            pass
        case _:
            yield Problem(location, f"A {type(value).__name__} is not JSON data.{_remedy_for(value)}")


def _remedy_for(value: object) -> str:
    match value:
        case Decimal():
            return " Write it as text, with str()."
        case date() | time():
            return " Write it as text, with isoformat()."
        case bytes() | bytearray():
            return " Write it as Base64 text."
        case _ if hasattr(value, "model_dump"):
            return " Give its model_dump()."
        case tuple() | set() | frozenset():
            return " Make it a list."
        case _:
            return " Use text, a number, true, false, null, a list or an object."
