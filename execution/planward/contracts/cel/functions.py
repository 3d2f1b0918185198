"""CEL's functions. Most are the `cel` library's; those that would round a number there are written here."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any

import cel

from planward.contracts.cel.numbers import Text, decimal_text, fraction, is_number, is_numeral, number

_compiled = lru_cache(maxsize=256)(cel.compile)


@dataclass(frozen=True, eq=False)
class Opaque:
    """A timestamp, duration, type or optional, kept as the CEL that makes it: Python's would lose nanoseconds."""

    template: str
    operands: tuple[Any, ...] = ()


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

    call = Opaque(template, operands)
    try:
        result = _compiled(spell(call)).execute(variables)
    except (ArithmeticError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(str(error)) from None
    is_opaque = isinstance(result, (datetime, timedelta, cel.OptionalValue)) or template == "type({})"
    return call if is_opaque else result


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
    return in_library("string({})", value)


def _size(value: Any) -> Any:
    return len(value) if isinstance(value, (list, Mapping)) else in_library("size({})", value)


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "double": _double,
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
