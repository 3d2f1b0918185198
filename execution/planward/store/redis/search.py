"""Finding plans with no index: the list of plans is read in batches, and of each plan only what a filter looks at."""

import json
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from planward.contracts.record import PlanFilter, PlanSummary
from planward.contracts.values import Json
from planward.machine.projections import moment
from planward.store import parts
from planward.store.redis import keys
from planward.store.redis.connection import millis
from planward.store.redis.journals import Journals

_BATCH = 200  # plans
_BATCH_BYTES = 2_000_000  # release 1 stored a plan whole, however large
_LABELS = ("goal", "correlation_id", "metadata")


class Place(NamedTuple):
    """Where a plan stands in a list. The greatest comes first."""

    submitted: int  # in milliseconds
    plan_id: bytes


def scan(connection: Journals, wanted: PlanFilter, after: Place | None) -> Iterator[tuple[Place, PlanSummary | None]]:
    """The place of each plan that is looked at, newest first, with the plan if it matches."""
    for places in _batches(connection, wanted, after):
        ids = [place.plan_id.decode() for place in places]
        hashes = keys.STATUSES, keys.TENANTS, keys.CAVEATS
        statuses, tenants, caveats = connection.execute_many(*(("HMGET", key, *ids) for key in hashes))
        fitting = [name for name, status in zip(ids, statuses, strict=True) if wanted.status in (None, status)]
        labels = dict(_labels(connection, fitting))
        for place, name, status, tenant, caveat in zip(places, ids, statuses, tenants, caveats, strict=True):
            if not status or name not in labels:
                yield place, None
                continue
            at = moment(place.submitted / 1000)
            fields: dict[str, Json] = labels[name] | {"tenant": tenant, "warnings": _warnings(status, caveat)}
            plan = PlanSummary(plan_id=name, status=status, submitted_at=at, **fields)
            yield place, plan if wanted.matches(plan, wanted.principal) else None  # the index is that principal's


def _warnings(status: str, caveat: str | None) -> list[str]:
    if caveat is None and status == "rolled_back":  # an earlier release ended it, and noted nothing
        return ["Some of its writes may stand: see its status."]
    return [caveat] if caveat else []


def _batches(connection: Journals, wanted: PlanFilter, after: Place | None) -> Iterator[list[Place]]:
    index = keys.plans_of(wanted.principal, wanted.tenant)
    last = Place(millis(wanted.until.timestamp()) + 1 if wanted.until else 2**52, b"")
    last, oldest = min(last, after or last), millis(wanted.since.timestamp()) - 1 if wanted.since else "-inf"
    while True:
        size = _BATCH + connection.execute("ZCOUNT", index, last[0], last[0])  # those of one millisecond come again
        page = connection.execute("ZRANGE", index, last[0], oldest, "BYSCORE", "REV", "LIMIT", 0, size, "WITHSCORES")
        places = [Place(int(float(at)), name.encode()) for name, at in zip(page[::2], page[1::2], strict=True)]
        if not (places := [place for place in places if place < last]):
            return
        yield places
        last = places[-1]


def _labels(connection: Journals, ids: list[str]) -> Iterator[tuple[str, dict[str, Json]]]:
    """Each plan's goal, correlation id and metadata. One whose data is missing has none, but is still listed."""
    firsts = connection.execute_many(*(("LINDEX", keys.journal(name), 0) for name in ids))
    # Only `Submitted.plan` is read of the entry, so that a newer version's plan does not stop a search.
    stored = {name: json.loads(first)[2][1] if first else "" for name, first in zip(ids, firsts, strict=True)}
    sizes = connection.execute_many(*(("HSTRLEN", keys.values(name), stored[name]) for name in ids))
    at_once = max(1, _BATCH_BYTES // max(sizes)) if sum(sizes) > _BATCH_BYTES else _BATCH
    for start in range(0, len(ids), at_once):
        some = ids[start : start + at_once]
        texts = connection.execute_many(*(("HGET", keys.values(name), stored[name]) for name in some))
        for name, text in zip(some, texts, strict=True):
            yield name, parts.fields_of(text or "{}", _LABELS, partial(connection.values, name))
