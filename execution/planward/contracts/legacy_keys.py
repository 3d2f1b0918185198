"""How release 1 spelled an idempotency key, so that the records which it stored are still found.

It wrote an argument as pydantic dumps it: a decimal with its zeros, an instant with its offset, and a set in whatever
order its process held it. And it left a Celery sender's UUID, date or decimal in kombu's wrapper.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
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


class _TooMany(Exception):
    pass


def spellings(template: str, scope: Scope) -> list[str] | None:
    """Every key that it may have made of these values. None if they are too many to look for."""
    try:
        choices = [_forms(piece.read(scope)) if isinstance(piece, Reference) else [piece] for piece in split(template)]
        return [join_key(template, list(values)) for values in _few(product(*choices))]
    except BadReference:
        return []
    except _TooMany:
        return None


def arguments(given: Json, instance: object) -> Json:
    """What an operator's key read, given the arguments and the instance of the tool's model."""
    with suppress(Exception):  # it went by what was given then
        if isinstance(instance, BaseModel):
            return given | _dumped(instance.model_dump(by_alias=True, exclude_unset=True, warnings=False))
    return given


def _dumped(value: Any) -> Json:
    if isinstance(value, dict):
        return dict(zip(to_jsonable_python(dict.fromkeys(value)), map(_dumped, value.values()), strict=True))
    if isinstance(value, list | tuple | set | frozenset):
        return (Unordered if isinstance(value, set | frozenset) else list)(map(_dumped, value))
    revealed = value.get_secret_value() if hasattr(value, "get_secret_value") else value
    return to_jsonable_python(revealed, fallback=str, bytes_mode="base64")


def _forms(value: Json) -> list[Json]:
    if not isinstance(value, str):
        return _orders(value)
    wrapped: dict[str, Json] = {kind: value for kind, form in _WRAPPED.items() if re.fullmatch(form, value)}
    if re.fullmatch(r"[0-9a-f-]{36}", value):
        wrapped["uuid"] = {"hex": value.replace("-", "")}
    with suppress(ValueError):
        data = base64.b64decode(value, validate=True)
        wrapped["base64"] = value
        wrapped["bytes"] = data.decode()
    return [value, *({"__type__": kind, "__value__": inner} for kind, inner in wrapped.items())]


def _orders(value: Json) -> list[Json]:
    if isinstance(value, dict):
        return [dict(zip(value, items, strict=True)) for items in _few(product(*map(_orders, value.values())))]
    if not isinstance(value, list):
        return [value]
    orders = product(*map(_orders, value))
    return list(map(list, _few(chain.from_iterable(map(permutations, orders)) if type(value) is Unordered else orders)))


def _few(choices: Iterator[Any]) -> list[Any]:
    if len(found := list(islice(choices, MOST_SPELLINGS + 1))) > MOST_SPELLINGS:
        raise _TooMany
    return found
