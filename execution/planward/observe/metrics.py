"""Metrics for Prometheus. Each process counts in memory and adds that to the store, and a scrape reads the store."""

import os
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.values import Json
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.transaction import Transaction
from planward.observe import counts
from planward.observe.observer import CLOSE_TIMEOUT, Observer
from planward.settings import Configuration
from planward.store.redis.connection import Connection
from planward.store.redis.counters import Count, Latest, Writer
from planward.store.redis.journals import Journals

_ADD_EVERY = 1.0


class Counting(Observer):
    def __init__(self, configuration: Configuration, url: str) -> None:
        self._thresholds = {
            entry.pin: slo.latency.total_seconds()
            for entry in configuration.gate.registry
            if (slo := entry.policy.slo) and slo.latency
        }
        self._connection = Connection(url, timeout=_ADD_EVERY)
        self._counts: Counter[Count] = Counter()
        self._latest = Latest()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_adding, name="planward-counts", daemon=True)
        self._thread.start()

    def committed(self, tx: Transaction) -> None:
        with self._lock:  # before its count, which is what makes the writer send a batch
            counts.note_latest(tx, self._latest)
        self._count(counts.counts_of(tx, self._thresholds))

    def noticed(self, action: str, fields: dict[str, Json]) -> None:
        if action in OUTSIDE_PLANS:
            self._count([((counts.ESCALATIONS, action, ""), 1)])

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_TIMEOUT)  # Redis may be away

    def _count(self, added: Iterable[tuple[Count, int]]) -> None:
        with self._lock:
            for count, amount in added:
                self._counts[count] += amount

    def _keep_adding(self) -> None:
        writer, is_last = Writer(self._connection), False
        while not is_last:
            is_last = self._closing.wait(_ADD_EVERY)
            with self._lock:
                added, latest = self._counts, self._latest
                self._counts, self._latest = Counter(), Latest()
            with suppress(PlanwardError):  # the writer keeps them until Redis is back
                writer.add(added, latest)
        self._connection.close()


def serve(url: str, address: str, port: int) -> None:
    """Answer scrapes from a thread, for as long as the process lives."""
    from prometheus_client import CollectorRegistry, start_http_server

    from planward.observe.prometheus import Collector

    registry = CollectorRegistry(support_collectors_without_names=True)
    registry.register(Collector(Journals(url, timeout=0)))
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, UnicodeError) as error:
        raise PlanwardError(
            "cannot_start",
            f"Metrics cannot be served on port {port} of {quoted(address)}: {getattr(error, 'strerror', error)}. "
            "Give another --metrics-port or --metrics-address.",
        ) from None
    os.register_at_fork(after_in_child=server.socket.close)  # a child that outlived its worker would keep the port
