"""An expression's value as JSON."""

import base64
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

from planward.contracts.cel.functions import Opaque, Unsigned, call, in_library, time_type
from planward.contracts.cel.numbers import decimal_text, is_number, json_number
from planward.contracts.values import MAX_GATHERED_BYTES, DecimalText, Json, json_problems, size_of

_ENDLESS = "a number's digits never end, as a third's do. Say how many to keep, as in round(x, 2)."
_TOO_LARGE = f"its value comes to more than {MAX_GATHERED_BYTES:,} bytes."
_ORIGIN = datetime(5000, 1, 1, tzinfo=UTC)  # midway through the years that a timestamp can have


def as_json(value: Any, strict: bool = False) -> Json:
    """If `strict`, it is plain JSON that can be stored as it is, and no number is rounded."""
    room = MAX_GATHERED_BYTES

    def convert(value: Any) -> Json:
        nonlocal room
        # Counted on the way, since a list that holds one long text many times is small only in memory.
        if (room := room - (len(value) if isinstance(value, (str, bytes)) else 1)) < 0 and strict:
            raise ValueError(_TOO_LARGE)
        if isinstance(value, (list, tuple)):
            return [convert(item) for item in value]
        if not isinstance(value, Mapping):
            return _single(value, strict)
        if not all(isinstance(key, str) for key in value):
            raise ValueError("its value is not JSON: a map's keys must be text. Use string() on them.")
        return {str(convert(key)): convert(item) for key, item in value.items()}

    result = convert(value)
    if strict and (problem := next(json_problems(result), None)):
        raise ValueError(f"its value is not JSON. {problem.message}")
    if strict and size_of(result) > MAX_GATHERED_BYTES:
        raise ValueError(_TOO_LARGE)
    return result


def _single(value: Any, strict: bool) -> Json:
    if isinstance(value, Fraction):
        if strict and not decimal_text(value):
            raise ValueError(_ENDLESS)
        value = json_number(value)
    if isinstance(value, str):
        return value if isinstance(value, DecimalText) and not strict else str(value)
    if isinstance(value, (bytes, Opaque, datetime, timedelta)):
        if (text := as_text(value)) is None:
            raise ValueError("its value is not JSON: it is a type or an optional.")
        return text
    return int(value) if isinstance(value, Unsigned) else value


def as_text(value: Any) -> str | None:
    """None for null, a list, a map, a type or an optional."""
    if isinstance(value, str):
        return str(value)
    if is_number(value):
        if (digits := decimal_text(call("double", value))) is None:
            raise ValueError(_ENDLESS)
        return str(digits)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if time_type(value) is timedelta:
        return _iso_duration(value)
    return call("string", value) if time_type(value) or isinstance(value, bool) else None


def _iso_duration(value: Any) -> str:
    """ISO 8601, which `sleep`, a tool's `timedelta` and a schema's `format: duration` all read."""
    # Only a timestamp's text shows the nanoseconds of any duration.
    moment = in_library("string(timestamp({}) + {})", _ORIGIN.isoformat(), value).removesuffix("+00:00")
    whole, _, decimals = moment.partition(".")
    total = (datetime.fromisoformat(f"{whole}Z") - _ORIGIN) // timedelta(seconds=1) + Fraction(f"0.{decimals}0")
    minutes, seconds = divmod(abs(total), 60)
    amounts = ((Fraction(minutes // 60), "H"), (Fraction(minutes % 60), "M"), (seconds, "S"))
    parts = "".join(f"{decimal_text(amount)}{unit}" for amount, unit in amounts if amount)
    return f"{'-' if total < 0 else ''}PT{parts or '0S'}"
