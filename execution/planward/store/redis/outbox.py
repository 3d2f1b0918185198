"""The outbox: what a commit has to tell the outside. It is written in that commit, so a crash loses none of it.

There is a queue for each destination, and a relay that empties it:

- The results and escalation queues hold Celery messages. A consumer reads them, or `BrokerRelay` moves them on.
- A webhook's queue holds `{"id", "topic", "data"}`, which its `WebhookRelay` posts. A retry keeps the id.
- The notices hold `[action, fields]`: what was decided outside the workers, which `NoticeRelay` gives to the observers.

Except for a notice, an entry is removed only after its delivery, so a crash may repeat it. Each queue has a cap.
"""

import json
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence

from planward import envelopes
from planward.contracts.messages import Escalation, StateChange
from planward.contracts.values import Json, encode
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection, millis

COMMITTED = "committed"  # the notice that a journal has a new entry, with `plan_id` and `position`
_PAGE, _OVERLAP = 250, 25  # entries

Rewrite = Callable[[list[bytes]], Iterable[tuple[bytes, str]]]  # gives some of the entries, each with its replacement


def write(
    batch: Batch,
    changes: Sequence[StateChange] = (),
    escalations: Sequence[Escalation] = (),
    results: Sequence[str] = (),
    webhooks: Mapping[str, Sequence[str]] | None = None,
) -> None:
    """`results` names the plan's results queues, if not the default one. `webhooks` has each webhook's topics."""
    for escalation in escalations:
        batch.write("PUSH", keys.ESCALATIONS_QUEUE, envelopes.for_consumer(escalation, keys.ESCALATIONS_QUEUE))
    if results and changes:
        batch.write("SADD", keys.RESULTS_QUEUES, *results)
    for queue in results or (keys.RESULTS_QUEUE,):
        for change in changes:
            batch.write("PUSH", keys.Key(queue), envelopes.for_consumer(change, queue))
    messages: list[StateChange | Escalation] = [*changes, *escalations]
    for name, topics in (webhooks or {}).items():
        for message in messages:
            topic = "escalations" if isinstance(message, Escalation) else "steps" if message.step_id else "plans"
            if topic in topics:
                entry = {"id": f"msg_{secrets.token_hex(12)}", "topic": topic, "data": message.model_dump(mode="json")}
                batch.write("PUSH", keys.webhook(name), encode(entry))


def write_notice(batch: Batch, action: str, **fields: Json) -> None:
    batch.write("PUSH", keys.NOTICES, encode([action, fields]))


def publish_again(connection: Connection, changes: Sequence[StateChange], queues: Sequence[str]) -> None:
    write(batch := Batch(), changes, results=queues)
    connection.execute_batch(batch)


class Queue:
    """One destination's entries."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._key = connection, keys.Key(name)
        self.name = str(name)  # as plain text, which gets no prefix

    def depth(self) -> int:
        return int(self._connection.execute("LLEN", self._key))

    def oldest(self, count: int) -> list[bytes]:
        """Oldest first. They stay on the queue."""
        return list(reversed(self._connection.execute_raw("LRANGE", self._key, -count, -1)))

    def wait_for_oldest(self, timeout: float) -> list[bytes]:
        """A move from the head to the head waits for an entry and leaves it where it is."""
        entry = self._connection.execute_raw("BLMOVE", self._key, self._key, "RIGHT", "RIGHT", timeout)
        return [] if entry is None else [entry]

    def remove(self, entries: Sequence[bytes]) -> None:
        """By value, since the cap or another reader may have taken some meanwhile. No two entries are equal."""
        self._connection.execute_many(*(("LREM", self._key, -1, entry) for entry in entries))

    def rewrite(self, change: Rewrite) -> None:
        """Replace entries where they stand. A reader that has one in hand cannot remove it, and gets the replacement.

        It goes from the newest to the oldest, so a new entry only makes it read one twice. Pages overlap, in case some
        that it has passed are removed.
        """
        start = 0
        while entries := self._connection.execute_raw("LRANGE", self._key, start, start + _PAGE + _OVERLAP - 1):
            for old, new in change(entries):
                self._connection.execute_urgent(("LINSERT", self._key, "BEFORE", old, new), ("LREM", self._key, 1, old))
            start += _PAGE

    def cap(self, longest: int) -> int:
        """Drop the oldest entries past the cap, and return how many. Their journals still have them."""
        if self.depth() <= longest:
            return 0
        length, _ = self._connection.execute_many(("LLEN", self._key), ("LTRIM", self._key, 0, longest - 1))
        return self.count_dropped(max(0, length - longest))

    def count_dropped(self, count: int) -> int:
        if count:
            self._connection.execute_urgent(("HINCRBY", keys.DROPPED, self.name, count))
        return count


class WebhookQueue(Queue):
    """An entry that has failed waits in a second place, so that it holds up no new one."""

    def __init__(self, connection: Connection, webhook: str) -> None:
        super().__init__(connection, keys.webhook(webhook))
        self._webhook, self._failed = webhook, keys.webhook_retries(webhook)

    def stop(self, fingerprint: str) -> None:
        self._connection.execute_urgent(("HSET", keys.GONE, self._webhook, fingerprint))

    def stopped_for(self) -> str | None:
        """The fingerprint of the URL that is gone, if one is."""
        return self._connection.execute_text("HGET", keys.GONE, self._webhook)

    def start(self) -> None:
        self._connection.execute_urgent(("HDEL", keys.GONE, self._webhook))

    def newest(self) -> list[bytes]:
        return list(self._connection.execute_raw("LRANGE", self._key, 0, 0))

    def due_for_retry(self, count: int) -> list[bytes]:
        now = millis(self._connection.now())
        return list(self._connection.execute_raw("ZRANGE", self._failed, 0, now, "BYSCORE", "LIMIT", 0, count))

    def finish_try(self, entry: bytes, *, retry_in: float | None = None) -> None:
        """Remove an entry. With `retry_in` it comes back, with one more in its `failures`."""
        fields, batch = json.loads(entry), Batch()
        # The removal is the guard, so that an entry that was erased meanwhile does not come back.
        if failures := fields.get("failures", 0):
            batch.expect(1, "ZREM", self._failed, entry)
        else:
            batch.expect(1, "LREM", self._key, -1, entry)
        if retry_in is not None:
            again = encode(fields | {"failures": failures + 1})
            batch.write("ZADD", self._failed, millis(self._connection.now() + retry_in), again)
        self._connection.execute_batch(batch)

    def rewrite(self, change: Rewrite) -> None:
        """Those that wait for a retry too. Each try changes one, so it looks again until none is left."""
        super().rewrite(change)
        cursor, has_found = 0, False
        while True:
            cursor, page = self._connection.execute_raw("ZSCAN", self._failed, cursor, "COUNT", _PAGE)
            due = dict(page)
            for old, new in change(list(due)):
                batch, has_found = Batch(writes=[("ZADD", self._failed, due[old], new)], urgent=True), True
                batch.expect(1, "ZREM", self._failed, old)
                self._connection.execute_batch(batch)
            if not cursor:
                if not has_found:
                    return
                has_found = False

    def failed(self) -> tuple[int, list[str]]:
        """How many wait for a retry, and the one that is due last, if any."""
        count, last = self._connection.execute_many(("ZCARD", self._failed), ("ZRANGE", self._failed, -1, -1))
        return count, last

    def cap_failed(self, most: int) -> int:
        """Past the cap, drop those with the longest wait, which have failed most often. Returns how many."""
        return self.count_dropped(self._connection.execute("ZREMRANGEBYRANK", self._failed, most, -1))

    def write_deletion(self, batch: Batch) -> None:
        """For a webhook that no worker has any more."""
        if unsent := self.depth() + self.failed()[0]:
            batch.write("HINCRBY", keys.DROPPED, self.name, unsent)
        batch.write("DEL", self._key, self._failed)
        batch.write("HDEL", keys.GONE, self._webhook)


class Notices(Queue):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection, keys.NOTICES)

    def take(self, timeout: float) -> tuple[str, dict[str, Json]] | None:
        """A worker that dies with one in hand loses a log line, as it would for a commit of its own."""
        popped = self._connection.execute("BRPOP", self._key, timeout)
        return tuple(json.loads(popped[1])) if popped else None


def broker_queues(connection: Connection) -> list[Queue]:
    """The escalation queue and every results queue."""
    names = [keys.RESULTS_QUEUE, keys.ESCALATIONS_QUEUE, *sorted(connection.execute("SMEMBERS", keys.RESULTS_QUEUES))]
    return [Queue(connection, name) for name in dict.fromkeys(names)]


def stopped_webhooks(connection: Connection) -> list[str]:
    return sorted(connection.execute("HKEYS", keys.GONE))


def dropped(connection: Connection) -> dict[str, int]:
    """How many entries each queue has lost, by its name."""
    return {name: int(count) for name, count in connection.execute("HGETALL", keys.DROPPED).items()}
