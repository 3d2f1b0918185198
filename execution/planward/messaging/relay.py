"""Passing the outbox on to the other broker, in order. A message leaves Redis only once the broker has confirmed it."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass

from planward.messaging.amqp import Link, Refused, Unfit
from planward.store.redis import outbox
from planward.store.redis.connection import Connection
from planward.store.redis.keys import Key
from planward.store.redis.leader import Turn

log = logging.getLogger(__name__)

_TICK = 0.05
_WIDEST = 128
_AFTER_A_REFUSAL = 1.0


@dataclass
class _Flow:
    """How one queue is getting on. One that the broker refuses holds up no other."""

    window: int = 1  # messages to send before waiting for confirms: one, until the queue is seen to take them
    resumes_at: float = 0
    refusal: str | None = None


class Relay:
    def __init__(self, connection: Connection, turn: Turn) -> None:
        self._connection, self._turn = connection, turn
        self._flows: dict[Key, _Flow] = defaultdict(_Flow)

    def carry(self, link: Link) -> None:
        """A worker asks for the turn only while it has a link, so one that is cut off leaves it to the others."""
        queues = outbox.report_queues(self._connection) if self._turn.keep() else []
        moved = sum(self._pass_on(link, queue, self._flows[queue]) for queue in queues)
        link.listen(0.001 if moved else _TICK)

    def _pass_on(self, link: Link, queue: Key, flow: _Flow) -> int:
        if time.monotonic() < flow.resumes_at or not (entries := outbox.oldest(self._connection, queue, flow.window)):
            return 0
        bodies = [body for entry in entries if (body := outbox.body_of(entry)) is not None]
        window, flow.window = flow.window, 1
        try:
            link.publish(queue, bodies, self._turn.keep)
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
        outbox.remove(self._connection, queue, entries)
        flow.window, flow.refusal = min(2 * window, _WIDEST), None
        return len(entries)

    def _drop(self, queue: Key, count: int, reason: str) -> None:
        log.error("Messages for %s that can never be relayed are dropped: %d. %s", queue, count, reason)
        outbox.count_dropped(self._connection, queue, count)
