"""Lists of plans and of open cases, a page at a time. A page costs the same however long its list is."""

import heapq
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Escalation
from planward.contracts.values import encode
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection, millis

T = TypeVar("T")

_SCAN = 500
_LONGEST_SCAN = 20_000  # plans that one page looks at for its filter
_LAST = "~"  # sorts after every place


@dataclass(frozen=True)
class Page(Generic[T]):
    """With a `next`, there may be more after that cursor, even if this page is short."""

    items: list[T]
    next: str | None


class ListedPlan(NamedTuple):
    plan_id: str
    status: str
    submitted_at: float


class Group(NamedTuple):
    """The open cases that have these in common."""

    tool: str | None
    reason: str
    principal: str | None

    @property
    def prefix(self) -> str:
        return f"{encode(self)}\n"


def plans(
    connection: Connection, limit: int, after: str | None, status: str | None = None, owner: str | None = None
) -> Page[ListedPlan]:
    """Newest first. With an `owner`, only that principal's."""
    found: list[ListedPlan] = []
    index = keys.PLANS if owner is None else keys.plans_of(owner)
    for count, plan in enumerate(_plans_after(connection, index, after), 1):
        if status in (None, plan.status):
            if len(found) == limit:
                return Page(found, _cursor(found[-1]))
            found.append(plan)
        if count == _LONGEST_SCAN:
            return Page(found, _cursor(plan))
    return Page(found, None)


def write_case(batch: Batch, case: Escalation, *, is_open: bool) -> None:
    member = group_of(case).prefix + place_of(case)
    batch.write(*(("ZADD", keys.OPEN_BY_GROUP, 0) if is_open else ("ZREM", keys.OPEN_BY_GROUP)), member)


def group_of(case: Escalation) -> Group:
    return Group(case.tool, case.reason, case.principal)


def place_of(case: Escalation) -> str:
    """A cursor, which sorts by age."""
    return f"{millis(case.timestamp.timestamp()):015}-{case.escalation_id}"


def groups(connection: Connection) -> dict[Group, int]:
    """Each with the number of its cases."""
    found: list[Group] = []
    while first := connection.call(
        "ZRANGE", keys.OPEN_BY_GROUP, f"({found[-1].prefix}{_LAST}" if found else "-", "+", "BYLEX", "LIMIT", 0, 1
    ):
        found.append(Group(*json.loads(first[0].partition("\n")[0])))
    counts = connection.read(*(("ZLEXCOUNT", keys.OPEN_BY_GROUP, *_span(group, "")) for group in found))
    return {group: count for group, count in zip(found, counts, strict=True) if count}


def case_ids(connection: Connection, among: list[Group], limit: int, after: str | None) -> Page[str]:
    """Oldest first."""
    _require_cursor(after, r"[0-9]{15}-.+")
    spans = (_span(group, after or "") for group in among)
    lists = connection.read(*(("ZRANGE", keys.OPEN_BY_GROUP, *span, "BYLEX", "LIMIT", 0, limit + 1) for span in spans))
    places = list(islice(heapq.merge(*([m.partition("\n")[2] for m in members] for members in lists)), limit + 1))
    return Page([place.partition("-")[2] for place in places[:limit]], places[limit - 1] if places[limit:] else None)


def paged(items: Mapping[str, T], limit: int, after: str | None) -> Page[T]:
    """Of a list that is at hand, in the order of its keys."""
    _require_cursor(after, r"([0-9a-f]{2})+")
    places = sorted((place, key) for key in items if (place := key.encode().hex()) > (after or ""))
    return Page([items[key] for _, key in places[:limit]], places[limit - 1][0] if places[limit:] else None)


def _require_cursor(cursor: str | None, form: str) -> None:
    if cursor and not re.fullmatch(form, cursor):
        raise PlanwardError("invalid_input", "That cursor is not one that this list gave.")


def _span(group: Group, after: str) -> tuple[str, str]:
    return f"({group.prefix}{after}", f"({group.prefix}{_LAST}"


def _cursor(plan: ListedPlan) -> str:
    return f"{millis(plan.submitted_at)}-{plan.plan_id.encode().hex()}"


def _plans_after(connection: Connection, index: keys.Key, cursor: str | None) -> Iterator[ListedPlan]:
    _require_cursor(cursor, r"[0-9]{1,15}-([0-9a-f]{2})+")
    at, _, name = (cursor or f"{2**52}-").partition("-")
    last = int(at), bytes.fromhex(name)
    while True:
        size = _SCAN + connection.call("ZCOUNT", index, last[0], last[0])  # those of one millisecond come again
        page = connection.call("ZRANGE", index, last[0], "-inf", "BYSCORE", "REV", "LIMIT", 0, size, "WITHSCORES")
        places = [(int(float(at)), name.encode()) for name, at in zip(page[::2], page[1::2], strict=True)]
        if not (places := [place for place in places if place < last]):
            return
        statuses = connection.call("HMGET", keys.STATUSES, *(name for _, name in places))
        for (submitted, plan_id), status in zip(places, statuses, strict=True):
            if status:
                yield ListedPlan(plan_id.decode(), status, submitted / 1000)
        last = places[-1]
