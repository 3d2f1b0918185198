"""Redis's side of the archive: which one the store has, what waits to reach it, and putting a plan back.

The commit of a plan that has ended adds it to UNARCHIVED, and it is taken off only once the archive has that very
journal. While the store has an archive, no plan on that list expires.
"""

import json
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter

from planward.ids import unique
from planward.machine import events as e
from planward.machine.effects import idempotency
from planward.store.archive.copies import CASE, JOURNAL, Copy, PendingErasure, copy_of
from planward.store.interface import Tombstone
from planward.store.reading import Reader
from planward.store.redis import keys, outbox
from planward.store.redis.connection import Batch, Connection, first_time, millis
from planward.store.redis.journals import Journals, read_tombstone, write_caveat

RETRY_AFTER = 60  # seconds, until a plan that could not be copied is tried again


class Link(NamedTuple):
    """The store's archive. It has no `id` until a worker has reached it."""

    id: str | None
    address: str | None


class Backlog(NamedTuple):
    plans: int
    since: float  # 0 if none waits
    erasures: int
    problem: str | None


def link(connection: Connection) -> Link | None:
    declared, *fields = connection.execute("HMGET", keys.ARCHIVE, "declared", *Link._fields)
    return Link(*fields) if declared else None


def declare(connection: Connection) -> None:
    """Record that there is an archive, whether or not it is up. Every plan that Redis has then waits for it."""
    batch = Batch(urgent=True)
    batch.expect(0, "HEXISTS", keys.ARCHIVE, "declared")
    batch.write("HSET", keys.ARCHIVE, "declared", 1)
    batch.write("ZUNIONSTORE", keys.UNARCHIVED, 1, keys.PLANS)
    connection.execute_batch(batch)


def claim(connection: Connection, archive_id: str, address: str) -> None:
    """Say which archive it is, unless another worker has."""
    batch = Batch(urgent=True)
    batch.expect(1, "HEXISTS", keys.ARCHIVE, "declared")
    batch.expect(None, "HGET", keys.ARCHIVE, "id")
    batch.write("HSET", keys.ARCHIVE, "id", archive_id, "address", address)
    connection.execute_batch(batch)


def report(connection: Connection, problem: str, lasts: float) -> None:
    """For `doctor`. A problem that goes on is reported again."""
    connection.execute_urgent(("SET", keys.ARCHIVE_PROBLEM, problem, "PX", millis(lasts)))


def detach(connection: Connection, by: str, note: str | None) -> None:
    """The erasures that wait are kept, for the day that this archive is attached again."""
    batch = Batch(urgent=True)
    batch.write("UNLINK", keys.ARCHIVE, keys.UNARCHIVED, keys.ARCHIVE_PROBLEM)
    outbox.write_notice(batch, "archive_detached", by=by, note=note)
    connection.execute_batch(batch)


def backlog(connection: Connection) -> Backlog:
    count, first, erasures, problem = connection.execute_many(
        ("ZCARD", keys.UNARCHIVED),
        ("ZRANGE", keys.UNARCHIVED, 0, 0, "WITHSCORES"),
        ("HLEN", keys.ERASURES),
        ("GET", keys.ARCHIVE_PROBLEM),
    )
    return Backlog(count, first_time(first), erasures, problem)


# Copying


def unarchived(connection: Connection, most: int) -> list[str]:
    """Those that have waited longest, but for any that was put off."""
    later, now = keys.UNARCHIVED_LATER, millis(connection.now())
    put_off = set(connection.execute("ZRANGE", later, now, "+inf", "BYSCORE"))
    waiting = connection.execute("ZRANGE", keys.UNARCHIVED, 0, most + len(put_off) - 1)
    return [plan_id for plan_id in waiting if plan_id not in put_off][:most]


def put_off(connection: Connection, plan_id: str) -> None:
    """So that a plan which cannot be copied holds up no other."""
    batch, now = Batch(urgent=True), connection.now()
    batch.write("ZREMRANGEBYSCORE", keys.UNARCHIVED_LATER, 0, millis(now))
    batch.write("ZADD", keys.UNARCHIVED_LATER, millis(now + RETRY_AFTER), plan_id)
    batch.write("EXPIRE", keys.UNARCHIVED_LATER, RETRY_AFTER)
    connection.execute_batch(batch)


def read(connection: Journals, plan_id: str) -> tuple[str | None, Copy | None]:
    """The journal's last entry, and a copy if the plan has ended."""
    reader = Reader(connection, plan_id)
    entries = reader.fetch()
    journal = [(reader.at, event) for event in reader.replay(entries)]
    if not reader.has_ended:
        return reader.last_entry, None
    copy, cursor = replace(copy_of(reader.state, journal), length=len(entries)), None
    copy.texts[JOURNAL] = "\n".join(entries)
    while cursor != 0:
        cursor, found = connection.execute("HSCAN", keys.values(plan_id), cursor or 0, "COUNT", 500)
        copy.texts.update(found)
    cases = [event.escalation_id for _, event in journal if isinstance(event, e.Escalated)]
    reads = (("HGET", keys.escalation(name), "message") for name in cases)
    last, *messages = connection.execute_many(("LINDEX", keys.journal(plan_id), -1), *reads)
    copy.texts.update({CASE + name: text for name, text in zip(cases, messages, strict=True) if text})
    # If the plan has gone meanwhile, some of its values may be missing.
    return (reader.last_entry, copy) if last == reader.last_entry else read(connection, plan_id)


def finish(connection: Connection, archive_id: str, plan_id: str, last_entry: str | None) -> None:
    """The archive has all that it needs of the plan, unless that has changed since it was read."""
    batch = Batch(urgent=True)
    batch.expect(archive_id, "HGET", keys.ARCHIVE, "id")
    batch.expect(last_entry, "LINDEX", keys.journal(plan_id), -1)
    batch.write("ZREM", keys.UNARCHIVED, plan_id)
    connection.execute_batch(batch)


def is_awaited(connection: Connection, plan_id: str) -> bool:
    """Whether the store has an archive that lacks some of the plan."""
    is_linked, since = connection.execute_many(("EXISTS", keys.ARCHIVE), ("ZSCORE", keys.UNARCHIVED, plan_id))
    return bool(is_linked) and since is not None


def require_archived(connection: Connection, batch: Batch, plan_id: str) -> bool:
    """Have a commit hold only if the archive has all of the plan, or there is none. Returns whether there is one."""
    batch.expect(is_linked := connection.execute("EXISTS", keys.ARCHIVE), "EXISTS", keys.ARCHIVE)
    if is_linked:
        batch.expect(None, "ZSCORE", keys.UNARCHIVED, plan_id)
    return bool(is_linked)


def forget_unless_linked(connection: Connection) -> None:
    """Commits do not know whether there is an archive. With none, their list is of no use."""
    if connection.execute("EXISTS", keys.UNARCHIVED):
        batch = Batch(urgent=True)
        batch.expect(0, "EXISTS", keys.ARCHIVE)
        batch.write("UNLINK", keys.UNARCHIVED)
        connection.execute_batch(batch)


# Erasing


def write_erasure(connection: Connection, batch: Batch, erasure: PendingErasure) -> bool:
    """Have a commit leave an erasure for the archive, if the store has one. Returns whether it has."""
    batch.expect(is_linked := connection.execute("EXISTS", keys.ARCHIVE), "EXISTS", keys.ARCHIVE)
    if is_linked:
        batch.write("HSET", keys.ERASURES, unique(12), _erasure().dump_json(erasure).decode())
    return bool(is_linked)


def queue_erasure(connection: Connection, erasure: PendingErasure) -> bool:
    """False if the store has no archive."""
    while write_erasure(connection, batch := Batch(urgent=True), erasure):
        if connection.execute_batch(batch):
            return True
    return False


def has_a_trace(connection: Connection, plan_id: str, submitted: int | None) -> bool:
    """Whether Redis has the plan, or its tombstone. With no time, it is any plan with that id."""
    stored, gone = connection.execute_many(("ZSCORE", keys.PLANS, plan_id), ("GET", keys.tombstone(plan_id)))
    if stored is not None:
        return submitted in (None, int(stored))
    return gone is not None and submitted in (None, json.loads(gone).get("submitted"))


def has_erasures(connection: Connection) -> bool:
    return bool(connection.execute("EXISTS", keys.ERASURES))


def erasures(connection: Connection) -> dict[str, PendingErasure]:
    return {name: _erasure().validate_json(text) for name, text in connection.execute("HGETALL", keys.ERASURES).items()}


def finish_erasures(connection: Connection, names: list[str]) -> None:
    connection.execute_urgent(*(("HDEL", keys.ERASURES, name) for name in names))


@cache
def _erasure() -> TypeAdapter[PendingErasure]:
    return TypeAdapter(PendingErasure)


# Putting back


def restore(connection: Journals, gone: Tombstone, reader: Reader, texts: dict[str, str]) -> None:
    """Take a plan's expiry back, unless its tombstone has changed. `reader` has folded the journal in `texts`."""
    state, plan_id, batch = reader.state, reader.plan_id, Batch(counts=1)
    batch.expect(text := connection.execute("GET", keys.tombstone(plan_id)), "GET", keys.tombstone(plan_id))
    if not text or read_tombstone(text) != gone:
        return
    batch.expect(0, "EXISTS", keys.journal(plan_id))
    for entry in texts[JOURNAL].split("\n"):  # first, since a full Redis judges a script by its first write
        batch.write("RPUSH", keys.journal(plan_id), entry)
    batch.write("DEL", keys.tombstone(plan_id))
    for name, value in texts.items():
        if name.startswith(CASE):
            batch.write("HSET", keys.escalation(name.removeprefix(CASE)), "message", value)
        elif name != JOURNAL:
            batch.write("HSET", keys.values(plan_id), name, value)
    for index in keys.indexes_of(state.principal, state.tenant):
        batch.write("ZADD", index, millis(state.submitted_at), plan_id)
    if state.tenant:
        batch.write("HSET", keys.TENANTS, plan_id, state.tenant)
    batch.write("HSET", keys.STATUSES, plan_id, state.status)
    write_caveat(batch, state)
    batch.write("ZADD", keys.ENDED, millis(connection.now()), plan_id)  # in case nothing more comes of it
    batch.write("PERSIST", keys.cursors(plan_id))
    # Its records must last as long as it does. Those that have become another plan's are that plan's business.
    calls = [claim.record for claim in state.call.claims] if state.call else []
    for name in (*gone.records, *calls):
        batch.expect(text := connection.execute("GET", keys.shared(name)), "GET", keys.shared(name))
        record = json.loads(text or "null")
        if record and (record["plan_id"] == plan_id if name in calls else idempotency.is_made_by(state.nonce, record)):
            batch.write("PERSIST", keys.shared(name))
    connection.execute_batch(batch)
