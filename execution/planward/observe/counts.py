"""What is counted for a decision, and what those counts say about a tool."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from math import inf

from planward.machine import events as e
from planward.machine.limits import breaker
from planward.machine.transaction import Transaction
from planward.store.redis.counters import Count, Failure, Latest

ERRORS = breaker.FAILURES
BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, inf)

ENDINGS, ESCALATIONS = "endings", "escalations"

_UNHEARD = ("unsent", "lost")  # these say nothing about the service
_BUCKETS = tuple(map(str, BOUNDS))


def counts_of(tx: Transaction, thresholds: Mapping[str, float]) -> Iterator[tuple[Count, int]]:
    """`thresholds` has the seconds of each tool's latency objective."""
    for event in tx.events:
        match event:
            case e.Returned():
                yield from _counts_of_call(event, thresholds.get(event.intent.tool))
            case e.Intended() if event.intent.purpose == "call" and tx.state.jobs[event.job].retry.counted > 1:
                yield ("retries", "", event.intent.tool), 1
            case e.Doubted() if not event.inherited and (sent := tx.state.jobs[event.job].sent):
                yield ("doubts", "", sent.tool), 1
            case e.Escalated():
                yield (ESCALATIONS, event.reason, ""), 1
            case e.Finished():
                yield (ENDINGS, event.status, ""), 1


def note_latest(tx: Transaction, latest: Latest) -> None:
    for call in (event for event in tx.events if isinstance(event, e.Returned)):
        if (outcome := _outcome_of(call)) in ERRORS:
            place = tx.state.plan_id, tx.world.position(), call.intent.token
            latest.errors[call.intent.tool] = Failure(tx.now, outcome, *place)
        elif outcome not in _UNHEARD:
            latest.answers[call.intent.tool] = tx.now


def _outcome_of(call: e.Returned) -> str:
    return "lost" if call.outcome == "error" and call.lingers else call.outcome  # its worker fell silent


def _counts_of_call(call: e.Returned, threshold: float | None) -> Iterator[tuple[Count, int]]:
    tool, seconds = call.intent.tool, call.latency_ms / 1000
    outcome = _outcome_of(call)
    yield ("outcomes", outcome, tool), 1
    if outcome not in _UNHEARD:
        yield ("buckets", _BUCKETS[bisect_left(BOUNDS, seconds)], tool), 1
        yield ("microseconds", "", tool), round(seconds * 1e6)
        if threshold:  # it need not be a bucket's bound, and the operator may change it
            yield ("slow" if seconds > threshold else "quick", str(threshold), tool), 1


@dataclass
class ToolCounts:
    """One tool's counts. `quick` and `slow` are by the threshold that the calls were held to."""

    outcomes: Counter[str] = field(default_factory=Counter)
    buckets: list[int] = field(default_factory=lambda: [0] * len(BOUNDS))
    seconds: float = 0
    quick: Counter[str] = field(default_factory=Counter)
    slow: Counter[str] = field(default_factory=Counter)
    retries: int = 0
    doubts: int = 0

    @property
    def calls(self) -> int:
        """Those that say something about the service."""
        return sum(self.buckets)

    @property
    def errors(self) -> int:
        return sum(self.outcomes[kind] for kind in ERRORS)

    def quantile(self, share: float) -> float | None:
        """In seconds, estimated within a bucket as Prometheus does."""
        if not self.calls:
            return None
        rank, reached = share * self.calls, list(accumulate(self.buckets))
        index = bisect_left(reached, rank)
        low, high = BOUNDS[index - 1] if index else 0, BOUNDS[index]
        return low if high == inf else round(high - (high - low) * (reached[index] - rank) / self.buckets[index], 6)


def by_tool(counts: Mapping[Count, int]) -> defaultdict[str, ToolCounts]:
    tools: defaultdict[str, ToolCounts] = defaultdict(ToolCounts)
    for (what, which, tool), amount in counts.items():
        match what:
            case "outcomes":
                tools[tool].outcomes[which] = amount
            case "buckets":  # another version may have other bounds
                tools[tool].buckets[bisect_left(BOUNDS, float(which))] += amount
            case "microseconds":
                tools[tool].seconds = amount / 1e6
            case "quick":
                tools[tool].quick[which] = amount
            case "slow":
                tools[tool].slow[which] = amount
            case "retries":
                tools[tool].retries = amount
            case "doubts":
                tools[tool].doubts = amount
    return tools
