"""Writing the log on a thread of its own, so that a full pipe or a slow disk holds up no call and no commit."""

import multiprocessing.util
import os
import select
import threading
import time
from collections.abc import Callable
from logging.handlers import QueueListener
from queue import SimpleQueue
from typing import Any

MOST_WAITING = 4_000_000  # bytes
FLUSH_TIMEOUT = 2.0


class LogWriter(QueueListener):
    """Its queue has bytes, since lines are made where their context is. `notice` gives the line that admits to a loss.

    Callers of `put` take turns. Each counter is raised by only one side, so the thread needs no lock.
    """

    def __init__(self, descriptor: int, notice: Callable[[int], bytes]) -> None:
        self._waiting = SimpleQueue[Any]()  # unlike a Queue, it may be used in a signal handler
        super().__init__(self._waiting)
        self._descriptor, self._notice = descriptor, notice
        self._bytes_in = self._bytes_out = 0
        self._lines_refused = self._lines_failed = self._lines_admitted = 0
        self._writing_since: float | None = None
        self.start()
        # A tool's child process from `multiprocessing` leaves without the usual exit handlers, but runs this.
        multiprocessing.util.Finalize(None, self.flush, exitpriority=-100)

    def put(self, data: bytes) -> None:
        if self._bytes_in - self._bytes_out < MOST_WAITING:
            self._bytes_in += len(data)
            self._waiting.put(data)
        else:
            self._lines_refused += data.count(b"\n")

    def flush(self) -> None:
        """Wait for what is queued, but not for a reader that has stopped."""
        self._waiting.put(reached := threading.Event())
        now = time.monotonic()
        reached.wait((self._writing_since or now) + FLUSH_TIMEOUT - now)

    def handle(self, record: Any) -> None:
        if isinstance(record, threading.Event):
            record.set()
            return
        if not self._write(record):
            self._lines_failed += record.count(b"\n")
        self._bytes_out += len(record)
        dropped = self._lines_refused + self._lines_failed - self._lines_admitted
        if dropped and self._bytes_in - self._bytes_out < MOST_WAITING / 2 and self._write(self._notice(dropped)):
            self._lines_admitted += dropped

    def _write(self, data: bytes) -> bool:
        self._writing_since = time.monotonic()
        try:
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # a process that shares the pipe has made it non-blocking
                    select.select([], [self._descriptor], [])
        except OSError:  # a full disk or a closed pipe
            return False
        finally:
            self._writing_since = None
        return True
