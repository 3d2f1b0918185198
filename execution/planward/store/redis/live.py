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
    channel = connection.channel(keys.live, event.plan_id)
    sending = [("PUBLISH", channel, event.model_dump_json())] if event.text else []
    replies = connection.execute_unless_away(*sending, ("HGET", keys.STATUSES, event.plan_id))
    return str(replies[-1]) if replies else None


class Listener:
    """Subscribed from the moment that it is made."""

    def __init__(self, connection: Connection, plan_id: str) -> None:
        self._subscription = connection.redis.pubsub()
        self._live, self._changed = (connection.channel(family, plan_id) for family in (keys.live, keys.changed))
        connection.with_retry(self._subscribe)

    def _subscribe(self) -> None:
        self._subscription.subscribe(self._live)
        self._subscription.get_message(timeout=5)
        self._subscription.subscribe(self._changed)  # its reply ends the first wait, so no change is missed

    def heard(self, wait: float) -> Iterator[LiveEvent]:
        """What has come since the last look, or else within `wait` seconds. A change of the plan ends the wait."""
        with suppress(redis.RedisError):
            while message := self._subscription.get_message(timeout=wait):
                wait = 0
                if message["type"] == "message" and message["channel"] == self._live:
                    yield LiveEvent.model_validate(json.loads(message["data"]))

    def close(self) -> None:
        self._subscription.close()
