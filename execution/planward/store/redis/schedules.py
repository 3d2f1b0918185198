"""Schedules as people see and steer them, with no configuration: workers publish the definitions."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pydantic import BaseModel, ConfigDict

from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.machine import schedules
from planward.machine.projections import moment, spell_time
from planward.machine.schedules import Definition, Record, Run, Switch
from planward.machine.transaction import SharedTransaction
from planward.store.journal import Journal
from planward.store.redis import health, keys, outbox, queries, workers
from planward.store.redis.connection import Batch
from planward.store.redis.journals import Journals


@dataclass(frozen=True)
class ListedRun:
    """`status` is the plan's if `has_plan`, and otherwise says what became of the run."""

    plan_id: str
    scheduled_at: datetime
    status: str
    has_plan: bool
    by: str | None
    note: str | None
    why: str | None
    escalation_id: str | None


@dataclass(frozen=True)
class Decided:
    by: str
    at: datetime
    note: str | None


class ListedSchedule(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    cron: str
    timezone: str
    plan: str
    principal: str | None
    tenant: str | None = None
    overlap: str
    catch_up: float
    status: str  # active, paused or no_worker
    switched: Decided | None  # the last pause or resume
    next_run: datetime | None
    runs: list[ListedRun]  # newest first


def listed(connection: Journals, journal: Journal, only: str | None) -> list[ListedSchedule]:
    known, served = _definitions(connection, only)
    now, found = connection.now(), []
    for name, definition in sorted(known.items()):
        record = journal.decide_shared(partial(schedules.read, name=name))
        status = "paused" if record.is_paused else "active" if name in served else "no_worker"
        coming, switch = next(definition.timing.times_after(max(now, record.until)), None), record.switch
        statuses = connection.execute_many(*(("HGET", keys.STATUSES, run.plan_id) for run in record.runs))
        schedule = ListedSchedule(
            name=name,
            cron=definition.timing.cron,
            timezone=definition.timing.timezone,
            plan=definition.file,
            principal=definition.principal,
            tenant=definition.tenant,
            overlap=definition.overlap,
            catch_up=definition.catch_up,
            status=status,
            switched=Decided(switch.by, moment(switch.at), switch.note) if switch else None,
            next_run=moment(coming) if coming and not record.is_paused else None,
            runs=list(map(partial(_listed_run, connection), record.runs, statuses))[::-1],
        )
        found.append(schedule)
    return found


def switch(connection: Journals, journal: Journal, name: str, *, pause: bool, by: str, note: str | None) -> None:
    _definitions(connection, name)
    to = Switch(pause, by, connection.now(), note)

    def decide(record: Record) -> bool:
        schedules.switch(record, to)
        return record.switch == to

    _command(connection, journal, name, decide, "schedule_paused" if pause else "schedule_resumed", by=by, note=note)


def run(
    connection: Journals, journal: Journal, name: str, at: datetime | None, by: str, note: str | None
) -> tuple[str, bool]:
    definition, now = _definitions(connection, name)[0][name], connection.now()
    time = (at.timestamp() if at else now) // 1
    if time > now:
        raise PlanwardError("invalid_input", "That time has not come yet.")
    if time < now - connection.key_retention():
        raise PlanwardError("invalid_input", "That is longer ago than key_retention, so it might run a second time.")
    plan_id = schedules.run_id(name, time)

    def status_of(plan_id: str) -> str | None:
        return queries.status(connection, plan_id) or _last_status(connection, plan_id)

    def decide(record: Record) -> bool:
        return schedules.ask(record, definition, Run(plan_id, time, due=now, by=by, note=note), status_of)

    try:
        return plan_id, _command(connection, journal, name, decide, "run_requested", plan_id=plan_id, by=by, note=note)
    except PlanwardError as error:
        if error.code != "store_unavailable":
            raise
        advice = f"The run may start. Ask again only for the same time: --at {spell_time(time)}"
        raise PlanwardError(error.code, f"{error.message.rstrip('.')}. {advice}", plan_id=plan_id) from error


def _command(
    connection: Journals, journal: Journal, name: str, change: Callable[[Record], bool], action: str, **told: str | None
) -> bool:
    """`change` returns whether it is news, which a worker then logs."""

    def decide(tx: SharedTransaction) -> bool:
        with schedules.changing(tx, name) as record:
            return change(record)

    if is_new := journal.decide_shared(decide):
        outbox.write_notice(batch := Batch(urgent=True), action, schedule=name, **told)
        connection.execute_batch(batch)
    health.confirm(connection, "GET", keys.shared(schedules.shared_name(name)))
    return is_new


def _definitions(connection: Journals, only: str | None) -> tuple[dict[str, Definition], set[str]]:
    """Those of all the workers that are remembered, and the names that a living one has."""
    living = workers.catalog(connection, workers.living(connection)).schedules
    known = workers.catalog(connection).schedules | living
    if only is not None and only not in known:
        raise PlanwardError("not_found", f"No worker has a schedule {quoted(only)}.{did_you_mean(only, known)}")
    return known if only is None else {only: known[only]}, set(living)


def _listed_run(connection: Journals, run: Run, status: str | None) -> ListedRun:
    has_plan = run.outcome == "started" and status is not None
    if run.outcome != "started":
        status = run.outcome
    status = status or _last_status(connection, run.plan_id) or "expired"
    return ListedRun(run.plan_id, moment(run.time), status, has_plan, run.by, run.note, run.why, run.escalation_id)


def _last_status(connection: Journals, plan_id: str) -> str | None:
    return gone.status if (gone := connection.tombstone(plan_id)) else None
