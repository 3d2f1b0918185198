"""A tool's `rate_limit`, across all workers.

Its shared value has a log of recent calls, which is what holds the limit, and the next free turn. A call that has to
wait takes a turn and sleeps until then, so waiting calls wake one at a time.
"""

from collections.abc import Iterable

from planward.contracts.values import Json
from planward.machine.tool_spec import ToolSpec, name_of
from planward.machine.transaction import Transaction

_SLICES = 100  # calls that are this close in a period share an entry of the log
_SLACK = 0.05  # turns are spaced a little wide, so that a late wake-up does not cost a later call its turn


def turn_at(tx: Transaction, tool: str, has_waited: bool) -> float:
    """When the call may go. If that is in the future, the turn is now its own."""
    spec = tx.state.specs[tool]
    if not spec.rate:
        return 0
    pace, now = _read(tx, tool, spec), tx.now
    free_at = _free_at(pace["log"], spec)
    if free_at <= now and (has_waited or pace["next_turn"] <= now):
        return 0
    if has_waited and free_at - now <= spec.rate_period / 10:
        return free_at
    turn = max(free_at, pace["next_turn"])
    if turn - now < spec.max_wait:
        tx.share(_name(tool), pace | {"next_turn": turn + _spacing(spec)})
    return turn


def count(tx: Transaction, tool: str) -> None:
    spec = tx.state.specs[tool]
    if spec.rate:
        pace, width = _read(tx, tool, spec), spec.rate_period / _SLICES
        log = [entry for entry in pace["log"] if entry[0] + spec.rate_period > tx.now]
        merged = log.pop()[1] if log and log[-1][0] // width == tx.now // width else 0
        tx.share(_name(tool), pace | {"log": [*log, [tx.now, merged + 1]]})


def give_turns_back(tx: Transaction, tools: Iterable[str]) -> None:
    """For a job that has ended while it waited. Two may then share a turn, and the log decides between them."""
    for tool in tools:
        if (spec := tx.state.specs[tool]).rate and (pace := _read(tx, tool, spec))["next_turn"] > tx.now:
            tx.share(_name(tool), pace | {"next_turn": pace["next_turn"] - _spacing(spec)})


def _spacing(spec: ToolSpec) -> float:
    assert spec.rate
    return (spec.rate_period * (1 + 1 / _SLICES) + _SLACK) / spec.rate


def _name(tool: str) -> str:
    return f"pace:{name_of(tool)}"


def _read(tx: Transaction, tool: str, spec: ToolSpec) -> dict[str, Json]:
    pace: dict[str, Json] = tx.shared(_name(tool)) or {"log": [], "next_turn": 0}
    # Turns that nobody comes for belong to plans that were cancelled or held, and must not keep others waiting.
    abandoned = pace["log"] and pace["log"][-1][0] + 2 * spec.rate_period + 1 < tx.now
    return pace | {"next_turn": 0} if abandoned else pace


def _free_at(log: list[list[float]], spec: ToolSpec) -> float:
    assert spec.rate
    calls = 0.0
    for at, made in reversed(log):
        if (calls := calls + made) >= spec.rate:
            return at + spec.rate_period
    return 0
