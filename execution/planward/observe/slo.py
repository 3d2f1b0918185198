"""How each tool has done lately, and whether that meets its objectives. It needs no configuration."""

import json
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal, TypeAlias

from pydantic import BaseModel, computed_field

from planward.contracts.objectives import Objectives
from planward.machine.limits import breaker
from planward.machine.projections import moment
from planward.machine.tool_spec import name_of, version_of
from planward.observe import counts
from planward.observe.last_errors import LastError
from planward.store.redis import counters, workers
from planward.store.redis.journals import Journals

BreakerState: TypeAlias = Literal["closed", "open", "half_open"]


class Compliance(BaseModel):
    """One objective: at most `budget` of the `calls` may be `bad`. For latency that is over `threshold` seconds."""

    objective: Literal["errors", "latency"]
    budget: float
    threshold: float | None = None
    calls: int
    bad: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def budget_used(self) -> float | None:
        """Above 1 the objective is missed. It is also the window's burn rate."""
        return round(self.bad / self.calls / self.budget, 9) if self.calls else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def met(self) -> bool | None:
        return None if self.budget_used is None else self.budget_used <= 1


class ToolHealth(BaseModel):
    """Latencies are in seconds. What cannot be told without a call is None."""

    tool: str
    version: str
    since: datetime
    calls: int
    errors: int
    error_rate: float | None
    outcomes: dict[str, int]
    retries: int
    doubts: int
    p50: float | None
    p95: float | None
    p99: float | None
    breaker: BreakerState  # of the plans with no tenant
    tenant_breakers: dict[str, BreakerState] = {}
    objectives: list[Compliance]


def health(connection: Journals, window: timedelta) -> list[ToolHealth]:
    """Each tool that a worker has, or that was called in the window, by name."""
    counted, since = counters.recent(connection, window.total_seconds())
    by_tool, promised = counts.by_tool(counted), objectives(connection)
    pins = sorted(by_tool.keys() | promised.keys(), key=lambda pin: (name_of(pin), version_of(pin)))
    states, of_tenants = breakers(connection, pins), tenant_breakers(connection, pins)
    return [
        _health(pin, by_tool[pin], since, states[name], of_tenants.get(name, {}), promised.get(pin, Objectives()))
        for pin, name in zip(pins, map(name_of, pins), strict=True)
    ]


def condition(tool: ToolHealth, error: LastError | None) -> str | None:
    """Whether its last error still holds. None if it has had none, or if it fails for some tenants only."""
    if tool.breaker != "closed":
        return "down"
    if error and not error.answered_at:
        return "failing"
    return "recovered" if error and not tool.tenant_breakers else None


def objectives(connection: Journals) -> dict[str, Objectives]:
    """For each tool that a worker has."""
    return {pin: Objectives.published(listing.slo) for pin, listing in workers.catalog(connection).tools.items()}


def breakers(connection: Journals, pins: Iterable[str]) -> dict[str, BreakerState]:
    """By name, since a tool's versions share one."""
    names = sorted(set(map(name_of, pins)))
    return dict(zip(names, _states(connection, [breaker.shared_name(name) for name in names]), strict=True))


def tenant_breakers(connection: Journals, pins: Iterable[str]) -> dict[str, dict[str, BreakerState]]:
    """Those that are not closed, by tool name and tenant. A tool has at most the `MOST_LISTED` that opened last."""
    names = sorted(set(map(name_of, pins)))
    lists = connection.shared_values([breaker.list_name(name) for name in names]) if names else []
    listed = [(name, tenant) for name, text in zip(names, lists, strict=True) for tenant in json.loads(text or "[]")]
    states = _states(connection, [breaker.shared_name(name, tenant) for name, tenant in listed])
    found: dict[str, dict[str, BreakerState]] = {}
    for (name, tenant), state in sorted(zip(listed, states, strict=True)):
        if state != "closed":
            found.setdefault(name, {})[tenant] = state
    return found


def _states(connection: Journals, names: list[str]) -> list[BreakerState]:
    if not names:
        return []
    ends = [json.loads(text)["open_until"] if text else 0 for text in connection.shared_values(names)]
    now = connection.now()
    return ["open" if end > now else "half_open" if end else "closed" for end in ends]


def compliance(tool_counts: counts.ToolCounts, slo: Objectives, *, as_judged: bool = False) -> list[Compliance]:
    """With `as_judged`, calls that were held to an earlier threshold count too, so that no count ever falls."""
    found = []
    if slo.error_rate:
        found.append(
            Compliance(objective="errors", budget=slo.error_rate, calls=tool_counts.calls, bad=tool_counts.errors)
        )
    if slo.latency:
        limit = slo.latency.total_seconds()
        quick, slow = (
            calls.total() if as_judged else calls[str(limit)] for calls in (tool_counts.quick, tool_counts.slow)
        )
        found.append(
            Compliance(objective="latency", budget=slo.slow_rate, threshold=limit, calls=quick + slow, bad=slow)
        )
    return found


def _health(
    pin: str,
    tool_counts: counts.ToolCounts,
    since: float,
    state: BreakerState,
    of_tenants: dict[str, BreakerState],
    slo: Objectives,
) -> ToolHealth:
    return ToolHealth(
        tool=name_of(pin),
        version=version_of(pin),
        since=moment(since),
        calls=tool_counts.calls,
        errors=tool_counts.errors,
        error_rate=tool_counts.errors / tool_counts.calls if tool_counts.calls else None,
        outcomes=tool_counts.outcomes,
        retries=tool_counts.retries,
        doubts=tool_counts.doubts,
        p50=tool_counts.quantile(0.5),
        p95=tool_counts.quantile(0.95),
        p99=tool_counts.quantile(0.99),
        breaker=state,
        tenant_breakers=of_tenants,
        objectives=compliance(tool_counts, slo),
    )
