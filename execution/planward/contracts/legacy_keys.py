"""How release 1 spelled an idempotency key, so that the records which it stored are still found.

It wrote an argument as pydantic dumps it: a decimal with its zeros, an instant with its offset, and a set in whatever
order its process held it. And it left a Celery sender's UUID, date or decimal in kombu's wrapper.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from itertools import chain, islice, permutations, product
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from planward.contracts.equality import Unordered
from planward.contracts.references import BadReference, Reference, Scope, join_key, split
from planward.contracts.values import Json

MOST_SPELLINGS = 5040  # the orders of a set of seven

_WRAPPED = {
    "date": r"\d{4}-\d\d-\d\d",
    "datetime": r"\d{4}-\d\d-\d\dT.+",
    "time": r"\d\d:.+",
    "decimal": r"-?\d[\d.E+-]*",
}

_HOURS = (*range(-12, 15), -9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)  # of all zones
_PLACES = 8


class _OneOf(list[Json]):
    """The spellings of a value. The first is the one that it was given in."""


class _TooMany(Exception):
    pass


def spellings(template: str, scope: Scope) -> list[str] | None:
    """Every key that release 1 may have made of these values, or failing that, of the values as they are spelled here.

    None if even those are too many to look for.
    """
    try:
        pieces = [_wrapped(one.read(scope)) if isinstance(one, Reference) else one for one in split(template)]
        for respell in (True, False):
            with suppress(_TooMany):
                return [join_key(template, values) for values in _variants(pieces, respell)]
    except BadReference:
        return []
    return None


def arguments(given: Json, instance: object) -> Json:
    """What an operator's key read, given the arguments and the instance of the tool's model."""
    with suppress(Exception):  # release 1 then used the arguments as given
        if isinstance(instance, BaseModel):
            return given | _dumped(instance.model_dump(by_alias=True, exclude_unset=True, warnings=False))
    return given


def _dumped(value: Any) -> Json:
    if isinstance(value, dict):
        return dict(zip(to_jsonable_python(dict.fromkeys(value)), map(_dumped, value.values()), strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return (Unordered if isinstance(value, set | frozenset) else list)(map(_dumped, value))
    revealed = value.get_secret_value() if hasattr(value, "get_secret_value") else value
    text = to_jsonable_python(revealed, fallback=str, bytes_mode="base64")
    with suppress(ArithmeticError):  # it is too large to respell
        if isinstance(revealed, Decimal):
            padded = (revealed.quantize(Decimal(10) ** -places) for places in range(_PLACES + 1))
            return _OneOf([text, *(str(number) for number in padded if number == revealed)])
        if isinstance(revealed, datetime) and revealed.tzinfo:
            moved = [revealed.astimezone(timezone(timedelta(hours=hours))) for hours in _HOURS]
            return _OneOf([text, *to_jsonable_python(moved)])
    return text


def _wrapped(value: Json) -> Json:
    if not isinstance(value, str):
        return value
    wrapped: dict[str, Json] = {kind: value for kind, form in _WRAPPED.items() if re.fullmatch(form, value)}
    if re.fullmatch(r"[0-9a-f-]{36}", value):
        wrapped["uuid"] = {"hex": value.replace("-", "")}
    with suppress(ValueError):
        data = base64.b64decode(value, validate=True)
        wrapped["base64"] = value
        wrapped["bytes"] = data.decode()
    return _OneOf([value, *({"__type__": kind, "__value__": inner} for kind, inner in wrapped.items())])


def _variants(value: Json, respell: bool) -> list[Json]:
    if isinstance(value, _OneOf):
        return value if respell else value[:1]
    if not isinstance(value, dict | list):
        return [value]
    parts = product(*(_variants(part, respell) for part in (value.values() if isinstance(value, dict) else value)))
    if isinstance(value, dict):
        return [dict(zip(value, items, strict=True)) for items in _few(parts)]
    return list(map(list, _few(chain.from_iterable(map(permutations, parts)) if type(value) is Unordered else parts)))


def _few(choices: Iterator[Any]) -> list[Any]:
    if len(found := list(islice(choices, MOST_SPELLINGS + 1))) > MOST_SPELLINGS:
        raise _TooMany
    return found
