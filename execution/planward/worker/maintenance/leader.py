"""Choosing one worker for a duty that it does for all."""

import time

from planward.store.redis import workers
from planward.store.redis.connection import Connection


class Election:
    """Another worker takes the lead after `lease` seconds in which the leader has not called `is_leader`."""

    def __init__(self, connection: Connection, duty: str, worker: str, lease: float) -> None:
        self._connection, self._duty, self._worker, self._lease = connection, duty, worker, lease
        self._leads, self._ask_at = False, 0.0

    def is_leader(self) -> bool:
        """Cheap to call often: keeping the lead is a write, so it is made only a few times in a lease."""
        if time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + self._lease / 4
            self._leads = workers.lead(self._connection, self._duty, self._worker, self._lease)
        return self._leads
