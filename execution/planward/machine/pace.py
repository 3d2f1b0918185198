"""A tool's `rate_limit`, across all workers.

Its shared value has a log of recent calls, which is what holds the limit, and the next free turn. A call that has to
wait takes a turn and sleeps until then, so waiting calls wake one at a time.
"""

from collections.abc import Iterable

from planward.contracts.values import Json
from planward.machine.draft import Draft
from planward.machine.facts import Facts, name_of

_SLICES = 100  # calls that are this close in a period share an entry of the log
_SLACK = 0.05  # turns are spaced a little wide, so that a late wake-up does not cost a later call its turn


def turn_at(draft: Draft, tool: str, has_waited: bool) -> float:
    """When the call may go. If that is in the future, the turn is now its own."""
    facts = draft.state.facts[tool]
    if not facts.rate:
        return 0
    pace, now = _read(draft, tool, facts), draft.now
    free_at = _free_at(pace["log"], facts)
    if free_at <= now and (has_waited or pace["next_turn"] <= now):
        return 0
    if has_waited and free_at - now <= facts.rate_period / 10:
        return free_at
    turn = max(free_at, pace["next_turn"])
    if turn - now < facts.max_wait:
        draft.share(_name(tool), pace | {"next_turn": turn + _spacing(facts)})
    return turn


def count(draft: Draft, tool: str) -> None:
    facts = draft.state.facts[tool]
    if facts.rate:
        pace, width = _read(draft, tool, facts), facts.rate_period / _SLICES
        log = [entry for entry in pace["log"] if entry[0] + facts.rate_period > draft.now]
        merged = log.pop()[1] if log and log[-1][0] // width == draft.now // width else 0
        draft.share(_name(tool), pace | {"log": [*log, [draft.now, merged + 1]]})


def give_turns_back(draft: Draft, tools: Iterable[str]) -> None:
    """For a job that has ended while it waited. Two may then share a turn, and the log decides between them."""
    for tool in tools:
        if (facts := draft.state.facts[tool]).rate and (pace := _read(draft, tool, facts))["next_turn"] > draft.now:
            draft.share(_name(tool), pace | {"next_turn": pace["next_turn"] - _spacing(facts)})


def _spacing(facts: Facts) -> float:
    assert facts.rate
    return (facts.rate_period * (1 + 1 / _SLICES) + _SLACK) / facts.rate


def _name(tool: str) -> str:
    return f"pace:{name_of(tool)}"


def _read(draft: Draft, tool: str, facts: Facts) -> dict[str, Json]:
    pace: dict[str, Json] = draft.shared(_name(tool)) or {"log": [], "next_turn": 0}
    # Turns that nobody comes for belong to plans that were cancelled or held, and must not keep others waiting.
    abandoned = pace["log"] and pace["log"][-1][0] + 2 * facts.rate_period + 1 < draft.now
    return pace | {"next_turn": 0} if abandoned else pace


def _free_at(log: list[list[float]], facts: Facts) -> float:
    assert facts.rate
    calls = 0.0
    for at, made in reversed(log):
        if (calls := calls + made) >= facts.rate:
            return at + facts.rate_period
    return 0
