"""A tool's service level objectives."""

import re
from typing import Annotated, Self

from pydantic import PlainValidator, ValidationError, model_validator

from planward.contracts.durations import PositiveDuration
from planward.contracts.options import Options
from planward.contracts.values import Json

_DEFAULT_PERCENTILE = 99
_DIGITS = 12  # so that 99.9 leaves 0.001, and one bad call in a thousand meets it


def _share(value: object) -> float:
    if isinstance(value, str) and (found := re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) ?(%?)", value.strip())):
        value = float(found[1]) / (100 if found[2] else 1)
    if isinstance(value, float) and 0 < (share := round(value, _DIGITS)) < 1:
        return share
    raise ValueError("Write a share above 0% and below 100%, like 0.5% or 0.005.")


def _percentile(value: object) -> float:
    if isinstance(value, int | float) and 50 <= value < 100 and _share_above(value):
        return float(value)
    raise ValueError("Write a number from 50 to below 100, like 95 or 99.9.")


def _share_above(percentile: float) -> float:
    return round(1 - percentile / 100, _DIGITS)


class Objectives(Options):
    """`percentile` of the calls take at most `latency`, and at most `error_rate` of them are errors."""

    latency: PositiveDuration | None = None
    percentile: Annotated[float, PlainValidator(_percentile)] | None = None
    error_rate: Annotated[float, PlainValidator(_share)] | None = None

    @model_validator(mode="after")
    def _percentile_is_of_something(self) -> Self:
        if self.percentile and not self.latency:
            raise ValueError("percentile says how many calls must be within latency. Give latency too.")
        return self

    @classmethod
    def published(cls, written: dict[str, Json] | None) -> Self:
        """As a worker has put them in the catalog. What only a newer version understands is left out."""
        try:
            return cls.model_validate({name: value for name, value in (written or {}).items() if name in cls._names()})
        except ValidationError:
            return cls()

    @property
    def slow_rate(self) -> float:
        """The share of calls that may take longer than `latency`."""
        return _share_above(self.percentile or _DEFAULT_PERCENTILE)
