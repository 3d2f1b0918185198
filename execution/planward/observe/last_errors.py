"""Each tool's last error. Only its place in a journal is kept, so that erasing the plan erases its message too."""

from collections.abc import Iterable
from datetime import datetime

from pydantic import BaseModel, Field

from planward.machine import events as e
from planward.machine.job import ASK, UNDO
from planward.machine.projections import moment
from planward.store.codec import read_entry
from planward.store.redis import counters, queries
from planward.store.redis.connection import Connection


class LastError(BaseModel):
    """`answered_at` is that of a later call. Of a plan that is gone, only the kind and the time are left."""

    at: datetime
    kind: str
    answered_at: datetime | None
    plan_id: str | None = None
    step_id: str | None = None
    message: str | None = None
    unmasked: str = Field(default="", exclude=True, repr=False)


def read(connection: Connection, pins: Iterable[str]) -> dict[str, LastError]:
    """With no `message`, which takes the plan's mask."""
    found = {}
    for pin, (error, answered) in counters.latest(connection, list(pins)).items():
        last = LastError(at=moment(error.at), kind=error.kind, answered_at=moment(answered) if answered else None)
        text = queries.journal_entry(connection, error.plan_id, error.position)
        for event in read_entry(text).events if text else ():
            if isinstance(event, e.Returned) and event.intent.token == error.token:  # the id may be another plan's now
                last.plan_id, last.unmasked = error.plan_id, event.message
                last.step_id = event.job.removesuffix(UNDO).removesuffix(ASK)
        found[pin] = last
    return found
