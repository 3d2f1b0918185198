"""`planward slo`."""

from typing import TYPE_CHECKING

import click

from planward.cli import options
from planward.cli.terminal import brief, clock, emit, note, plain, table
from planward.contracts.errors import PlanwardError, did_you_mean, quoted

if TYPE_CHECKING:
    from planward.observe.last_errors import LastError
    from planward.observe.slo import Compliance, ToolHealth


@click.command()
@click.argument("pattern", metavar="[TOOL]", type=options.ID, default="*")
@click.option("--window", metavar="DURATION", default="24h", show_default=True, help="How far back, up to 30d.")
@options.as_json
def slo(pattern: str, window: str, as_json: bool) -> None:
    """Show each tool's calls, errors and latency, and whether they meet its objectives.

    TOOL is a name or a glob. It exits 1 if an objective is missed.

    \b
    planward slo --window 1h
    planward slo 'bank.*' --json
    """
    from planward.contracts.commands import duration_given
    from planward.machine.tool_spec import matches

    length = duration_given(window, "--window")
    with options.connect() as service:
        known = service.tool_health(length)
        tools = [tool for tool in known if matches(_pin(tool), pattern)]
        errors = service.last_errors(list(map(_pin, tools)))
    if not tools and pattern != "*":  # a typo would pass for objectives that are met
        hint = did_you_mean(pattern, {tool.tool for tool in known})
        raise PlanwardError("invalid_input", f"No worker has a tool that matches {quoted(pattern)}.{hint}")
    if as_json:
        for tool in tools:
            last = errors.get(_pin(tool))
            emit(tool.model_dump(mode="json") | {"last_error": last and last.model_dump(mode="json")})
    elif shown := [tool for tool in tools if tool.outcomes or tool.objectives or _breaker(tool) != "closed"]:
        note(f"Since {clock(shown[0].since)}:")
        table(("TOOL", "CALLS", "ERRORS", "P50", "P95", "P99", "BREAKER", "OBJECTIVES"), map(_row, shown))
        for tool in shown:
            if last := errors.get(_pin(tool)):
                note(plain(_last_error(tool, last)))
    else:
        note("No call was made in that time, and no objective is set. A tool's slo setting sets one.")
    raise SystemExit(int(any(one.met is False for tool in tools for one in tool.objectives)))


def _pin(tool: "ToolHealth") -> str:
    return f"{tool.tool}@{tool.version}"


def _last_error(tool: "ToolHealth", error: "LastError") -> str:
    from planward.observe.slo import condition

    state = f" ({now})" if (now := condition(tool, error)) else ""
    detail = f", in plan {error.plan_id}: {brief(error.message or '', 200)}" if error.plan_id else ""
    return f"{_pin(tool)}{state} last failed at {clock(error.at)} with {error.kind}{detail}"


def _row(tool: "ToolHealth") -> tuple[object, ...]:
    from planward.contracts.durations import spell_duration

    errors = "-" if tool.error_rate is None else f"{tool.error_rate * 100:.3g}%"
    latencies = ("-" if seconds is None else spell_duration(seconds) for seconds in (tool.p50, tool.p95, tool.p99))
    verdicts = "; ".join(map(_verdict, tool.objectives)) or "-"
    return _pin(tool), tool.calls, errors, *latencies, _breaker(tool), verdicts


def _breaker(tool: "ToolHealth") -> str:
    from planward.text import counted

    tenants = len(tool.tenant_breakers)
    return f"{tool.breaker}, open for {counted(tenants, 'tenant')}" if tenants else tool.breaker


def _verdict(one: "Compliance") -> str:
    aim = f"errors <= {one.budget * 100:g}%"
    if one.threshold:
        limit = f"{one.threshold * 1000:g}ms" if one.threshold < 1 else f"{one.threshold:g}s"
        aim = f"p{100 - one.budget * 100:.10g} <= {limit}"
    if one.budget_used is None:
        return f"{aim} no calls"
    return f"{aim} {'met' if one.met else 'MISSED'} ({one.budget_used:.0%} of budget)"
