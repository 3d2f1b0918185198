"""Reading the results and escalation queues. A message leaves its queue only after it has been dealt with."""

import json
from collections.abc import Iterator
from typing import TypeVar

from pydantic import BaseModel

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error, Escalation, StateChange
from planward.store import envelopes, escalations, keys
from planward.store.connection import Batch, Connection
from planward.store.reading import Reader

Message = TypeVar("Message", bound=BaseModel)

_WAIT = 1
_CURSOR_OF_A_GONE_PLAN = 3600


def open_cases(connection: Connection, follow: bool) -> Iterator[Escalation]:
    for message in _messages(connection, keys.ESCALATIONS_QUEUE, Escalation, follow):
        if escalations.is_open(connection, message.escalation_id):
            yield message


def results(connection: Connection, queue: str, consumer: str, follow: bool) -> Iterator[StateChange]:
    """Each plan's changes in order, once each. How far a consumer has got is kept in Redis under its name."""
    for message in _messages(connection, keys.Key(queue), StateChange, follow):
        cursor = (keys.cursors(message.plan_id), f"{queue} {consumer}")
        handled = int(connection.call("HGET", *cursor) or 0)
        for change in [*_missed(connection, message, handled), message]:
            if change.sequence > handled:
                yield change
                batch = Batch()
                batch.write("HSET", *cursor, change.sequence)
                if not connection.call("EXISTS", keys.journal(message.plan_id)):
                    batch.write("EXPIRE", cursor[0], _CURSOR_OF_A_GONE_PLAN)
                connection.commit(batch)


def _missed(connection: Connection, message: StateChange, handled: int) -> list[StateChange]:
    if message.sequence <= handled + 1:
        return []
    try:
        return list(Reader(connection, message.plan_id).changes())[handled : message.sequence - 1]
    except PlanwardError as error:
        if error.code != "not_found":
            raise
        return []


def _messages(connection: Connection, queue: keys.Key, model: type[Message], follow: bool) -> Iterator[Message]:
    while True:
        # A move from the head to the head waits for a message and leaves it where it is.
        peek = ("BLMOVE", queue, queue, "RIGHT", "RIGHT", _WAIT) if follow else ("LINDEX", queue, -1)
        raw = connection.call_raw(*peek)
        if raw is None and not follow:
            return
        if raw is not None:
            try:
                message = model.model_validate(envelopes.unmarked(json.loads(json.loads(raw)["body"])))
            except (ValueError, LookupError, TypeError, RecursionError):
                cause = Error(kind="invalid_message", message=f"It was on {queue}, and is no {model.__name__}.")
                escalations.dead_letter(connection, raw, raw, cause, None)
            else:
                yield message
            connection.call("LREM", queue, -1, raw)
