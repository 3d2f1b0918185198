"""What the operator declares about a tool. A plan can set none of it."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field, PlainValidator

from planward.contracts.conditions import expression
from planward.contracts.durations import Duration, PositiveDuration, parse_duration
from planward.contracts.errors import spell
from planward.contracts.objectives import Objectives
from planward.contracts.options import Options, Positive
from planward.contracts.plan import Interval, Retry, RetryOption
from planward.contracts.references import Reference, references_in, require_roots
from planward.contracts.values import Json

Effect = Literal["read", "idempotent", "keyed", "write"]


def only_references(*roots: str, find: Callable[[Json], Iterable[Reference]] = references_in) -> AfterValidator:
    """A validator that allows a template only the references that will have a value where it is used."""

    def check(template: Json) -> Json:
        require_roots(find(template), roots)
        return template

    return AfterValidator(check)


def condition_on(*roots: str) -> AfterValidator:
    return only_references(*roots, find=lambda text: expression(text).references.values())


class Lookup(Options):
    """A read that finds out whether a call with an unknown outcome took effect."""

    tool: str
    args: Annotated[dict[str, Json], only_references("args", "key")] = {}
    match: Annotated[str, condition_on("found", "args", "key")] | None = None
    settle: Duration = timedelta(seconds=30)


class Verify(Options):
    """A read that confirms a change which the tool has reported."""

    tool: str
    args: Annotated[dict[str, Json], only_references("args", "output", "key")] = {}
    expect: Annotated[str, condition_on("found", "args", "output", "key")] | None = None
    fail_when: Annotated[str, condition_on("found", "args", "output", "key")] | None = None
    every: Interval | None = None
    within: Duration = timedelta(seconds=30)


class Undo(Options):
    """The call that takes a change back."""

    tool: str
    args: Annotated[dict[str, Json], only_references("args", "output", "key")] = {}

    @property
    def output_paths(self) -> tuple[str, ...]:
        return tuple(spell(ref.path[1:]) for ref in references_in(self.args) if ref.path[0] == "output")


class Breaker(Options):
    failures: Positive = 5
    cooldown: PositiveDuration = timedelta(seconds=30)


class Rate(NamedTuple):
    calls: int
    period: timedelta


def _rate(value: object) -> Rate:
    found = re.fullmatch(r"\s*([1-9]\d{0,8})\s*/\s*(\d?)(.+)", str(value))
    with suppress(ValueError):
        if found and (period := parse_duration(f"{found[2] or 1}{found[3]}")):
            return Rate(int(found[1]), period)
    raise ValueError("Write a rate like 10/s, 600/minute or 5/10s.")


class PerTenant(Options):
    """Limits that each tenant has to itself. Plans with no tenant count as one."""

    rate_limit: Annotated[Rate, PlainValidator(_rate)] | None = None
    concurrency: Positive | None = None


def queue_named(name: str) -> str | None:
    """None stands for the default queue."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,50}", name):
        raise ValueError("Name a queue with letters, digits, _ and -.")
    return None if name == "default" else name


class Deprecation(Options):
    replacement: str | None = None
    sunset: date | None = None


class ToolPolicy(Options):
    effect: Effect = "write"
    retry: RetryOption = Retry()
    timeout: PositiveDuration = timedelta(seconds=30)
    idempotency_key: Annotated[str, Field(min_length=1), only_references("args")] | None = None
    same_if: Annotated[list[str], Field(min_length=1)] | None = None
    key_ttl: PositiveDuration = timedelta(hours=24)
    lookup: Lookup | None = None
    verify: Verify | None = None
    undo: Undo | None = None
    breaker: Breaker = Breaker()
    rate_limit: Annotated[Rate, PlainValidator(_rate)] | None = None
    concurrency: Positive | None = None
    per_tenant: PerTenant = PerTenant()
    max_wait: PositiveDuration = timedelta(hours=1)
    approval_timeout: PositiveDuration | None = None
    sensitive: list[str] = []
    deprecated: Deprecation | None = None
    queue: Annotated[str, AfterValidator(queue_named)] | None = None
    slo: Objectives | None = None
