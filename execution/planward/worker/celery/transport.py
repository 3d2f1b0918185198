"""kombu's Redis transport on the store's connection pools, with fixes for what would crash the worker."""

import json
import logging
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import kombu.transport
import redis
import tenacity
from kombu.transport import redis as kombu_redis

from planward.contracts.errors import PlanwardError
from planward.messaging.celery_protocol import read_wake_up
from planward.store.redis import keys, pools, refusals
from planward.store.redis.connection import Connection
from planward.store.redis.wake_ups import WakeUps

log = logging.getLogger(__name__)

NAME = "planward"
FETCH_TIMEOUT = 0.25  # a stopping worker waits this long for its last fetch


class Channel(kombu_redis.Channel):
    from_transport_options = (*kombu_redis.Channel.from_transport_options, "address")

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        self.keyprefix_fanout: str = self.keyprefix_fanout.format(db=self.address.db)
        on_disconnect = self._stop_polling if asynchronous else None
        return pools.pool(self.address, on_disconnect, health_check_interval=self.health_check_interval)

    def _stop_polling(self, connection: Any) -> None:
        if self._registered:
            self._on_connection_disconnect(connection)

    @cached_property
    def client(self) -> Any:
        client = self._create_client(asynchronous=True)
        client.set_response_callback("BRPOP", self._screen)
        client.ping = self._create_client().ping  # or a channel that only publishes would keep a socket for one ping
        return client

    def _screen(self, popped: tuple[bytes, bytes] | None, **options: Any) -> tuple[bytes, bytes] | None:
        """Give Celery only wake-ups. The intake makes a plan or a dead letter of anything else."""
        ours = f"{self.global_keyprefix}{keys.PLANS_QUEUE}".encode()  # kombu has yet to take the prefix off
        if not popped or not popped[0].startswith(ours) or read_wake_up(popped[1]):
            return popped
        self._divert(popped[1])
        return None

    @tenacity.retry(retry=tenacity.retry_if_exception_type(PlanwardError), wait=tenacity.wait_fixed(1))
    def _divert(self, raw: bytes) -> None:
        """It is kept until Redis takes it, since nothing would send a plan again."""
        with closing(Connection(self.address.url, timeout=0)) as connection:
            WakeUps(connection).divert(raw)

    def _restore(self, message: Any, leftmost: bool = False) -> None:
        """Put a wake-up back as it came. kombu would write its body anew, in a form that it cannot read."""
        with suppress(*self.connection_errors), self.conn_or_acquire() as client:  # or else maintenance resends it
            client.rpush(message.delivery_info["routing_key"], json.dumps(message._raw))

    def _receive_one(self, subscription: Any) -> Any:
        try:
            return super()._receive_one(subscription)
        except redis.exceptions.NoPermissionError as error:  # Celery would reconnect for ever
            log.critical("Redis at %s cannot be used. %s", self.address, refusals.explain(error))
            raise SystemExit(2) from None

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
    brpop_timeout = FETCH_TIMEOUT
    can_parse_url = True

    def as_uri(self, uri: str, *_: Any) -> str:
        """What logs and Flower call the broker. To list its settings, Celery makes a transport from the URL alone."""
        address = self.client.transport_options.get("address")
        return repr(address) if address else uri


kombu.transport.TRANSPORT_ALIASES[NAME] = f"{__name__}:Transport"
