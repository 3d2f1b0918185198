"""Moving plans from an application's database to the store.

A row is deleted only once its plan is stored, and storing a plan twice is harmless. So relays take no lock, and any of
them may die at any moment.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, create_engine, delete, select, update
from sqlalchemy.exc import SQLAlchemyError

from planward import traceparent
from planward.contracts.errors import PlanwardError, quoted
from planward.contracts.messages import Error
from planward.contracts.plan import ExecutionPlan
from planward.contracts.soundness import parse_plan
from planward.contracts.values import digest, parse_json
from planward.pending.row import TABLE, Row
from planward.pending.table import pending
from planward.store.archive.database import postgres_engine
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.store.redis import escalations, workers
from planward.store.redis.journals import Journals

log = logging.getLogger(__name__)

_BATCH = 100
_SAMPLE = 10_000  # bytes of a refused plan that its escalation shows
_FOR_GOOD = ("invalid_plan", "too_large", "plan_conflict")


def open_database(url: str) -> Engine:
    """The application's own URL will do, whichever driver it names."""
    scheme, _, rest = url.partition("://")
    match scheme.partition("+")[0]:
        case "postgres" | "postgresql":
            return postgres_engine(url, "The database's URL")
        case "sqlite" if Path(rest[1:].partition("?")[0]).is_file():
            return create_engine(f"sqlite://{rest}", hide_parameters=True)
        case "sqlite":
            raise PlanwardError("invalid_config", f"There is no SQLite database at {quoted(rest[1:], 300)}.")
    forms = "postgresql://USER:PASSWORD@HOST/DATABASE, sqlite:///PATH or env:VARIABLE"
    raise PlanwardError("invalid_config", f"The database's URL must be {forms}.")


class Relay:
    def __init__(self, database: Engine, store: Journals) -> None:
        self._database, self._store, self._journal = database, store, Journal(store)

    def drain(self) -> None:
        """Submit or refuse every row, oldest first. If the store or the database is away it raises, and rows wait."""
        waiting = select(pending.c.id).where(pending.c.refusal.is_(None)).order_by(pending.c.created_at).limit(_BATCH)
        while True:
            with self._transaction() as connection:
                ids = connection.scalars(waiting).all()
            if not ids:
                return
            for row_id in ids:
                self._relay(row_id)

    def refused(self) -> list[tuple[str, str]]:
        """Each plan's id, and why."""
        query = select(pending.c.plan_id, pending.c.refusal).where(pending.c.refusal.is_not(None))
        with self._transaction() as connection:
            return [(plan_id, why) for plan_id, why in connection.execute(query.order_by(pending.c.created_at))]

    def retry(self, plan_id: str) -> None:
        """Treat a refused row as if it had just been written."""
        rows = update(pending).where(pending.c.plan_id == plan_id, pending.c.refusal.is_not(None))
        with self._transaction() as connection:
            if not connection.execute(rows.values(refusal=None, created_at=time.time())).rowcount:
                raise PlanwardError("not_found", f"No refused row has the plan_id {quoted(plan_id, 210)}.")

    def _relay(self, row_id: str) -> None:
        this = pending.c.id == row_id
        with self._transaction() as connection:  # one at a time, since a plan may be large
            found = connection.execute(select(pending).where(this, pending.c.refusal.is_(None))).mappings().first()
        if not found:  # another relay was quicker
            return
        refusal = self._admit(Row(**found))  # type: ignore[typeddict-item]
        with self._transaction() as connection:
            connection.execute(
                update(pending).where(this).values(refusal=refusal) if refusal else delete(pending).where(this)
            )

    def _admit(self, row: Row) -> str | None:
        """Store the plan, or else open an escalation and return why."""
        storage, tenant = workers.storage(self._store), None
        try:
            plan = parse_plan(parse_json(row["plan"]), limits=storage.limits)
            tenant = plan.tenant
            # The store remembers a plan for key_retention at least. Half of that allows for clocks and stalls.
            if self._store.now() - row["created_at"] < storage.key_retention.total_seconds() / 2:
                trace, is_named = traceparent.valid(row["trace"]), bool(plan.plan_id)
                self._journal.submit(row["plan_id"], plan, row["signer"], trace=trace, is_named=is_named)
            elif not self._is_stored(row, plan):
                message = "It is so old that it may have run and been forgotten. Find out before you retry it."
                raise PlanwardError("plan_conflict", message)
            return None
        except PlanwardError as error:
            if error.code not in _FOR_GOOD:
                raise
            kind, why = error.code, error.message
        except ValueError as error:
            kind, why = "invalid_plan", f"{error}."
        name = quoted(row["plan_id"], 210)
        cause = Error(kind=kind, message=f"Plan {name} was refused, and stays in the table {TABLE}. {why}")
        occasion = f"{TABLE} {row['id']} {row['created_at']}".encode()  # so that all relays open the same escalation
        escalations.dead_letter(self._store, occasion, row["plan"].encode()[:_SAMPLE], cause, row["plan_id"], tenant)
        log.error("Plan %s was refused (%s), and is kept as an escalation.", name, kind)
        return why.replace("\0", "")  # which PostgreSQL cannot store

    def _is_stored(self, row: Row, plan: ExecutionPlan) -> bool:
        stored = Reader(self._store, row["plan_id"]).state_or_tombstone()
        return stored is not None and (stored.content, stored.signer) == (digest(plan.content()), row["signer"])

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            with self._database.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            reason = str(getattr(error, "orig", error)).partition("\n")[0]
            advice = " Run the application's migrations." if TABLE in reason and "denied" not in reason else ""
            raise PlanwardError("store_unavailable", f"The database cannot be used: {reason}.{advice}") from None
