"""The series for Prometheus. All are read from the store, so whoever exports them speaks for the whole installation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import get_args

import redis
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import ENDED
from planward.machine.escalations import OFFERED
from planward.machine.tool_spec import name_of, version_of
from planward.observe import queues, slo, tallies
from planward.store.redis import counters, health, keys, workers
from planward.store.redis.connection import Connection, millis

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4

_Samples = Mapping[tuple[str, ...], float | None]


def render(connection: Connection) -> bytes:
    """The text of a scrape, whose type is CONTENT_TYPE."""
    return generate_latest(Collector(connection))


@dataclass(frozen=True)
class Collector:
    connection: Connection

    def collect(self) -> list[Metric]:
        connection, families = self.connection, []
        with suppress(PlanwardError, redis.RedisError):
            connection.redis.ping()  # with no second try, so that the answer comes within a scrape's time
            counted = counters.ever(connection)
            families = [*_tools(connection, counted), *_plans(connection, counted), *_waiting(connection)]
            families += _store(connection)
        return [_gauge("store_up", "Whether this exporter can read Redis.", "", {(): bool(families)}), *families]


def _tools(connection: Connection, counted: Counter[counters.Count]) -> Iterator[Metric]:
    """Prometheus sees no increase in a series' first value, so counters that matter are there from zero."""
    by_tool, promised = tallies.by_tool(counted), slo.objectives(connection)
    tools = {(name_of(pin), version_of(pin)): by_tool[pin] for pin in promised}
    called = {tool: tally for tool, tally in tools.items() if tally.outcomes}
    labels = "tool version"

    outcomes: _Samples = {
        (*tool, kind): tally.outcomes[kind]
        for tool, tally in called.items()
        for kind in {"success", *tallies.ERRORS, *tally.outcomes}
    }
    yield _counter("tool_calls", "Calls, by their outcome.", f"{labels} outcome", outcomes)
    for name, meaning in {
        "errors": "Calls in which the service failed.",
        "retries": "Attempts after a step's first.",
        "doubts": "Writes that returned with an unknown outcome.",
    }.items():
        yield _counter(f"tool_{name}", meaning, labels, {tool: getattr(tally, name) for tool, tally in tools.items()})

    latency = HistogramMetricFamily("planward_tool_duration_seconds", "How long calls took.", labels=labels.split())
    for tool, tally in called.items():
        buckets = zip(map(floatToGoString, tallies.BOUNDS), accumulate(tally.buckets), strict=True)
        latency.add_metric(tool, list(buckets), tally.seconds)
    yield latency

    states = slo.breakers(connection, promised).items()
    codes: _Samples = {(name,): get_args(slo.BreakerState).index(state) for name, state in states}
    yield _gauge("breaker_state", "0 closed, 1 open, 2 half open: the next call is a probe.", "tool", codes)

    slos = {
        (name_of(pin), version_of(pin), one.objective): one
        for pin, objectives in promised.items()
        for one in slo.standings(by_tool[pin], objectives, as_judged=True)
    }
    for family, name, field, meaning in (
        (_counter, "slo_calls", "calls", "Calls that were held to an objective."),
        (_counter, "slo_bad_calls", "bad", "Calls that fell short of it."),
        (_gauge, "slo_budget_ratio", "budget", "The share of calls that may fall short."),
        (_gauge, "slo_threshold_seconds", "threshold", "The longest that a good call takes."),
    ):
        yield family(name, meaning, f"{labels} objective", {slo: getattr(one, field) for slo, one in slos.items()})


def _plans(connection: Connection, counted: Counter[counters.Count]) -> Iterator[Metric]:
    def split(what: str, known: Iterable[str]) -> _Samples:
        return {(which,): counted[what, which, ""] for which in known}

    yield _counter("plans_ended", "Plans that have ended.", "status", split(tallies.ENDINGS, ENDED))
    yield _counter("escalations", "Escalations that were opened.", "reason", split(tallies.ESCALATIONS, OFFERED))
    cases, since = queues.sorted_set(connection, keys.OPEN_ESCALATIONS)
    yield _gauge("open_escalations", "Cases that wait for a person.", "", {(): cases})
    yield _gauge("oldest_escalation_age_seconds", "How long the oldest has.", "", {(): _age(connection, since)})


def _waiting(connection: Connection) -> Iterator[Metric]:
    found = list(queues.survey(connection))
    depths: _Samples = {(queue.kind, queue.name): queue.depth for queue in found}
    lags: _Samples = {(queue.kind, queue.name): queue.lag for queue in found}
    yield _gauge("queue_depth", "Messages that wait.", "kind queue", depths)
    yield _gauge("queue_lag_seconds", "How long the oldest has waited.", "kind queue", lags)

    now = millis(connection.now())
    dropped, overdue, stopped, running = connection.read(
        ("HGETALL", keys.DROPPED),
        ("ZCOUNT", keys.DUE, "-inf", now),
        ("ZCARD", keys.STOPPED),
        ("ZCOUNT", keys.LEASES, now, "+inf"),
    )
    losses: _Samples = {
        (queue.kind, queue.name): int(
            dropped.get(keys.webhook(queue.name) if queue.kind == "webhook" else queue.name, 0)
        )
        for queue in found
        if queue.kind in ("results", "escalations", "webhook")
    }
    yield _counter("dropped_messages", "Messages dropped as unread or undeliverable.", "kind queue", losses)
    late = _age(connection, queues.sorted_set(connection, keys.DUE)[1])
    yield _gauge("overdue_timers", "Timers that are due and have woken nothing yet.", "", {(): overdue})
    yield _gauge("timer_lag_seconds", "How long the first of them has been due.", "", {(): late})
    yield _gauge("stopped_steps", "Steps that wait for a stop switch to be lifted.", "", {(): stopped})
    yield _gauge("calls_in_flight", "Calls that are being made.", "", {(): running})


def _store(connection: Connection) -> Iterator[Metric]:
    memory = health.memory(connection)
    yield _gauge("workers", "Living workers.", "", {(): len(workers.living(connection))})
    yield _gauge("store_memory_bytes", "The memory that Redis uses.", "", {(): memory.used})
    yield _gauge("store_watermark_bytes", "Where new plans are refused, or 0 for nowhere.", "", {(): memory.watermark})


def _age(connection: Connection, since: float) -> float:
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
