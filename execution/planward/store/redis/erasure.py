"""Erasing what lies outside a plan's own keys: messages that nobody has read yet, and dead letters.

A message is emptied where it stands and not removed, so its consumer still learns how the plan ended, and sees no gap
in `sequence`. Tombstones say whose messages to empty, so an erasure finishes one that was cut short.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from math import inf

from planward import envelopes
from planward.contracts.messages import Escalation, StateChange
from planward.contracts.record import PlanFilter, caseless
from planward.contracts.values import Json, encode
from planward.store.redis import keys, outbox, workers
from planward.store.redis.connection import Batch, Connection

Message = dict[str, Json]  # a StateChange or an Escalation
Life = tuple[str, float, float]  # a plan's id, and from when to when that meant this plan

_CLOCKS_DIFFER = 60  # seconds at most, after a failover
_ERASED = "The data was erased."
# A field that is not named here is emptied, so that a new one is too.
_KEPT = {
    *("schema_version", "timestamp", "plan_id", "step_id", "escalation_id", "tenant", "principal", "attempts"),
    *("sequence", "status", "deduplicated", "receipt", "usage"),
    *("reason", "tool", "version", "undo", "expires_at", "actions"),
}


def dead_letters(connection: Connection, wanted: PlanFilter) -> Iterator[tuple[str, Message]]:
    """Those that match, open or dismissed, each with its stored text. Release 1 left no index of the dismissed."""
    cursor, pattern = None, keys.escalation("*")
    while cursor != 0 and _sought(wanted):
        cursor, found = connection.execute("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 1000)
        ids = [key.removeprefix(connection.prefixed(keys.escalation(""))) for key in found]
        for name in ids:  # singly, since a letter may be large
            text = connection.execute_text("HGET", keys.escalation(name), "message")
            if text and _is_matching_letter(letter := json.loads(text), wanted):
                yield text, letter


def empty_dead_letters(connection: Connection, wanted: PlanFilter) -> list[str]:
    """Returns their ids. An open one stays open, so that somebody still hears that a plan has not run."""
    emptied = []
    for text, letter in dead_letters(connection, wanted):
        key, batch = keys.escalation(letter["escalation_id"]), Batch(urgent=True)
        batch.expect(text, "HGET", key, "message")  # or it has expired, and must not be made anew
        batch.write("HSET", key, "message", encode(_without_data(letter)))
        if resolution := connection.execute("HGET", key, "resolution"):
            batch.write("HSET", key, "resolution", encode(json.loads(resolution) | {"note": None}))
        connection.execute_batch(batch)
        emptied.append(letter["escalation_id"])
    if emptied:
        outbox.Notices(connection).rewrite(partial(_without_notes, set(emptied)))
    return emptied


def empty_messages(connection: Connection, erased: Collection[Life], wanted: PlanFilter) -> None:
    """Those of the `erased` plans and of any that was erased before, and the dead letters that match."""
    slack = min(_CLOCKS_DIFFER, workers.storage(connection).key_retention.total_seconds() / 2)  # no id is free sooner

    def emptied(entries: list[bytes], opened: Callable[[bytes], "_Opened"]) -> Iterator[tuple[bytes, str]]:
        found = {}
        for entry in entries:
            with suppress(ValueError, LookupError, TypeError, RecursionError):  # any program can write to a queue
                message, _ = read = opened(entry)
                if isinstance(message["plan_id"], str | None):
                    found[entry] = read
        gone, named = defaultdict(list), {message["plan_id"] for message, _ in found.values()} - {None}
        for plan_id, first, last in (*erased, *_erased_among(connection, named)):
            gone[plan_id].append((first - slack, last + slack))
        for entry, (message, wrap) in found.items():
            with suppress(ValueError, LookupError, TypeError):
                is_letter = message.get("reason") == "dead_letter"  # its plan_id may be another plan's
                is_wanted = _is_matching_letter(message, wanted) if is_letter else _is_of(message, gone)
                if is_wanted and (empty := _without_data(message)) != message:
                    yield entry, wrap(empty)

    for queue in outbox.broker_queues(connection):
        queue.rewrite(partial(emptied, opened=_from_an_envelope))
    for webhook in workers.webhooks(connection):
        outbox.WebhookQueue(connection, webhook).rewrite(partial(emptied, opened=_from_a_post))


_Opened = tuple[Message, Callable[[Message], str]]  # and how to put another in its place


def _from_an_envelope(entry: bytes) -> _Opened:
    message = json.loads(envelopes.body_of(entry) or "")
    return message, lambda other: encode(json.loads(entry) | {"body": encode(other)})


def _from_a_post(entry: bytes) -> _Opened:
    post = json.loads(entry)
    return post["data"], lambda other: encode(post | {"data": other})


def _is_of(message: Message, lives: dict[str, list[tuple[float, float]]]) -> bool:
    at = datetime.fromisoformat(message["timestamp"]).timestamp()
    return any(first <= at <= last for first, last in lives.get(message["plan_id"], ()))


def _erased_among(connection: Connection, plan_ids: set[str]) -> list[Life]:
    texts = connection.execute("MGET", *map(keys.tombstone, plan_ids)) if plan_ids else []
    found = ((name, json.loads(text)) for name, text in zip(plan_ids, texts, strict=True) if text)
    return [(name, (gone.get("submitted") or 0) / 1000, inf) for name, gone in found if gone["erased_by"]]


def _without_data(message: Message) -> Message:
    kept = {name: value for name, value in message.items() if name in _KEPT}
    if error := message.get("error"):
        kept["error"] = {"kind": error["kind"], "message": _ERASED}
    empty = Escalation(**kept) if "reason" in message else StateChange(**kept, warnings=[_ERASED])
    return empty.model_dump(mode="json")


def _without_notes(letters: set[str], notices: list[bytes]) -> Iterator[tuple[bytes, str]]:
    for notice in notices:
        action, fields = json.loads(notice)
        if fields.get("escalation_id") in letters and fields.get("note"):
            yield notice, encode([action, fields | {"note": None}])


def _sought(wanted: PlanFilter) -> list[str]:
    """What a dead letter must hold. It is no plan, so an exact value is looked for as JSON would have it."""
    exact = [("correlation_id", wanted.correlation_id)] if wanted.correlation_id else []
    pairs = [f"{encode(key)}:{encode(value)}" for key, value in (*exact, *wanted.metadata.items())]
    return [] if wanted.status else [caseless(text) for text in filter(None, (wanted.text, *pairs))]


def _is_matching_letter(message: Message, wanted: PlanFilter) -> bool:
    if not (message.get("reason") == "dead_letter" and message["body"] and (sought := _sought(wanted))):
        return False
    if wanted.tenant not in (None, message.get("tenant")) or not wanted.spans(
        datetime.fromisoformat(message["timestamp"])
    ):
        return False
    whole = caseless("\n".join(_spellings(message["body"])))
    return all(text in whole for text in sought)


def _spellings(data: Json) -> Iterator[str]:
    """A text, and what it spells as JSON: without escapes, and with numbers as text. A plan may be JSON inside JSON."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _spellings(item)
    elif isinstance(data, str):
        yield data
        with suppress(ValueError, RecursionError):
            if isinstance(inside := json.loads(data, parse_int=str, parse_float=str), dict | list):
                yield encode(inside)
                yield from _spellings(inside)
