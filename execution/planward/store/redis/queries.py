"""Looking at the store without folding a journal. A page of a list costs the same however long the list is."""

import heapq
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from planward.contracts.commands import require_tenant
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import ENDED, Escalation
from planward.contracts.values import Json, encode
from planward.store.parts import Joiner, whole_values
from planward.store.redis import keys
from planward.store.redis.bands import DUE, LEASED, STOPPED
from planward.store.redis.connection import Connection, first_time, millis

T = TypeVar("T")

_LAST = "~"  # sorts after every cursor


@dataclass(frozen=True)
class Page(Generic[T]):
    """With a `next`, there may be more after that cursor, even if this page is short."""

    items: list[T]
    next: str | None


class Group(NamedTuple):
    """The open escalations that have these in common.

    With no `tenant` it has those of every tenant, so a list of all costs no more with many tenants than with one.
    """

    tool: str | None
    reason: str
    principal: str | None
    tenant: str | None = None

    @property
    def key(self) -> keys.Key:
        return _groups_at(self.tenant)[0]

    @property
    def prefix(self) -> str:
        return f"{_groups_at(self.tenant)[1]}{encode(self[:3])}\n"


class Load(NamedTuple):
    """How much waits, and since when. A time is 0 if nothing waits."""

    backlog: int
    backlog_since: float
    open_escalations: int
    open_since: float
    overdue_timers: int
    first_timer: float
    stopped_steps: int
    calls_in_flight: int


def load(connection: Connection) -> Load:
    now, is_old = connection.now(), connection.execute("GET", keys.FORMAT) == "1"
    backlog = keys.OLD_BACKLOG if is_old else keys.BACKLOG
    replies = connection.execute_many(
        ("ZCARD", backlog),
        ("ZRANGE", backlog, 0, 0, "WITHSCORES"),
        ("ZCARD", keys.OPEN_ESCALATIONS),
        ("ZRANGE", keys.OPEN_ESCALATIONS, 0, 0, "WITHSCORES"),
        ("ZCOUNT", keys.TIMERS, *DUE.between(0, now)),
        ("ZRANGE", keys.TIMERS, *DUE.first()),
        ("ZCARD", keys.OLD_STOPPED) if is_old else ("ZCOUNT", keys.TIMERS, *STOPPED.between()),
        ("ZCOUNT", keys.OLD_LEASES, millis(now), "+inf") if is_old else ("ZCOUNT", keys.TIMERS, *LEASED.between(now)),
    )
    return Load._make(reply if isinstance(reply, int) else first_time(reply) for reply in replies)


def queue_depths(connection: Connection, names: list[str]) -> list[int]:
    """Of Celery's queues."""
    return connection.execute_many(*(("LLEN", keys.Key(name)) for name in names))


def status(connection: Connection, plan_id: str) -> str | None:
    return connection.execute_text("HGET", keys.STATUSES, plan_id)


def submitted(connection: Connection, plan_id: str) -> int | None:
    """In milliseconds. None if the plan is not stored."""
    score = connection.execute("ZSCORE", keys.PLANS, plan_id)
    return None if score is None else int(score)


def finished(connection: Connection, plan_ids: list[str]) -> list[str]:
    """Those of these plans that have ended, or are gone."""
    statuses = connection.execute("HMGET", keys.STATUSES, *plan_ids) if plan_ids else []
    return [plan_id for plan_id, status in zip(plan_ids, statuses, strict=True) if status in (None, *ENDED)]


def journal_entry(connection: Connection, plan_id: str, index: int) -> str | None:
    return connection.execute_text("LINDEX", keys.journal(plan_id), index)


def journal_lengths(connection: Connection, plan_ids: list[str]) -> list[int]:
    return connection.execute_many(*(("LLEN", keys.journal(plan_id)) for plan_id in plan_ids))


def values(connection: Connection, plan_id: str) -> Iterator[Json]:
    cursor, joiner = None, Joiner(lambda names: connection.execute("HMGET", keys.values(plan_id), *names))
    while cursor != 0:
        cursor, found = connection.execute("HSCAN", keys.values(plan_id), cursor or 0, "COUNT", 500)
        yield from whole_values(found, joiner)


def value_count(connection: Connection, plan_id: str) -> int:
    """It grows whenever a value is added."""
    return int(connection.execute("HLEN", keys.values(plan_id)))


def groups_of(escalation: Escalation) -> set[Group]:
    return {Group(escalation.tool, escalation.reason, escalation.principal, one) for one in (None, escalation.tenant)}


def place_of(escalation: Escalation) -> str:
    """Its place in a list that is sorted by age, as a cursor."""
    return f"{millis(escalation.timestamp.timestamp()):015}-{escalation.escalation_id}"


def groups(connection: Connection, tenant: str | None = None, index: keys.Key | None = None) -> dict[Group, int]:
    """Each with the number of its escalations: the open ones, or those in another `index`."""
    require_tenant(tenant)
    found: list[Group] = []
    of_open, head = _groups_at(tenant)
    key = index or of_open
    while first := connection.execute(
        "ZRANGE", key, f"({found[-1].prefix + _LAST if found else head}", f"({head}{_LAST}", "BYLEX", "LIMIT", 0, 1
    ):
        tool, reason, principal = json.loads(first[0].removeprefix(head).partition("\n")[0])
        found.append(Group(tool, reason, principal, tenant))
    counts = connection.execute_many(*(("ZLEXCOUNT", key, *_span(group, "")[1:]) for group in found))
    return {group: count for group, count in zip(found, counts, strict=True) if count}


def escalation_ids(connection: Connection, among: list[Group], limit: int, after: str | None) -> Page[str]:
    """Oldest first."""
    require_place(after)
    places = places_in(connection, (_span(group, after or "") for group in among), limit)
    return Page([place.partition("-")[2] for place in places.items], places.next)


def places_in(
    connection: Connection, spans: Iterable[tuple[keys.Key, str, str]], limit: int, *, reverse: bool = False
) -> Page[str]:
    """The first places of several groups together. A span is an index, and a group's range in it."""
    order = ("BYLEX", "REV") if reverse else ("BYLEX",)
    lists = connection.execute_many(*(("ZRANGE", *span, *order, "LIMIT", 0, limit + 1) for span in spans))
    merged = heapq.merge(*([member.partition("\n")[2] for member in members] for members in lists), reverse=reverse)
    places = list(islice(merged, limit + 1))
    return Page(places[:limit], places[limit - 1] if places[limit:] else None)


def paged(items: Mapping[str, T], limit: int, after: str | None) -> Page[T]:
    """Of a list that is at hand, in the order of its keys."""
    _require_cursor(after, r"([0-9a-f]{2})+")
    cursors = sorted((cursor, key) for key in items if (cursor := key.encode().hex()) > (after or ""))
    return Page([items[key] for _, key in cursors[:limit]], cursors[limit - 1][0] if cursors[limit:] else None)


def require_place(cursor: str | None) -> None:
    _require_cursor(cursor, r"[0-9]{15}-.+")


def _require_cursor(cursor: str | None, form: str) -> None:
    if cursor and not re.fullmatch(form, cursor):
        raise PlanwardError("invalid_input", "That cursor is not one that this list gave.")


def _groups_at(tenant: str | None) -> tuple[keys.Key, str]:
    """The index, and what the groups' members begin with in it."""
    return (keys.OPEN_BY_TENANT, f"{tenant} ") if tenant else (keys.OPEN_BY_GROUP, "")


def _span(group: Group, after: str) -> tuple[keys.Key, str, str]:
    return group.key, f"({group.prefix}{after}", f"({group.prefix}{_LAST}"
