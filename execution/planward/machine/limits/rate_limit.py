"""A tool's `rate_limit`, across all workers.

Its shared value has a log of recent calls, which enforces the limit, and the next time that is not reserved. A call
that has to wait reserves that time and sleeps until then, so waiting calls wake one at a time.
"""

from collections.abc import Iterable

from planward.contracts.values import Json
from planward.machine.tool_spec import ToolSpec, name_of
from planward.machine.transaction import Transaction

_SLICES = 100  # calls that are this close in a period share an entry of the log
_SLACK = 0.05  # seconds added to each period, so that one late wake-up does not push the next call past its reservation


def reserve(tx: Transaction, tool: str, has_reservation: bool) -> float:
    """When the call may go. If that is in the future, it is now reserved for this call."""
    spec = tx.state.specs[tool]
    if not spec.rate:
        return 0
    state, now = _read(tx, tool, spec), tx.now
    free_at = _free_at(state["log"], spec)
    if free_at <= now and (has_reservation or state["next_turn"] <= now):
        return 0
    if has_reservation and free_at - now <= spec.rate_period / 10:
        return free_at
    at = max(free_at, state["next_turn"])
    if at - now < spec.max_wait:
        tx.share(_name(tool), state | {"next_turn": at + _spacing(spec)})
    return at


def count(tx: Transaction, tool: str) -> None:
    spec = tx.state.specs[tool]
    if spec.rate:
        state, width = _read(tx, tool, spec), spec.rate_period / _SLICES
        log = [entry for entry in state["log"] if entry[0] + spec.rate_period > tx.now]
        merged = log.pop()[1] if log and log[-1][0] // width == tx.now // width else 0
        tx.share(_name(tool), state | {"log": [*log, [tx.now, merged + 1]]})


def release(tx: Transaction, tools: Iterable[str]) -> None:
    """For a job that has ended while it waited. Two calls may then have one time, and the log admits only one."""
    for tool in tools:
        if (spec := tx.state.specs[tool]).rate and (state := _read(tx, tool, spec))["next_turn"] > tx.now:
            tx.share(_name(tool), state | {"next_turn": state["next_turn"] - _spacing(spec)})


def _spacing(spec: ToolSpec) -> float:
    assert spec.rate
    return (spec.rate_period * (1 + 1 / _SLICES) + _SLACK) / spec.rate


def _name(tool: str) -> str:
    return f"pace:{name_of(tool)}"


def _read(tx: Transaction, tool: str, spec: ToolSpec) -> dict[str, Json]:
    state: dict[str, Json] = tx.shared(_name(tool)) or {"log": [], "next_turn": 0}
    # Reservations that nobody uses belong to plans that were cancelled or held, and must not keep others waiting.
    abandoned = state["log"] and state["log"][-1][0] + 2 * spec.rate_period + 1 < tx.now
    return state | {"next_turn": 0} if abandoned else state


def _free_at(log: list[list[float]], spec: ToolSpec) -> float:
    assert spec.rate
    calls = 0.0
    for at, made in reversed(log):
        if (calls := calls + made) >= spec.rate:
            return at + spec.rate_period
    return 0
