"""The index of escalations, and those that belong to no plan's journal."""

import hashlib
import json
from collections.abc import Iterable, Sequence

from planward.contracts.errors import PlanwardError
from planward.contracts.messages import Error, Escalation
from planward.contracts.values import Json, encode
from planward.machine.effects.rewinds import REWINDS
from planward.machine.escalations import OFFERED
from planward.machine.plan.review import Decision
from planward.machine.projections import moment
from planward.store.redis import closed, health, keys, outbox, queries, workers
from planward.store.redis.connection import Batch, Connection, millis


def write_opening(batch: Batch, escalation: Escalation) -> None:
    name = escalation.escalation_id
    batch.write("HSET", keys.escalation(name), "message", escalation.model_dump_json())
    batch.write("ZADD", keys.OPEN_ESCALATIONS, millis(escalation.timestamp.timestamp()), name)
    batch.write("NUMBER", keys.OPENINGS, keys.OPENINGS_COUNT, name)
    for group in queries.groups_of(escalation):
        batch.write("ZADD", group.key, 0, group.prefix + queries.place_of(escalation))


def write_outside_plans(batch: Batch, escalation: Escalation, webhooks: dict[str, list[str]]) -> None:
    name, kind = escalation.escalation_id, escalation.error and escalation.error.kind
    batch.write("DEL", keys.escalation(name))  # it may have been dismissed before, and be expiring
    write_opening(batch, escalation)
    outbox.write(batch, escalations=[escalation], webhooks=webhooks)
    outbox.write_notice(batch, escalation.reason, escalation_id=name, plan_id=escalation.plan_id, kind=kind)


def write_closing(batch: Batch, escalation: Escalation, closing: closed.Closing, until: float | None = None) -> None:
    closed.write(batch, closed.Closed(escalation, closing), until)
    batch.write("ZREM", keys.OPEN_ESCALATIONS, escalation.escalation_id)
    batch.write("ZREM", keys.OPENINGS, escalation.escalation_id)
    for group in queries.groups_of(escalation):
        batch.write("ZREM", group.key, group.prefix + queries.place_of(escalation))


def open_ids(connection: Connection) -> list[str]:
    """Oldest first."""
    return list(connection.execute("ZRANGE", keys.OPEN_ESCALATIONS, 0, -1))


def is_open(connection: Connection, escalation_id: str) -> bool:
    return connection.execute("ZSCORE", keys.OPEN_ESCALATIONS, escalation_id) is not None


def open_among(connection: Connection, ids: Sequence[str]) -> set[str]:
    scores = connection.execute("ZMSCORE", keys.OPEN_ESCALATIONS, *ids) if ids else []
    return {name for name, score in zip(ids, scores, strict=True) if score is not None}


def fetch(connection: Connection, ids: Iterable[str]) -> list[Escalation]:
    texts = connection.execute_many(*(("HGET", keys.escalation(name), "message") for name in ids))
    return [Escalation.model_validate_json(text) for text in texts if text]


def dead_letter(
    connection: Connection, raw: bytes, body: bytes, error: Error, plan_id: str | None, tenant: str | None = None
) -> None:
    """Keep a message that cannot become a plan. Handling the same raw message again opens no second escalation."""
    letter = Escalation(
        timestamp=moment(connection.now()),
        escalation_id=hashlib.sha256(raw).hexdigest()[:16],
        plan_id=plan_id,
        tenant=tenant,
        reason="dead_letter",
        error=error,
        actions=list(OFFERED["dead_letter"]),
        body=body.decode(errors="backslashreplace"),
    )
    batch = Batch()
    batch.expect(None, "ZSCORE", keys.OPEN_ESCALATIONS, letter.escalation_id)
    write_outside_plans(batch, letter, workers.webhooks(connection))
    connection.execute_batch(batch)
    health.confirm(connection, "HGET", keys.escalation(letter.escalation_id), "message")


def dismiss(connection: Connection, escalation: Escalation, decision: Decision) -> None:
    name = escalation.escalation_id
    while (opened := connection.execute("ZSCORE", keys.OPEN_ESCALATIONS, name)) is not None:
        decision.check(escalation.reason, OFFERED[escalation.reason])
        batch, now = Batch(), connection.now()
        resolution = {"by": decision.by, "note": decision.note, "at": now}
        batch.expect(int(opened), "ZSCORE", keys.OPEN_ESCALATIONS, name)
        retention = workers.storage(connection).retention.total_seconds()
        write_closing(batch, escalation, closed.Closing(decision.action, decision.by, now), now + retention)
        batch.write("HSET", keys.escalation(name), "resolution", encode(resolution))
        batch.write("PEXPIRE", keys.escalation(name), millis(retention))
        if escalation.reason == "store_rewound":
            batch.expect(before := connection.execute("GET", key := keys.shared(REWINDS)), "GET", key)
            after = [one | {"dismissed": now} if one["escalation_id"] == name else one for one in json.loads(before)]
            batch.write("SET", key, encode(after))
        notice = f"{escalation.reason}_dismissed"
        outbox.write_notice(batch, notice, escalation_id=name, by=decision.by, note=decision.note)
        if connection.execute_batch(batch) or dismissal(connection, name) == resolution:
            health.confirm(connection, "HGET", keys.escalation(name), "resolution")
            return
    raise PlanwardError("already_resolved", f"Escalation {name} is already resolved.")


def dismissal(connection: Connection, escalation_id: str) -> dict[str, Json] | None:
    text = connection.execute("HGET", keys.escalation(escalation_id), "resolution")
    return json.loads(text) if text else None
