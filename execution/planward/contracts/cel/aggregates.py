"""The functions that Planward adds to CEL: `sum`, `min`, `max`, `round` and `join`.

Messages name an item by its place and never by its value, which may be sensitive.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from planward.contracts.cel.comparison import compare, time_kind
from planward.contracts.cel.functions import type_name
from planward.contracts.cel.numbers import compute, fraction, number
from planward.contracts.cel.results import as_text
from planward.contracts.values import MAX_GATHERED_BYTES

MAX_PLACES = 100


def _misfit(needs: str, place: str, value: Any) -> ValueError:
    remedy = " Use default(…), or filter it out." if value is None else ""
    kind = "text that is not one" if isinstance(value, str) and "number" in needs else type_name(value)
    return ValueError(f"{needs}, and {place} is {kind}.{remedy}")


def _exact(needs: str, place: str, value: Any) -> int | Fraction:
    if (exact := number(value)) is None:
        raise _misfit(needs, place, value)
    return exact if isinstance(exact, int) else fraction(exact)


def _items(name: str, arguments: Sequence[Any]) -> Sequence[Any]:
    """One list, or several values."""
    if len(arguments) == 1 and isinstance(arguments[0], (list, tuple)):
        return arguments[0]
    if len(arguments) < 2:
        got = type_name(arguments[0]) if arguments else "nothing"
        raise ValueError(f"{name} takes a list or several values, and got {got}.")
    return arguments


def _sum(*arguments: Any) -> int | Fraction:
    total: int | Fraction = 0
    for n, item in enumerate(_items("sum", arguments)):
        total = compute("+", total, _exact("sum takes numbers", f"item {n}", item))
    return total


def _extreme(name: str, symbol: str, *arguments: Any) -> Any:
    """Other text is refused: by its characters, "$9" would be more than "$10"."""
    if not (items := _items(name, arguments)):
        raise ValueError(f"an empty list has no {name}. Add a value to fall back on, as in {name}(list + [0]).")
    if kind := time_kind(items[0]):
        for n, item in enumerate(items):
            if time_kind(item) != kind:
                raise ValueError(f"{name} takes values of one kind. Item 0 is {kind}, and item {n} is not.")
    else:
        items = [_exact(f"{name} takes numbers or times", f"item {n}", item) for n, item in enumerate(items)]
    best = items[0]
    for item in items[1:]:
        if compare(symbol, item, best):
            best = item
    return best


def _round(*arguments: Any) -> int | Fraction:
    """Half away from zero."""
    if len(arguments) not in (1, 2):
        raise ValueError("round takes a number, and may take how many decimal places to keep.")
    value = _exact("round takes a number", "this", arguments[0])
    places = _exact("round's places are a number", "this", arguments[1]) if arguments[1:] else 0
    if places.denominator != 1 or not -MAX_PLACES <= places <= MAX_PLACES:
        raise ValueError(f"round's places are a whole number from -{MAX_PLACES} to {MAX_PLACES}.")
    unit = Fraction(10) ** -int(places)
    units = math.floor(abs(Fraction(value)) / unit + Fraction(1, 2)) * (-1 if value < 0 else 1)
    return compute("*", units, unit if arguments[1:] else 1)


def _join(*arguments: Any) -> str:
    match arguments:
        case [list() | tuple() as items]:
            separator = ""
        case [list() | tuple() as items, str() as separator]:
            pass
        case _:
            raise ValueError("join takes a list, and may take the text to put between its items.")
    texts, length = [], -len(separator)
    for n, item in enumerate(items):
        if (text := as_text(item)) is None:
            raise _misfit("join takes single values", f"item {n}", item)
        if (length := length + len(separator) + len(text)) > MAX_GATHERED_BYTES:
            raise ValueError(f"join would make more than {MAX_GATHERED_BYTES:,} characters.")
        texts.append(text)
    return separator.join(texts)


AGGREGATES: dict[str, Callable[..., Any]] = {
    "join": _join,
    "max": partial(_extreme, "max", ">"),
    "min": partial(_extreme, "min", "<"),
    "round": _round,
    "sum": _sum,
}
