"""Which of a schedule's times run. What is known of a schedule is one shared value, its `Record`.

A run is first noted there as pending, then submitted, and then noted as started. Any worker can take the next of these
steps, and the plan's id makes a repeated submission harmless. `worker/maintenance/cron.py` drives them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import Literal

from pydantic import TypeAdapter

from planward.contracts.cron import Timing
from planward.contracts.durations import spell_duration
from planward.contracts.errors import PlanwardError
from planward.contracts.messages import ENDED, Error, Escalation
from planward.contracts.values import Digest, digest
from planward.machine.escalations import OFFERED
from planward.machine.projections import moment, spell_time
from planward.machine.transaction import SharedTransaction

SKIPPED = "schedule_skipped"  # the reason of a schedule's escalations
KEPT = 20  # runs in a record
_COUNTED = 1000  # missed times

StatusOf = Callable[[str], str | None]  # a plan's status by its id, or None if it is not stored


@dataclass(frozen=True)
class Definition:
    """What a worker publishes of a schedule."""

    timing: Timing
    file: str
    content: Digest  # of the plan
    principal: str | None
    overlap: str
    catch_up: float
    tenant: str | None = None
    files: tuple[str, ...] = ()  # the digests that its plan names, which must not expire


@dataclass
class Run:
    plan_id: str
    time: float  # its `scheduled_at`
    due: float  # what `catch_up` counts from: its time, or when a person asked for it
    outcome: Literal["pending", "started", "skipped", "missed", "lost"] = "pending"
    by: str | None = None
    note: str | None = None  # the person's
    why: str | None = None  # it did not start
    escalation_id: str | None = None
    # Each plan that a worker may have submitted for it, by `edition`. During a deploy there can be two.
    editions: list[Digest] = field(default_factory=list)
    is_put_back: bool = False  # the store had lost it


@dataclass(frozen=True)
class Switch:
    """A person's last pause or resume."""

    is_paused: bool
    by: str
    at: float
    note: str | None


@dataclass
class Record:
    timing: Timing | None = None  # the one that has applied since `until`. None while no worker has the schedule.
    until: float = 0  # the times up to this one are dealt with
    switch: Switch | None = None
    runs: list[Run] = field(default_factory=list)  # by `due`
    latest: str | None = None  # the last plan that was started
    escalation_id: str | None = None  # about a run that was skipped behind that one

    @property
    def is_paused(self) -> bool:
        return self.switch is not None and self.switch.is_paused

    @property
    def pending(self) -> Run | None:
        return next((run for run in self.runs if run.outcome == "pending"), None)

    def find(self, plan_id: str) -> Run | None:
        return next((run for run in self.runs if run.plan_id == plan_id), None)

    def add(self, run: Run) -> Run:
        runs = sorted([*(one for one in self.runs if one.plan_id != run.plan_id), run], key=lambda one: one.due)
        self.runs = [*(one for one in runs[:-KEPT] if one.outcome == "pending"), *runs[-KEPT:]]
        return run

    def unfinished(self, definition: Definition, status_of: StatusOf) -> str | None:
        """The plan that a new run must not overlap."""
        is_in_the_way = definition.overlap == "skip" and self.latest and status_of(self.latest) not in (None, *ENDED)
        return self.latest if is_in_the_way else None


_RECORD = TypeAdapter(Record)


def shared_name(name: str) -> str:
    return f"schedule:{name}"


def read(tx: SharedTransaction, name: str) -> Record:
    return _RECORD.validate_python(tx.shared(shared_name(name)) or {})


@contextmanager
def changing(tx: SharedTransaction, name: str) -> Iterator[Record]:
    record, before = read(tx, name), read(tx, name)
    yield record
    if record != before:
        tx.share(shared_name(name), _RECORD.dump_python(record, mode="json"))


def run_id(name: str, time: float) -> str:
    return f"{name}-{spell_time(time)}"


def edition(content: Digest, principal: str | None) -> Digest:
    """What tells a schedule's own plan from one that another sender has stored under its id."""
    return digest([content, principal])


# A person's commands


def switch(record: Record, to: Switch) -> None:
    if record.is_paused != to.is_paused:
        record.switch = to
        if not to.is_paused:  # the times of a pause are not caught up
            record.until = max(record.until, to.at)


def ask(record: Record, definition: Definition, run: Run, status_of: StatusOf) -> bool:
    """Add a person's run. False if that time has one already."""
    if (known := record.find(run.plan_id)) and known.outcome in ("pending", "started"):
        return known.due == run.due  # this very request, if its commit has lost its reply
    if status := status_of(run.plan_id):
        raise PlanwardError("plan_conflict", f"Plan {run.plan_id} exists already ({status}). Choose another time.")
    waiting = record.pending.plan_id if record.pending and definition.overlap == "skip" else None
    if other := waiting or record.unfinished(definition, status_of):
        raise PlanwardError("invalid_action", f"Plan {other} has not ended, and the schedule has overlap: skip.")
    record.add(run)
    return True


# A worker's steps


def take_next_time(record: Record, name: str, definition: Definition, now: float) -> Run | None:
    """Deal with the first time that has come, and return its run unless a person's has that time.

    An edit applies from when it is first seen. An earlier time runs only if the old and the new timing both have it.
    """
    timing, wanted = record.timing, definition.timing
    if record.is_paused or not timing or (time := timing.next_after(record.until)) > now:
        if timing != wanted:
            record.timing, record.until = wanted, max(record.until, now)
        return None
    record.until, run = time, Run(run_id(name, time), time, due=time)
    if record.find(run.plan_id):
        return None
    if time < (horizon := now - definition.catch_up):
        later = list(islice(takewhile(lambda one: one < horizon, timing.times_after(time)), _COUNTED))
        record.until, run.outcome, run.why = horizon - 0.001, "missed", _too_late(run, definition, now)
        if later:
            more = " or more" if len(later) == _COUNTED else f", the last at {spell_time(later[-1])}"
            run.why += f" Later times that were missed too: {len(later):,}{more}."
    elif not wanted.has(time):
        run.outcome, run.why = "skipped", "The schedule was edited, and no longer has this time."
    elif definition.overlap == "skip" and (later_time := wanted.next_after(time)) <= now and timing.has(later_time):
        run.outcome, run.why = "skipped", "A later time had come too."
    return record.add(run)


def drop_if_outdated(record: Record, run: Run, definition: Definition, now: float) -> None:
    """For a pending run whose plan is not stored."""
    is_late, is_paused = now - run.due > definition.catch_up, record.is_paused and not run.by
    if run.is_put_back and (is_late or is_paused):
        run.outcome, run.why = "lost", "The store went backwards and lost it. It may have run."
    elif is_late:
        run.outcome, run.why = "missed", _too_late(run, definition, now)
    elif is_paused:
        run.outcome, run.why = "skipped", "The schedule was paused."


def settle(tx: SharedTransaction, record: Record, run: Run, definition: Definition, stored: Digest) -> None:
    """For a pending run whose id has a plan of that edition."""
    if stored in run.editions:
        run.outcome, record.latest, record.escalation_id = "started", run.plan_id, None
    else:
        run.outcome, run.why = "skipped", "Another sender's plan has its id."
        escalate(tx, run, definition, run.plan_id, "Find out who sent that plan.")


def escalate(tx: SharedTransaction, run: Run, definition: Definition, about: str, advice: str) -> None:
    run.escalation_id = digest([SKIPPED, run.plan_id, run.due])[:16]
    message = f"{run.plan_id} was not run. {run.why} {advice} planward schedules run starts a run in its place."
    escalation = Escalation(
        timestamp=moment(tx.now),
        escalation_id=run.escalation_id,
        plan_id=about,
        reason=SKIPPED,
        error=Error(kind=SKIPPED, message=message),
        principal=definition.principal,
        tenant=definition.tenant,
        actions=list(OFFERED[SKIPPED]),
    )
    tx.escalations.append(escalation)


def put_back(record: Record, seen: Record) -> None:
    """Add what a worker has seen and the record lacks, as it does after the store has gone backwards."""
    if seen.until > record.until:
        record.timing, record.until = seen.timing, seen.until
    if seen.switch and (not record.switch or seen.switch.at > record.switch.at):
        record.switch = seen.switch
    dropped_until = record.runs[-KEPT].due if len(record.runs) >= KEPT else float("-inf")
    for run in seen.runs:
        if run.due > (known.due if (known := record.find(run.plan_id)) else dropped_until):
            was_to_run = run.outcome in ("pending", "started")
            record.add(replace(run, outcome="pending", is_put_back=True) if was_to_run else replace(run))


def _too_late(run: Run, definition: Definition, now: float) -> str:
    return f"It was {spell_duration(now - run.due)} late, and catch_up is {spell_duration(definition.catch_up)}."
