"""What the machine needs to know about a tool. It is journaled, because clients decide with no configuration."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from planward.contracts.messages import ToolInfo
from planward.contracts.plan import Retry
from planward.contracts.policy import Effect
from planward.contracts.values import Json


@dataclass(frozen=True, slots=True)
class Backoff:
    retries: int = 2
    first: float = 0.5
    longest: float = 60

    def but(self, retry: Retry | None) -> "Backoff":
        """These settings, with those that `retry` gives in their place."""
        if retry is None:
            return self
        return Backoff(
            self.retries if retry.max is None else retry.max,
            self.first if retry.backoff is None else retry.backoff.total_seconds(),
            self.longest if retry.max_backoff is None else retry.max_backoff.total_seconds(),
        )


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """Tools are named `name@version`, and times are in seconds."""

    effect: Effect
    backoff: Backoff
    timeout: float
    key_ttl: float
    max_wait: float
    breaker_failures: int
    breaker_cooldown: float
    lookup: str | None = None
    settle: float = 0
    verify: str | None = None
    verify_within: float = 0
    undo: str | None = None
    approval_timeout: float | None = None
    rate: int | None = None
    rate_period: float = 0
    concurrency: int | None = None
    sensitive: tuple[str, ...] = ()
    queue: str | None = None
    verify_every: float | None = None
    procedure: str | None = None  # if it is one, its text as JSON
    procedure_input: str | None = None  # and its input schema
    tenant_rate: int | None = None
    tenant_rate_period: float = 0
    tenant_concurrency: int | None = None

    @property
    def has_limits(self) -> bool:
        return bool(self.rate or self.concurrency or self.tenant_rate or self.tenant_concurrency)


@dataclass(frozen=True, slots=True)
class Listing:
    """A tool as a worker describes it to those that lack it. `principals` may call it; None is anybody."""

    spec: Annotated[ToolSpec, Field(alias="facts")]  # its stored name
    description: str
    input: dict[str, Json]
    output: dict[str, Json] | None
    principals: tuple[str, ...] | None
    deprecated: dict[str, Json] | None
    slo: dict[str, Json] | None
    title: str | None = None
    annotations: dict[str, Json] | None = None
    undo_reads: tuple[str, ...] = ()  # the paths in its output that its undo's arguments name

    def is_open_to(self, principal: str | None) -> bool:
        return self.principals is None or principal in self.principals

    def info(self, pin: str) -> ToolInfo:
        schemas: Json = {"input": self.input, "output": self.output, "deprecated": self.deprecated}
        return ToolInfo(
            name=name_of(pin), version=version_of(pin), description=self.description, effect=self.spec.effect, **schemas
        )


def to_call(catalog: Mapping[str, Listing], principal: str | None) -> dict[str, Listing]:
    """The version that each bare name means, if the principal may call it."""
    ranked = sorted(catalog, key=lambda pin: (name_of(pin), not catalog[pin].deprecated, natural(version_of(pin))))
    meant = {name_of(pin): pin for pin in ranked if not pin.startswith("model:")}
    allowed = open_to(catalog, principal)
    return {pin: allowed[pin] for pin in meant.values() if pin in allowed}


def open_to(catalog: Mapping[str, Listing], principal: str | None) -> dict[str, Listing]:
    """The tools that the principal may call. None of them names a replacement that it may not."""
    tools = {pin: tool for pin, tool in catalog.items() if tool.is_open_to(principal)}
    names = {None, *tools, *map(name_of, tools)}
    for pin, tool in tools.items():
        if tool.deprecated and tool.deprecated.get("replacement") not in names:
            tools[pin] = replace(tool, deprecated=tool.deprecated | {"replacement": None})
    return tools


def natural(version: str) -> list[str]:
    """Sorts 10 after 9."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", version)]


def model_named(name: str) -> str:
    """The tool that stands for a model."""
    return f"model:{name}@1"


def name_of(tool: str) -> str:
    return tool.partition("@")[0]


def matches(tool: str, pattern: str) -> bool:
    """A glob covers every version, unless it names one."""
    return fnmatchcase(tool if "@" in pattern else name_of(tool), pattern)


def version_of(tool: str) -> str:
    return tool.partition("@")[2]
