"""The page of tools: what each promises, and how it has done lately."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from fastapi import APIRouter, Response

from planward.contracts.commands import duration_given
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.machine.limits.breaker import MOST_LISTED
from planward.machine.limits.switches import pattern_and_tenant, switch_name
from planward.machine.tool_spec import Listing, matches, name_of, version_of
from planward.observe.last_errors import LastError
from planward.observe.slo import ToolHealth, condition
from planward.web.console.context import SignedIn
from planward.web.console.rendering import paginate

router = APIRouter()

WINDOWS = ("15m", "1h", "24h", "7d", "30d")
_LONGEST_READ = 300  # journal entries; masking a longer plan's error would hold the whole list up


@dataclass(frozen=True)
class Row:
    """With no `listing` it was called in the window, but no worker has it now or it is a model."""

    pin: str
    listing: Listing | None
    health: ToolHealth | None
    stopped_by: list[str]
    last_error: LastError | None

    @property
    def name(self) -> str:
        return name_of(self.pin)

    @property
    def version(self) -> str:
        return version_of(self.pin)

    @property
    def condition(self) -> str | None:
        return condition(self.health, self.last_error) if self.health else None

    @property
    def troubled(self) -> bool:
        unwell = self.health and (
            self.health.breaker != "closed"
            or self.health.tenant_breakers
            or any(o.met is False for o in self.health.objectives)
        )
        return bool(self.stopped_by or unwell or self.condition == "failing")

    @property
    def retired(self) -> bool:
        sunset = self.listing and (self.listing.deprecated or {}).get("sunset")
        return bool(sunset) and str(sunset) < datetime.now(UTC).date().isoformat()


_ORDERS: dict[str, Callable[[ToolHealth], float | None]] = {
    "calls": lambda tool: tool.calls,
    "errors": lambda tool: tool.error_rate,
    "latency": lambda tool: tool.p50,
}


@router.get("/tools")
def tools_page(ctx: SignedIn, window: str = "24h", find: str = "", sort: str = "", page: int = 1) -> Response:
    if sort and sort not in _ORDERS:
        raise PlanwardError("invalid_input", f"Tools cannot be sorted by {quoted(sort)}.{did_you_mean(sort, _ORDERS)}")
    length = duration_given(window, "The window")
    service, figures = ctx.service.unguarded, ctx.viewer.may("see")
    listings, stopped = ctx.service.tools(ctx.viewer), ctx.service.stopped_for(ctx.viewer)
    healths = {f"{tool.tool}@{tool.version}": tool for tool in service.tool_health(length)} if figures else {}
    pins = listings.keys() | {pin for pin, tool in healths.items() if tool.outcomes}
    found = [pin for pin in sorted(pins) if find.strip().casefold() in pin.casefold() or matches(pin, find.strip())]
    errors = service.last_errors(found, _LONGEST_READ if found[1:] else inf) if figures else {}
    rows = [
        Row(
            pin,
            listings.get(pin),
            healths.get(pin),
            [name for name in stopped if matches(pin, pattern_and_tenant(name)[0])],
            errors.get(pin),
        )
        for pin in found
    ]
    if sort:
        rows.sort(key=lambda row: -((row.health and _ORDERS[sort](row.health)) or 0))
    else:
        rows.sort(key=lambda row: (not row.troubled, not (row.health and row.health.calls)))
    return ctx.render(
        "tools.html",
        pagination=paginate(rows, page),
        troubled=sum(row.troubled for row in rows),
        figures=figures,
        most_listed=MOST_LISTED,
        stopped={name: pattern_and_tenant(name) for name in stopped},
        since=next((tool.since for tool in healths.values()), None),
        windows=WINDOWS if window in WINDOWS else (*WINDOWS, window),
        window=window,
        find=find,
        sort=sort,
    )


@router.post("/tools/hold")
def hold_tools(ctx: SignedIn) -> Response:
    tenant = ctx.field("tenant").strip() or None
    pattern = ctx.field("pattern").strip() or ("*" if tenant else "")
    ctx.service.hold_tools(ctx.viewer, pattern, ctx.field("note") or None, tenant)
    return ctx.redirect("/tools", f"You stopped the calls to {switch_name(pattern, tenant)}. Those in flight finish.")


@router.post("/tools/resume")
def resume_tools(ctx: SignedIn) -> Response:
    pattern, tenant = ctx.field("pattern"), ctx.field("tenant") or None
    ctx.service.resume_tools(ctx.viewer, pattern, tenant=tenant)
    return ctx.redirect("/tools", f"You lifted the stop switch on {switch_name(pattern, tenant)}.")
