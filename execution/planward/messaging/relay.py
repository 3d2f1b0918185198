"""The outbox's relay to the other broker. It keeps each queue's order, and removes what the broker has confirmed."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from planward import envelopes
from planward.messaging.amqp import Link, Refused, Unfit
from planward.store.redis import outbox
from planward.store.redis.connection import Connection

log = logging.getLogger(__name__)

_TICK = 0.05
_WIDEST = 128
_AFTER_A_REFUSAL = 1.0


@dataclass
class _Flow:
    """Flow control for one queue, so that a queue that the broker refuses holds up no other."""

    window: int = 1  # messages to send before waiting for confirms: one, until the queue is seen to take them
    resumes_at: float = 0
    refusal: str | None = None


class BrokerRelay:
    def __init__(self, connection: Connection, is_leader: Callable[[], bool]) -> None:
        self._connection, self._is_leader = connection, is_leader
        self._flows: dict[str, _Flow] = defaultdict(_Flow)

    def deliver(self, link: Link) -> None:
        """A worker tries to lead only while it has a link, so one that is cut off leaves this to the others."""
        queues = outbox.broker_queues(self._connection) if self._is_leader() else []
        moved = sum(self._publish(link, queue, self._flows[queue.name]) for queue in queues)
        link.listen(0.001 if moved else _TICK)

    def _publish(self, link: Link, queue: outbox.Queue, flow: _Flow) -> int:
        if time.monotonic() < flow.resumes_at or not (entries := queue.oldest(flow.window)):
            return 0
        bodies = [body for entry in entries if (body := envelopes.body_of(entry)) is not None]
        window, flow.window = flow.window, 1
        try:
            link.publish(queue.name, bodies, self._is_leader)
        except Unfit as error:
            if len(bodies) > 1:  # sending them singly shows which
                return 0
            self._drop(queue, 1, error.message)
        except Refused as error:
            if error.message != flow.refusal:
                log.error("%s. Its messages wait in Redis.", error.message)
            flow.refusal, flow.resumes_at = error.message, time.monotonic() + _AFTER_A_REFUSAL
            return 0
        if junk := len(entries) - len(bodies):
            self._drop(queue, junk, "Something other than Planward has put them in Redis.")
        queue.remove(entries)
        flow.window, flow.refusal = min(2 * window, _WIDEST), None
        return len(entries)

    def _drop(self, queue: outbox.Queue, count: int, reason: str) -> None:
        log.error("Messages for %s that can never be relayed are dropped: %d. %s", queue.name, count, reason)
        queue.count_dropped(count)
