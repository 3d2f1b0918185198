"""Where a commit puts its StateChanges and Escalations, and the cap on those that nobody reads."""

import json
import secrets
from collections.abc import Mapping, Sequence

from planward.contracts.messages import Escalation, StateChange
from planward.contracts.values import encode
from planward.store import envelopes
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection
from planward.store.redis.keys import Key


def write_changes(batch: Batch, changes: Sequence[StateChange], queues: Sequence[str]) -> None:
    if queues and changes:
        batch.write("SADD", keys.RESULTS_QUEUES, *queues)
    for queue in queues or (keys.RESULTS_QUEUE,):
        for change in changes:
            batch.write("LPUSH", Key(queue), envelopes.report(change, queue))


def write_for_webhooks(
    batch: Batch, messages: Sequence[StateChange | Escalation], webhooks: Mapping[str, Sequence[str]]
) -> None:
    """Each is `{"id", "topic", "data"}`. Its id stays the same however often it is sent."""
    for name, topics in webhooks.items():
        for message in messages:
            topic = "escalations" if isinstance(message, Escalation) else "steps" if message.step_id else "plans"
            if topic in topics:
                entry = {"id": f"msg_{secrets.token_hex(12)}", "topic": topic, "data": message.model_dump(mode="json")}
                batch.write("LPUSH", keys.webhook(name), encode(entry))


def report_queues(connection: Connection) -> list[Key]:
    others = map(Key, sorted(connection.call("SMEMBERS", keys.RESULTS_QUEUES)))
    return list(dict.fromkeys([keys.RESULTS_QUEUE, keys.ESCALATIONS_QUEUE, *others]))


def cap(connection: Connection, queue: Key, longest: int) -> int:
    """Drop a queue's oldest messages past the cap, and return how many. Their journals still have them."""
    if connection.call("LLEN", queue) <= longest:
        return 0
    length, _ = connection.read(("LLEN", queue), ("LTRIM", queue, 0, longest - 1))
    count_dropped(connection, queue, dropped := max(0, int(length) - longest))
    return dropped


def count_dropped(connection: Connection, queue: Key, count: int) -> None:
    if count:
        connection.apply(Batch(writes=[("HINCRBY", keys.DROPPED, f"{queue}", count)], urgent=True))


def oldest(connection: Connection, queue: Key, count: int) -> list[bytes]:
    """Oldest first. They stay on the queue."""
    return list(reversed(connection.call_raw("LRANGE", queue, -count, -1)))


def remove(connection: Connection, queue: Key, entries: Sequence[bytes]) -> None:
    """By value, since the cap or another reader may have taken some meanwhile. No two entries are equal."""
    connection.read(*(("LREM", queue, -1, entry) for entry in entries))


def body_of(entry: bytes) -> str | None:
    """A report's JSON, or None if something else has been put on its queue."""
    try:
        body = json.loads(entry)["body"]
        return body.encode().decode() if isinstance(body, str) else None  # a lone surrogate could not be sent
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
