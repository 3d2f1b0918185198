"""What a task shares with the thread that makes its calls, so that it can leave that thread at a call's timeout."""

import threading
import time
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue


class Watchdog:
    """The thread arms it around each call, and the task waits on it. Deadlines are on the monotonic clock.

    If a call returns just at its deadline, the lock picks who goes on: either the thread disarms it first, or the task
    leaves first.
    """

    def __init__(self, deadline: float) -> None:
        self._deadline = self._wakes_at = deadline
        self._lock, self._nudges = threading.Lock(), SimpleQueue[None]()
        self._has_finished = self._has_left = False
        self._error: BaseException | None = None

    def arm(self, deadline: float) -> bool:
        """False if the task has left, and then the thread must do nothing more for it."""
        with self._lock:
            self._deadline = deadline
            if deadline < self._wakes_at:
                self._nudges.put(None)
            return not self._has_left

    def disarm(self) -> bool:
        return self.arm(inf)

    def finish(self, error: BaseException | None) -> None:
        self._error, self._has_finished = error, True
        self._nudges.put(None)

    def wait(self) -> None:
        """Until a deadline passes or the thread finishes. Raises the error that it has finished with."""
        try:
            while not self._has_finished and (seconds := self._seconds_left()) > 0:
                with suppress(Empty):
                    self._nudges.get(timeout=None if seconds == inf else seconds)
        finally:
            self._has_left = True  # also on Ctrl-C
        if self._error:
            raise self._error

    def _seconds_left(self) -> float:
        with self._lock:
            self._wakes_at = self._deadline
            self._has_left = (seconds := self._deadline - time.monotonic()) <= 0
        return seconds
