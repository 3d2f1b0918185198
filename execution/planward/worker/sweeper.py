"""The threads that every worker runs beside Celery, with no leader: timers, lost wake-ups and the intake of plans."""

import logging
import secrets
import threading
import time
from collections.abc import Callable

from planward.settings import Configuration
from planward.store import fleet, timers
from planward.store.connection import Connection
from planward.worker.intake import Intake

log = logging.getLogger(__name__)

_TICK = 0.05


class Sweeper:
    def __init__(self, url: str, configuration: Configuration, watch: Callable[[], None]) -> None:
        self._connection = Connection(url, patience=float("inf"))
        self._lease, self._watch, self._name = configuration.settings.lease.total_seconds(), watch, secrets.token_hex(8)
        self._intake = Intake(self._connection, configuration.gate.authority)
        self._stopping = threading.Event()
        chores: dict[str, Callable[[], float | None]] = {
            "pulse": self._pulse,
            "timers": lambda: min(timers.wake_due(self._connection), _TICK),
            "losses": self._find_losses,
            "intake": self._intake.take,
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
        fleet.leave(self._connection, self._name)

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
        fleet.beat(self._connection, self._name, self._lease)
        return self._lease / 10

    def _find_losses(self) -> float:
        if lost := timers.resend_lost(self._connection, patience=self._lease / 2):
            log.info("Lost wake-ups sent again: %d", lost)
        self._intake.recover()
        return min(self._lease / 4, 1)
