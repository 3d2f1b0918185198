"""CEL's functions. Most are the `cel` library's; those that would round a number there are written here."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any

import cel

from planward.contracts.cel.numbers import Text, decimal_text, fraction, is_number, is_numeral, number
from planward.contracts.durations import parse_duration

_compiled = lru_cache(maxsize=256)(cel.compile)
_NANOSECONDS = {"h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 1000, "µs": 1000, "ns": 1}
_DURATION_PART = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,30})?)(ms|us|µs|ns|h|m|s)")
_DURATION = re.compile(rf"[-+]?(?:{_DURATION_PART.pattern}){{1,7}}")
_ISO_DURATION = re.compile(r"(-?)PT([0-9.HMS]+)")
_MOST_YEARS = 1000


@dataclass(frozen=True, eq=False)
class Opaque:
    """A timestamp, duration, type or optional, kept as the CEL that makes it: Python's would lose nanoseconds."""

    template: str
    operands: tuple[Any, ...] = ()
    kind: type | None = None  # Python's type for it


class Unsigned(int):
    """A `uint`, which only `type()` tells from an `int`."""


def in_library(template: str, *operands: Any) -> Any:
    """Have the library evaluate a template such as `{}.matches({})`."""
    variables: dict[str, Any] = {}

    def spell(value: Any) -> str:
        if isinstance(value, Opaque):
            return value.template.format(*map(spell, value.operands))
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise ValueError("an integer has more than 64 bits.")
        variables[name := f"v{len(variables)}"] = value
        return f"uint({name})" if isinstance(value, Unsigned) else name

    try:
        result = _compiled(spell(Opaque(template, operands))).execute(variables)
    except (ArithmeticError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(str(error)) from None
    is_opaque = isinstance(result, (datetime, timedelta, cel.OptionalValue)) or template == "type({})"
    return Opaque(template, operands, type(result)) if is_opaque else result


def time_type(value: Any) -> type | None:
    """`datetime` for a timestamp, and `timedelta` for a duration."""
    kind = value.kind if isinstance(value, Opaque) else type(value)
    return kind if kind in (datetime, timedelta) else None


def _double(value: Any) -> Any:
    exact = number(str(value) if isinstance(value, str) and is_numeral(value) else value)
    return in_library("double({})", value) if exact is None else fraction(exact)


def _int(value: Any) -> Any:
    if isinstance(value, float):
        return math.trunc(value)
    if is_number(value) or (isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]+", value)):
        return math.trunc(_double(value))
    return in_library("int({})", value)


def _uint(value: Any) -> Any:
    return Unsigned(in_library("uint({})", _int(value)))


def _string(value: Any) -> Any:
    if isinstance(value, str):
        return Text(value)
    if isinstance(value, (int, Fraction)) and is_number(value) and (text := decimal_text(Fraction(value))):
        return str(text)
    if isinstance(value, bool):
        return "true" if value else "false"
    if time_type(value) is timedelta and in_library("({} < duration('0s'))", value):  # the library's would wrap around
        return "-" + in_library("string(duration('0s') - {})", value)
    return in_library("string({})", value)


def exact_duration(value: Any) -> Any:
    """Reads CEL's spellings and those of the rest of Planward: `2d`, `PT1H30M` or a number of seconds."""
    if time_type(value) is timedelta:
        return value
    if isinstance(value, str) and (iso := _ISO_DURATION.fullmatch(value)):
        value = iso[1] + iso[2].lower()
    if isinstance(value, str) and _DURATION.fullmatch(value):
        length = sum(Fraction(amount) * _NANOSECONDS[unit] for amount, unit in _DURATION_PART.findall(value))
        nanoseconds: int | Fraction = -length if value[0] == "-" else length
    elif (exact := number(value)) is not None:
        nanoseconds = fraction(exact) * 10**9
    elif isinstance(value, str):
        nanoseconds = parse_duration(value) // timedelta(microseconds=1) * 1000
    else:
        raise ValueError(f"duration takes text or a number of seconds, and got {type_name(value)}.")
    seconds, rest = divmod(nanoseconds, 10**9)
    if rest.denominator != 1 or abs(seconds) > _MOST_YEARS * 366 * 86400:
        raise ValueError(f"a duration is a whole number of nanoseconds, and at most {_MOST_YEARS:,} years.")
    return in_library("({} + duration({}))", timedelta(seconds=seconds), f"{rest}ns")


def _duration(value: Any) -> Any:
    """The library rounds, and reads `1h 30m` as `1h`. It still comes first, so that no condition changes its answer."""
    with suppress(ValueError):
        return in_library("duration({})", value)
    return exact_duration(value)


def _size(value: Any) -> Any:
    return len(value) if isinstance(value, (list, Mapping)) else in_library("size({})", value)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "double": _double,
    "duration": _duration,
    "dyn": lambda value: value,
    "int": _int,
    "size": _size,
    "string": _string,
    "uint": _uint,
}


def call(name: str, *arguments: Any) -> Any:
    if name in _FUNCTIONS and len(arguments) == 1:
        return _FUNCTIONS[name](*arguments)
    return in_library(f"{name}({', '.join(['{}'] * len(arguments))})", *arguments)


def call_method(name: str, target: Any, *arguments: Any) -> Any:
    if name == "size" and not arguments:
        return _size(target)
    return in_library(f"{{}}.{name}({', '.join(['{}'] * len(arguments))})", target, *arguments)


def type_name(value: Any) -> str:
    """For messages."""
    if isinstance(value, Opaque):
        return "a timestamp, duration or type"
    kinds = ((str, "text"), (bool, "true or false"), (list, "a list"), (Mapping, "a map"), (type(None), "null"))
    named = (name for kind, name in kinds if isinstance(value, kind))
    return "a number" if is_number(value) else next(named, type(value).__name__)
