"""Reading the results and escalation queues. A message leaves its queue only after it has been dealt with."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import TypeVar

from pydantic import BaseModel

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error, Escalation, StateChange
from planward.messaging import subscribing
from planward.store import envelopes
from planward.store.reading import Reader
from planward.store.redis import escalations, keys
from planward.store.redis.connection import Batch
from planward.store.redis.journals import Journals

Message = TypeVar("Message", bound=BaseModel)

_CURSOR_OF_A_GONE_PLAN = 3600


def open_cases(connection: Journals, follow: bool) -> Iterator[Escalation]:
    for message in _messages(connection, keys.ESCALATIONS_QUEUE, Escalation, follow):
        if escalations.is_open(connection, message.escalation_id):
            yield message


def results(connection: Journals, queue: str, consumer: str, follow: bool) -> Iterator[StateChange]:
    """Each plan's changes in order, once each. How far a consumer has got is kept in Redis under its name."""
    for message in _messages(connection, keys.Key(queue), StateChange, follow):
        cursor = (keys.cursors(message.plan_id), f"{queue} {consumer}")
        handled = int(connection.call("HGET", *cursor) or 0)
        for change in [*_missed(connection, message, handled), message]:
            if change.sequence > handled:
                yield change
                batch = Batch(urgent=True)  # reading results is what makes room
                batch.write("HSET", *cursor, change.sequence)
                if not connection.call("EXISTS", keys.journal(message.plan_id)):
                    batch.write("EXPIRE", cursor[0], _CURSOR_OF_A_GONE_PLAN)
                connection.apply(batch)


def _missed(connection: Journals, message: StateChange, handled: int) -> list[StateChange]:
    if message.sequence <= handled + 1:
        return []
    try:
        return list(Reader(connection, message.plan_id).changes())[handled : message.sequence - 1]
    except PlanwardError as error:
        if error.code != "not_found":
            raise
        return []


def _messages(connection: Journals, queue: keys.Key, model: type[Message], follow: bool) -> Iterator[Message]:
    with closing(subscribing.bodies(connection, queue, follow)) as bodies:
        for body in bodies:
            try:
                message = model.model_validate(envelopes.unmarked(json.loads(body)))
            except (ValueError, RecursionError):
                cause = Error(kind="invalid_message", message=f"It was on {queue}, and is no {model.__name__}.")
                escalations.dead_letter(connection, body, body, cause, None)
            else:
                yield message
