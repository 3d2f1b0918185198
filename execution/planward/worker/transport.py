"""kombu's Redis transport, mended in the two places where it would take the worker down."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import kombu.transport
from kombu.transport import redis as kombu_redis

from planward.store import keys
from planward.worker.messages import is_wake_up

NAME = "planward"


class Channel(kombu_redis.Channel):
    @cached_property
    def client(self) -> Any:
        client = self._create_client(asynchronous=True)
        client.set_response_callback("BRPOP", self._screen)
        return client

    def _screen(self, popped: tuple[bytes, bytes] | None, **options: Any) -> tuple[bytes, bytes] | None:
        """Give Celery only wake-ups. The intake makes a plan or a dead letter of anything else."""
        if not popped or not popped[0].startswith(keys.PLANS_QUEUE.encode()) or is_wake_up(popped[1]):
            return popped
        with self.conn_or_acquire() as client:
            client.lpush(keys.INTAKE, popped[1])
        return None

    def close(self) -> None:
        # With Redis gone, reading the pending BRPOP raises halfway through, and the next close then crashes.
        try:
            super().close()
        except self.connection_errors:
            self._in_poll = None
            with suppress(*self.connection_errors):
                super().close()


class Transport(kombu_redis.Transport):
    Channel = Channel
    brpop_timeout = 0.25  # a stopping worker waits this long for its last BRPOP


# Celery ignores `broker_transport` for a Unix socket's URL, but takes an alias as the URL's scheme.
kombu.transport.TRANSPORT_ALIASES[NAME] = f"{__name__}:Transport"
