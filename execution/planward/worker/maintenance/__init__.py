"""The threads that every worker runs beside Celery, with no leader: timers, lost wake-ups, intake and upkeep."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from importlib.metadata import version

from planward.contracts.errors import PlanwardError
from planward.messaging.intake import Intake
from planward.observe.observer import Observer
from planward.settings import Configuration
from planward.store.reading import Reader
from planward.store.redis import health, keys, notices, outbox, retention, timers, workers
from planward.store.redis.journals import Journals
from planward.worker.maintenance import relays

log = logging.getLogger(__name__)

_TICK = 0.05
_WHILE_BUSY = 0.02


class Sweeper:
    def __init__(
        self, url: str, configuration: Configuration, watch: Callable[[], None], observer: Callable[[], Observer]
    ) -> None:
        self._connection, self._settings = Journals(url, patience=float("inf")), configuration.settings
        self._lease, self._watch, self._observer = self._settings.lease.total_seconds(), watch, observer
        self._queues, self.membership = configuration.gate.queues, _membership(configuration)
        self._intake = Intake(self._connection, configuration.gate.authorization)
        self._gauge = health.Gauge(self._connection)
        self._stopping, self._was_full = threading.Event(), False
        chores: dict[str, Callable[[], float | None]] = {
            "pulse": self._pulse,
            "timers": lambda: min(timers.wake_due(self._connection), _TICK),
            "losses": self._find_losses,
            "backlog": self._start_backlog,
            "intake": self._intake.take,
            "notices": self._pass_a_notice_on,
            "upkeep": self._keep_up,
            **relays.chores(self._connection, configuration, self.membership.name),
        }
        self._threads = [
            threading.Thread(target=self._repeat, args=(chore,), name=f"planward-{name}", daemon=True)
            for name, chore in chores.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def signal_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        self.signal_stop()
        deadline = time.monotonic() + 1  # while Redis is away a chore never returns
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.membership.leave(self._connection)

    def _repeat(self, chore: Callable[[], float | None]) -> None:
        while not self._stopping.is_set():
            try:
                rest = chore() or 0
            except Exception:
                log.exception("The sweeper met an error, and will try again.")
                rest = 1
            self._stopping.wait(rest)

    def _pulse(self) -> float:
        self._watch()
        self.membership.beat(self._connection, self._lease)
        return self._lease / 10

    def _start_backlog(self) -> float:
        self._intake.arrived.clear()
        if timers.start_backlog(self._connection, self._gauge):
            return _WHILE_BUSY
        self._intake.arrived.wait(0.25)
        return 0

    def _find_losses(self) -> float:
        if lost := sum(timers.resend_lost(self._connection, self._lease / 2, queue) for queue in self._queues):
            log.info("Lost wake-ups sent again: %d", lost)
        self._intake.recover()
        return min(self._lease / 4, 1)

    def _pass_a_notice_on(self) -> None:
        match notices.take(self._connection, patience=0.25):
            case (notices.COMMITTED, fields):
                try:
                    self._observer().committed(Reader(self._connection, fields["plan_id"]).redo(fields["position"]))
                except PlanwardError as error:
                    if error.code not in ("not_found", "newer_format"):
                        raise
            case (action, fields):
                self._observer().noticed(action, fields)

    def _keep_up(self) -> float:
        """Keep the store from growing. It goes by the settings of the worker that started last, as clients do."""
        connection, rest = self._connection, min(self._lease / 2, 2)
        if not workers.has_the_turn(connection, "upkeep", self.membership.name, self._lease):
            return rest
        storage = workers.storage(connection)
        if retention.expire(connection, storage):
            rest = _TICK
        workers.tidy(connection)
        timers.recall_abandoned(connection)
        webhooks = map(keys.webhook, workers.webhooks(connection))
        for queue in (*outbox.report_queues(connection), *webhooks, keys.NOTICES):
            if dropped := outbox.cap(connection, queue, storage.max_unread):
                log.error("%s is not being read, so its oldest %d messages are dropped (max_unread).", queue, dropped)
        if (is_full := not (memory := health.memory(connection)).takes_plans) and not self._was_full:
            log.error("Redis uses %d bytes, past its watermark of %d, so new plans are refused.", *memory[:2])
        self._was_full = is_full
        return rest


def _membership(configuration: Configuration) -> workers.Membership:
    gate, settings = configuration.gate, configuration.settings
    member = workers.Member(
        name=f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}",
        version=version("planward"),
        started_at=time.time(),
        queues=tuple(gate.queues),
        broker=relays.broker_address(),
        durability=settings.durability.model_dump(include={"fsync", "replicas"}),
    )
    webhooks = {name: list[str](webhook.topics) for name, webhook in settings.webhooks.items()}
    return workers.Membership(member, workers.Catalog(gate.listings(), webhooks), gate.authorization.signers, settings)
