"""Reading the results and escalation queues. A message leaves its queue only after it has been dealt with."""

import json
import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel

from planward import envelopes
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error, Escalation, StateChange
from planward.messaging import broker
from planward.store.reading import Reader
from planward.store.redis import clients, escalations, outbox, workers
from planward.store.redis.connection import Connection
from planward.store.redis.journals import Journals

if TYPE_CHECKING:
    from planward.messaging.amqp import Delivery, Link

log = logging.getLogger(__name__)

Message = TypeVar("Message", bound=BaseModel)
Bodies = Generator[bytes, None, None]

_WAIT = 1
_RELAY_TIMEOUT = 5


def open_escalations(connection: Journals, follow: bool) -> Iterator[Escalation]:
    for message in _messages(connection, envelopes.ESCALATIONS_QUEUE, Escalation, follow):
        if escalations.is_open(connection, message.escalation_id):
            yield message


def results(connection: Journals, queue: str, consumer: str, follow: bool) -> Iterator[StateChange]:
    """Each plan's changes in order, once each. How far a consumer has got is kept in Redis under its name."""
    for message in _messages(connection, queue, StateChange, follow):
        handled = clients.cursor(connection, message.plan_id, queue, consumer)
        for change in [*_missed(connection, message, handled), message]:
            if change.sequence > handled:
                yield change
                clients.move_cursor(connection, message.plan_id, queue, consumer, change.sequence)


def _missed(connection: Journals, message: StateChange, handled: int) -> list[StateChange]:
    if message.sequence <= handled + 1:
        return []
    try:
        return list(Reader(connection, message.plan_id).changes())[handled : message.sequence - 1]
    except PlanwardError as error:
        if error.code != "not_found":
            raise
        return []


def _messages(connection: Journals, queue: str, model: type[Message], follow: bool) -> Iterator[Message]:
    with closing(_bodies(connection, queue, follow)) as bodies:
        for body in bodies:
            try:
                message = model.model_validate(envelopes.unmarked(json.loads(body)))
            except (ValueError, RecursionError):
                cause = Error(kind="invalid_message", message=f"It was on {queue}, and is no {model.__name__}.")
                escalations.dead_letter(connection, body, body, cause, None)
            else:
                yield message


def _bodies(connection: Connection, queue: str, follow: bool) -> Bodies:
    """From whichever broker has the queue. Each leaves it when the next is asked for."""
    if not (other := broker.configured(connection.address)):
        return _from_store(connection, queue, follow)
    if (known := _workers(connection)) and not any(worker.broker for worker in known):
        log.warning("%s is set here but for no worker, so new messages stay in Redis.", broker.VARIABLE)
    return _from_broker(connection, other, queue, follow)


def _workers(connection: Connection) -> list[workers.Member]:
    return workers.living(connection) or workers.remembered(connection)


def _from_store(connection: Connection, queue: str, follow: bool) -> Bodies:
    stored, check_at = outbox.Queue(connection, queue), 0.0
    while True:
        if time.monotonic() >= check_at:  # a consumer may start before the workers do
            _require_no_relay(connection, queue)
            check_at = time.monotonic() + _WAIT
        entries = stored.wait_for_oldest(_WAIT) if follow else stored.oldest(1)
        if not entries and not follow:
            return
        for entry in entries:
            yield body.encode() if (body := envelopes.body_of(entry)) else entry
            stored.remove([entry])


def _require_no_relay(connection: Connection, queue: str) -> None:
    for address in filter(None, (worker.broker for worker in _workers(connection))):
        message = f"The workers publish {queue} on {address}. Set {broker.VARIABLE} to it, with a user and a password."
        raise PlanwardError("invalid_config", message)


def _from_broker(connection: Connection, other: broker.Broker, queue: str, follow: bool) -> Bodies:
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


def _await(link: "Link", queue: str) -> "Delivery":
    while not (delivery := link.receive(_WAIT)):
        if link.look_at(queue) is None:  # asking stands in for heartbeats
            raise PlanwardError(broker.UNAVAILABLE, f"The queue {queue} has been deleted.")
    return delivery


def _fetch(connection: Connection, link: "Link", queue: str) -> "Delivery | None":
    """The queue does not count as empty while a worker is about to relay more."""
    give_up = time.monotonic() + _RELAY_TIMEOUT
    while True:
        is_coming = outbox.Queue(connection, queue).depth()
        if (delivery := link.get(queue)) or not is_coming:
            return delivery
        if time.monotonic() > give_up or not any(worker.broker for worker in workers.living(connection)):
            log.warning("%d messages for %s wait in Redis for a worker to relay them.", is_coming, queue)
            return None
        time.sleep(0.02)
