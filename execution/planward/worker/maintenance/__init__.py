"""The loops that every worker runs beside Celery, each on a thread of its own.

One pass of a loop returns the seconds to rest before the next. Any number of workers may run a loop at once. A few
loops have a leader, but only to spare work.
"""

import logging
import threading
import time
from collections.abc import Callable

from planward.blobs.stores import BlobStore
from planward.messaging.intake import Intake
from planward.observe.observer import Observer
from planward.settings import Configuration
from planward.store.archive.location import Location
from planward.store.redis.journals import Journals
from planward.worker.maintenance import relays
from planward.worker.maintenance.archiver import Archiver
from planward.worker.maintenance.cleaner import Cleaner
from planward.worker.maintenance.cron import Cron
from planward.worker.maintenance.file_sweeper import FileSweeper
from planward.worker.maintenance.heartbeat import Heartbeat
from planward.worker.maintenance.scheduler import Scheduler

log = logging.getLogger(__name__)


class Maintenance:
    """`watch` is called before each heartbeat."""

    def __init__(
        self,
        url: str,
        configuration: Configuration,
        watch: Callable[[], None],
        observer: Callable[[], Observer],
        archive: Location | None = None,
        blobs: BlobStore | None = None,
    ) -> None:
        self._connection = connection = Journals(url, timeout=float("inf"))
        heartbeat = Heartbeat(connection, configuration, watch, has_archive=archive is not None)
        intake = Intake(connection, configuration.gate.authorization)
        scheduler, self.membership = Scheduler(connection, configuration, intake), heartbeat.membership
        loops: dict[str, Callable[[], float]] = {
            "heartbeat": heartbeat.beat,
            "timers": scheduler.wake_due,
            "rescue": scheduler.rescue,
            "intake": intake.take,
            "cron": Cron(connection, configuration).tick,
            "cleaner": Cleaner(connection, configuration, self.membership.name).clean,
            "files": FileSweeper(connection, configuration, self.membership.name, blobs).sweep,
            **relays.loops(connection, configuration, self.membership.name, observer),
        }
        if archive:
            lease = configuration.settings.lease.total_seconds()
            loops["archive"] = Archiver(connection, archive, self.membership.name, lease).feed
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(loop,), name=f"planward-{name}", daemon=True)
            for name, loop in loops.items()
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def signal_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        self.signal_stop()
        deadline = time.monotonic() + 1  # while Redis is away a pass never returns
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self.membership.leave(self._connection)

    def _repeat(self, loop: Callable[[], float]) -> None:
        while not self._stopping.is_set():
            try:
                rest = loop()
            except Exception:
                log.exception("Maintenance met an error, and will try again.")
                rest = 1
            self._stopping.wait(rest)
