"""The store's settings: durability, retention and capacity."""

import re
from datetime import timedelta
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ByteSize,
    Field,
    StrictBool,
    TypeAdapter,
    model_validator,
)

from planward.contracts.durations import PositiveDuration
from planward.contracts.limits import DEFAULT_LIMITS, Limits
from planward.contracts.options import Count, Options, Positive
from planward.contracts.values import Json


def _bytes_of(size: str, whole: int) -> int:
    if share := re.fullmatch(r"([1-9]\d?) ?%", size):
        return whole * int(share[1]) // 100
    try:
        if (count := TypeAdapter(ByteSize).validate_python(size)) >= 1_000_000:
            return count
    except ValueError:
        pass
    raise ValueError("Write a share of Redis's maxmemory, like 80%, or a size of at least 1MB, like 2GB.")


def _readable(size: str) -> str:
    _bytes_of(size, 0)
    return size


class Durability(Options):
    """What Redis must confirm before a write is sent, or a submission or a person's decision is acknowledged."""

    fsync: StrictBool = False
    # None is those that are online. It is not written out, since release 1 could not read it.
    replicas: Annotated[Count | None, Field(exclude_if=lambda count: count is None)] = None
    timeout: Annotated[PositiveDuration, Field(le=timedelta(seconds=4))] = timedelta(seconds=2)

    def published(self) -> dict[str, Json]:
        """What a worker says of itself. Release 1 needs a number for `replicas`, so `online` stands for the default."""
        return {"fsync": self.fsync, "replicas": self.replicas or 0, "online": self.replicas is None}


class Storage(Options):
    durability: Durability = Durability()
    retention: PositiveDuration = timedelta(days=7)
    key_retention: PositiveDuration = timedelta(days=30)
    archive_retention: PositiveDuration | None = None  # for ever
    max_unread: Positive = 100_000
    memory_watermark: Annotated[str, BeforeValidator(str), AfterValidator(_readable)] = "80%"
    limits: Limits = DEFAULT_LIMITS

    @model_validator(mode="after")
    def _keys_outlive_plans(self) -> Self:
        if "key_retention" in self.model_fields_set and self.key_retention < self.retention:
            raise ValueError("key_retention is shorter than retention, but a plan's keys last as long as it does.")
        return self

    def watermark(self, maxmemory: int) -> int:
        """In bytes, or 0 if it is a share of a Redis that has no limit."""
        return _bytes_of(self.memory_watermark, maxmemory)
