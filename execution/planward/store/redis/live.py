"""Token deltas and progress notes. They go to whoever listens at that moment, and never into the journal."""

import json
from collections.abc import Iterator
from contextlib import suppress

import redis

from planward.contracts.messages import LiveEvent
from planward.store.redis import keys
from planward.store.redis.connection import Connection


def publish(connection: Connection, event: LiveEvent) -> str | None:
    """Returns the plan's status, or None while Redis is away, which must not hold a call up."""
    sending = [("PUBLISH", _channel(connection, event.plan_id), event.model_dump_json())] if event.text else []
    replies = connection.execute_unless_away(*sending, ("HGET", keys.STATUSES, event.plan_id))
    return str(replies[-1]) if replies else None


class Listener:
    """Subscribed from the moment that it is made."""

    def __init__(self, connection: Connection, plan_id: str) -> None:
        self._subscription = connection.redis.pubsub()
        connection.with_retry(lambda: self._subscribe(_channel(connection, plan_id)))

    def _subscribe(self, channel: str) -> None:
        self._subscription.subscribe(channel)
        self._subscription.get_message(timeout=5)

    def heard(self, wait: float) -> Iterator[LiveEvent]:
        """What has come since the last look, or else within `wait` seconds."""
        with suppress(redis.RedisError):
            while message := self._subscription.get_message(timeout=wait):
                wait = 0
                if message["type"] == "message":
                    yield LiveEvent.model_validate(json.loads(message["data"]))

    def close(self) -> None:
        self._subscription.close()


def _channel(connection: Connection, plan_id: str) -> str:
    """A server's databases share their channels, so the name says which is meant."""
    return connection.prefixed(keys.live(f"{connection.address.db}:{plan_id}"))
