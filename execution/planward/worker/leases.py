"""Keeping the leases of this process's calls alive."""

import logging
import threading

from planward.contracts.errors import PlanwardError
from planward.store.redis import timers
from planward.store.redis.connection import Connection
from planward.store.redis.sockets import use_reserved_socket

log = logging.getLogger(__name__)


class Leases:
    def __init__(self, connection: Connection, length: float) -> None:
        self._connection, self.length = connection, length
        self._tokens: set[str] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._renew_forever, name="planward-leases", daemon=True).start()

    def hold(self, token: str) -> None:
        self._tokens.add(token)

    def release(self, token: str) -> None:
        self._tokens.discard(token)

    def close(self) -> None:
        self._closed.set()

    def __len__(self) -> int:
        return len(self._tokens)

    def _renew_forever(self) -> None:
        use_reserved_socket()
        while not self._closed.wait(self.length / 5):
            try:
                if self._tokens:
                    timers.renew_leases(self._connection, self._tokens.copy(), self.length)
            except PlanwardError as error:
                log.warning("Leases were not renewed: %s", error)
