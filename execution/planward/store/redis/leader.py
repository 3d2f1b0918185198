"""A worker's turn at a chore that one does for all."""

import time

from planward.store.redis import workers
from planward.store.redis.connection import Connection


class Turn:
    """It passes to another worker after `lease` seconds without a call of `keep`."""

    def __init__(self, connection: Connection, chore: str, worker: str, lease: float) -> None:
        self._connection, self._chore, self._worker, self._lease = connection, chore, worker, lease
        self._is_mine, self._ask_at = False, 0.0

    def keep(self) -> bool:
        """Cheap to call often: keeping the turn is a write, so it is made only a few times in a lease."""
        if time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + self._lease / 4
            self._is_mine = workers.has_the_turn(self._connection, self._chore, self._worker, self._lease)
        return self._is_mine
