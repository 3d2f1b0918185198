"""Stop switches, as decisions read them. A switch's name is its pattern, and the tenant if it stops only one."""

from planward.contracts.values import Json
from planward.machine.events import FORMAT
from planward.machine.tool_spec import matches
from planward.machine.transaction import Transaction

SWITCHES = "switches"  # a shared value: the switches that are on by name, with who turned each on and why
FOR_TENANT = " for tenant "


def fenced(switches: dict[str, Json]) -> Json:
    """The switches as an upgraded store keeps them. A release-1 worker fails on this before each call."""
    return [FORMAT, switches]


def switches_in(stored: Json) -> dict[str, Json]:
    return dict(stored[1] if isinstance(stored, list) else stored or {})


def switch_name(pattern: str, tenant: str | None) -> str:
    return f"{pattern}{FOR_TENANT}{tenant}" if tenant else pattern


def pattern_and_tenant(name: str) -> tuple[str, str | None]:
    pattern, _, tenant = name.partition(FOR_TENANT)
    return pattern, tenant or None


def stopping(tx: Transaction, tool: str) -> str | None:
    """The name of a switch that stops this plan's calls of the tool."""
    for name in switches_in(tx.shared(SWITCHES)):
        pattern, tenant = pattern_and_tenant(name)
        if tenant in (None, tx.state.tenant) and matches(tool, pattern):
            return name
    return None
