"""The bodies on a queue of reports, on whichever broker has it. Each leaves the queue when the next is asked for."""

import logging
import time
from collections.abc import Generator
from contextlib import closing
from typing import TYPE_CHECKING

from planward.contracts.errors import PlanwardError
from planward.messaging import broker
from planward.store.redis import outbox, workers
from planward.store.redis.connection import Connection
from planward.store.redis.keys import Key

if TYPE_CHECKING:
    from planward.messaging.amqp import Delivery, Link

log = logging.getLogger(__name__)

Bodies = Generator[bytes, None, None]

_WAIT = 1
_RELAY_PATIENCE = 5


def bodies(connection: Connection, queue: Key, follow: bool) -> Bodies:
    if not (other := broker.configured(connection.address)):
        return _from_store(connection, queue, follow)
    if (known := _workers(connection)) and not any(worker.broker for worker in known):
        log.warning("%s is set here but for no worker, so new messages stay in Redis.", broker.VARIABLE)
    return _from_broker(connection, other, queue, follow)


def _workers(connection: Connection) -> list[workers.Member]:
    return workers.living(connection) or workers.remembered(connection)


def _from_store(connection: Connection, queue: Key, follow: bool) -> Bodies:
    check_at = 0.0
    while True:
        if time.monotonic() >= check_at:  # a consumer may start before the workers do
            _require_no_relay(connection, queue)
            check_at = time.monotonic() + _WAIT
        # A move from the head to the head waits for a message and leaves it where it is.
        peek = ("BLMOVE", queue, queue, "RIGHT", "RIGHT", _WAIT) if follow else ("LINDEX", queue, -1)
        entry = connection.call_raw(*peek)
        if entry is None and not follow:
            return
        if entry is not None:
            yield body.encode() if (body := outbox.body_of(entry)) else entry
            outbox.remove(connection, queue, [entry])


def _require_no_relay(connection: Connection, queue: Key) -> None:
    for address in filter(None, (worker.broker for worker in _workers(connection))):
        message = f"The workers publish {queue} on {address}. Set {broker.VARIABLE} to it, with a user and a password."
        raise PlanwardError("invalid_config", message)


def _from_broker(connection: Connection, other: broker.Broker, queue: Key, follow: bool) -> Bodies:
    """A follower that has reached the broker once waits out its outages."""
    handled, has_worked, is_away = None, False, False
    while True:
        try:
            # Nothing would send heartbeats while the caller deals with a message.
            with closing(other.connect(heartbeats=False)) as link:
                if follow:
                    link.subscribe(queue, prefetch=1)
                else:
                    link.declare(queue)
                has_worked, is_away = True, False
                while delivery := _await(link, queue) if follow else _fetch(connection, link, queue):
                    if not (delivery.redelivered and delivery.body == handled):  # or only its acknowledgement was lost
                        yield delivery.body
                    handled = delivery.body
                    link.acknowledge(delivery)
                return
        except PlanwardError as error:
            if not (error.code == broker.UNAVAILABLE and follow and has_worked):
                raise
            if not is_away:
                log.warning("%s. Waiting for it.", error.message.rstrip("."))
            is_away = True
            time.sleep(_WAIT)


def _await(link: "Link", queue: Key) -> "Delivery":
    while not (delivery := link.receive(_WAIT)):
        if link.look_at(queue) is None:  # asking stands in for heartbeats
            raise PlanwardError(broker.UNAVAILABLE, f"The queue {queue} has been deleted.")
    return delivery


def _fetch(connection: Connection, link: "Link", queue: Key) -> "Delivery | None":
    """The queue does not count as empty while a worker is about to relay more."""
    give_up = time.monotonic() + _RELAY_PATIENCE
    while True:
        is_coming = connection.call("LLEN", queue)
        if (delivery := link.get(queue)) or not is_coming:
            return delivery
        if time.monotonic() > give_up or not any(worker.broker for worker in workers.living(connection)):
            log.warning("%d messages for %s wait in Redis for a worker to relay them.", is_coming, queue)
            return None
        time.sleep(0.02)
