"""The index of closed escalations. It has the open ones' groups, so a page costs the same however many there are."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from planward.contracts.messages import Escalation
from planward.contracts.values import encode
from planward.store.redis import keys, queries
from planward.store.redis.connection import Batch, Connection, millis
from planward.store.redis.queries import Group, Page

_BATCH = 500


class Closing(NamedTuple):
    """It has no note, since only the plan's journal tells what to mask in one."""

    action: str
    by: str
    at: float
    is_amended: bool = False
    is_stopped: bool = False  # so `resend` made no call


class Closed(NamedTuple):
    escalation: Escalation
    closing: Closing


def write(batch: Batch, closed: Closed, until: float | None = None) -> None:
    """It goes with its plan or, if it has none, at `until`."""
    batch.write("HSET", keys.escalation(closed.escalation.escalation_id), "closing", encode(closed.closing))
    for key, member in _entries(closed):
        batch.write("ZADD", key, 0, member)
        if until:
            batch.write("ZADD", keys.CLOSED_EXPIRING, millis(until), member)


def write_removal(connection: Connection, batch: Batch, ids: Iterable[str]) -> None:
    for closed in _fetch(connection, ids):
        for key, member in _entries(closed):
            batch.write("ZREM", key, member)


def expire(connection: Connection) -> int:
    """Remove some of those that have no plan, and whose time is up. Returns how many."""
    now, indexes = millis(connection.now()), (keys.CLOSED_BY_GROUP, keys.CLOSED_BY_TENANT, keys.CLOSED_EXPIRING)
    if due := connection.execute("ZRANGE", keys.CLOSED_EXPIRING, "-inf", now, "BYSCORE", "LIMIT", 0, _BATCH):
        connection.execute_urgent(*(("ZREM", index, *due) for index in indexes))
    return len(due)


def groups(connection: Connection, tenant: str | None) -> dict[Group, int]:
    return queries.groups(connection, tenant, _index(tenant))


def page(connection: Connection, among: list[Group], limit: int, after: str | None) -> Page[Closed]:
    """The last to close is first."""
    queries.require_place(after)
    spans = ((_index(group.tenant), f"({group.prefix}{after or '~'}", f"({group.prefix}") for group in among)
    places = queries.places_in(connection, spans, limit, reverse=True)
    # A dead letter may have been opened and closed again, and then has an earlier place too.
    found = {_place(one): one for one in _fetch(connection, (place.partition("-")[2] for place in places.items))}
    return Page([found[place] for place in places.items if place in found], places.next)


def _fetch(connection: Connection, ids: Iterable[str]) -> list[Closed]:
    pairs = connection.execute_many(*(("HMGET", keys.escalation(name), "message", "closing") for name in ids))
    return [Closed(Escalation.model_validate_json(text), Closing(*json.loads(how))) for text, how in pairs if how]


def _index(tenant: str | None) -> keys.Key:
    return keys.CLOSED_BY_TENANT if tenant else keys.CLOSED_BY_GROUP


def _place(closed: Closed) -> str:
    return f"{millis(closed.closing.at):015}-{closed.escalation.escalation_id}"


def _entries(closed: Closed) -> list[tuple[keys.Key, str]]:
    return [(_index(group.tenant), group.prefix + _place(closed)) for group in queries.groups_of(closed.escalation)]
