"""Durations as people write them: `250ms`, `1h30m`, `8 seconds`, `PT8S` or a number of seconds."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, PlainSerializer, PlainValidator, TypeAdapter, ValidationError, WithJsonSchema

from planward.contracts.errors import quoted

LONGEST = timedelta(days=3650)

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(\d{1,15}(?:\.\d{1,15})?)"
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_ISO = TypeAdapter(timedelta)


def parse_duration(value: object) -> timedelta:
    seconds = _seconds(value)
    if seconds is None:
        raise ValueError(f"{quoted(value)} is not a duration. Write it like 250ms, 8s, 1h30m or 2d.")
    if not 0 <= seconds <= LONGEST.total_seconds():
        raise ValueError(f"A duration is between 0 and {LONGEST.days} days.")
    return timedelta(seconds=seconds)


def _seconds(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if not isinstance(value, str):
        return None
    text = value.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if text.startswith("P"):
        try:
            return _ISO.validate_python(text).total_seconds()
        except ValidationError:
            return None
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def spell_duration(seconds: float) -> str:
    """The largest unit that fits, for messages."""
    for unit in ("d", "h", "m", "s"):
        if seconds >= _UNITS[unit]:
            return f"{round(seconds / _UNITS[unit], 1):g}{unit}"
    return f"{seconds * 1000:.0f}ms"


def _positive(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("It must be longer than zero.")
    return duration


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(timedelta.total_seconds),
    WithJsonSchema({"type": ["string", "number"], "description": "Like 250ms, 8s, 1h30m or 2d, or seconds."}),
]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
