"""The series for Prometheus. All are read from the store, so whoever exports them speaks for the whole installation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import ENDED
from planward.machine.escalations import OFFERED
from planward.machine.tool_spec import name_of, version_of
from planward.observe import counts, queues, slo
from planward.store.redis import archiving, counters, health, queries, workers
from planward.store.redis.journals import Journals

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

_Samples = Mapping[tuple[str, ...], float | None]


def render(connection: Journals) -> bytes:
    """The text of a scrape, whose type is CONTENT_TYPE."""
    return generate_latest(Collector(connection))


@dataclass(frozen=True)
class Collector:
    connection: Journals

    def collect(self) -> list[Metric]:
        connection, families = self.connection, []
        with suppress(PlanwardError):
            connection.ping()
            counted, load = counters.ever(connection), queries.load(connection)
            families = [*_tools(connection, counted), *_plans(connection, counted, load), *_waiting(connection, load)]
            families += [*_store(connection), *_archive(connection)]
        return [_gauge("store_up", "Whether this exporter can read Redis.", "", {(): bool(families)}), *families]


def _tools(connection: Journals, counted: Counter[counters.Count]) -> Iterator[Metric]:
    """Prometheus sees no increase in a series' first value, so counters that matter are there from zero."""
    by_tool, promised = counts.by_tool(counted), slo.objectives(connection)
    tools = {(name_of(pin), version_of(pin)): by_tool[pin] for pin in promised}
    called = {tool: tool_counts for tool, tool_counts in tools.items() if tool_counts.outcomes}
    labels = "tool version"

    outcomes: _Samples = {
        (*tool, kind): tool_counts.outcomes[kind]
        for tool, tool_counts in called.items()
        for kind in {"success", *counts.ERRORS, *tool_counts.outcomes}
    }
    yield _counter("tool_calls", "Calls, by their outcome.", f"{labels} outcome", outcomes)
    for name, meaning in {
        "errors": "Calls in which the service failed.",
        "retries": "Attempts after a step's first.",
        "doubts": "Writes that returned with an unknown outcome.",
    }.items():
        yield _counter(
            f"tool_{name}", meaning, labels, {tool: getattr(tool_counts, name) for tool, tool_counts in tools.items()}
        )

    latency = HistogramMetricFamily("planward_tool_duration_seconds", "How long calls took.", labels=labels.split())
    for tool, tool_counts in called.items():
        buckets = zip(map(floatToGoString, counts.BOUNDS), accumulate(tool_counts.buckets), strict=True)
        latency.add_metric(tool, list(buckets), tool_counts.seconds)
    yield latency

    states = slo.breakers(connection, promised).items()
    codes: _Samples = {(name,): get_args(slo.BreakerState).index(state) for name, state in states}
    yield _gauge("breaker_state", "0 closed, 1 open, 2 half open: the next call is a probe.", "tool", codes)

    slos = {
        (name_of(pin), version_of(pin), one.objective): one
        for pin, objectives in promised.items()
        for one in slo.compliance(by_tool[pin], objectives, as_judged=True)
    }
    for family, name, field, meaning in (
        (_counter, "slo_calls", "calls", "Calls that were held to an objective."),
        (_counter, "slo_bad_calls", "bad", "Calls that fell short of it."),
        (_gauge, "slo_budget_ratio", "budget", "The share of calls that may fall short."),
        (_gauge, "slo_threshold_seconds", "threshold", "The longest that a good call takes."),
    ):
        yield family(name, meaning, f"{labels} objective", {slo: getattr(one, field) for slo, one in slos.items()})


def _plans(connection: Journals, counted: Counter[counters.Count], load: queries.Load) -> Iterator[Metric]:
    def split(what: str, known: Iterable[str]) -> _Samples:
        return {(which,): counted[what, which, ""] for which in known}

    yield _counter("plans_ended", "Plans that have ended.", "status", split(counts.ENDINGS, ENDED))
    yield _counter("escalations", "Escalations that were opened.", "reason", split(counts.ESCALATIONS, OFFERED))
    age = _age(connection, load.open_since)
    yield _gauge("open_escalations", "Escalations that wait for a person.", "", {(): load.open_escalations})
    yield _gauge("oldest_escalation_age_seconds", "How long the oldest has.", "", {(): age})


def _waiting(connection: Journals, load: queries.Load) -> Iterator[Metric]:
    found = list(queues.survey(connection, load))
    depths: _Samples = {(queue.kind, queue.name): queue.depth for queue in found}
    lags: _Samples = {(queue.kind, queue.name): queue.lag for queue in found}
    yield _gauge("queue_depth", "Messages that wait.", "kind queue", depths)
    yield _gauge("queue_lag_seconds", "How long the oldest has waited.", "kind queue", lags)
    losses: _Samples = {(queue.kind, queue.name): queue.dropped for queue in found}
    yield _counter("dropped_messages", "Messages dropped as unread or undeliverable.", "kind queue", losses)
    late = _age(connection, load.first_timer)
    yield _gauge("overdue_timers", "Timers that are due and have woken nothing yet.", "", {(): load.overdue_timers})
    yield _gauge("timer_lag_seconds", "How long the first of them has been due.", "", {(): late})
    yield _gauge("stopped_steps", "Steps that wait for a stop switch to be lifted.", "", {(): load.stopped_steps})
    yield _gauge("calls_in_flight", "Calls that are being made.", "", {(): load.calls_in_flight})


def _store(connection: Journals) -> Iterator[Metric]:
    memory = health.memory(connection)
    yield _gauge("workers", "Living workers.", "", {(): len(workers.living(connection))})
    yield _gauge("store_memory_bytes", "The memory that Redis uses.", "", {(): memory.used})
    yield _gauge("store_watermark_bytes", "Where new plans are refused, or 0 for nowhere.", "", {(): memory.watermark})


def _archive(connection: Journals) -> Iterator[Metric]:
    """All are 0 with no archive."""
    backlog = archiving.backlog(connection) if archiving.link(connection) else archiving.Backlog(0, 0, 0, None)
    waiting: _Samples = {("plans",): backlog.plans, ("erasures",): backlog.erasures}
    yield _gauge("archive_backlog", "What waits to reach the archive.", "kind", waiting)
    lag = _age(connection, backlog.since)
    yield _gauge("archive_lag_seconds", "How long the oldest plan has waited for it.", "", {(): lag})


def _age(connection: Journals, since: float) -> float:
    return max(0, round(connection.now() - since, 3)) if since else 0


def _counter(name: str, meaning: str, labels: str, samples: _Samples) -> Metric:
    return _filled(CounterMetricFamily(f"planward_{name}", meaning, labels=labels.split()), samples)


def _gauge(name: str, meaning: str, labels: str, samples: _Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"planward_{name}", meaning, labels=labels.split()), samples)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, samples: _Samples) -> Metric:
    for labels, value in sorted(samples.items()):
        if value is not None:
            family.add_metric(labels, value)
    return family
