"""Starting the runs of schedules. `machine/schedules.py` has the rules.

During a deploy the workers disagree. A schedule is then run by those that have it as the last of them to start does.
"""

import logging
from copy import deepcopy
from functools import partial

from planward.contracts.errors import PlanwardError
from planward.contracts.values import digest
from planward.machine import schedules
from planward.machine.schedules import Definition, Record, Run
from planward.machine.transaction import SharedTransaction
from planward.settings import Configuration
from planward.store.journal import Journal
from planward.store.reading import Reader
from planward.store.redis import escalations, queries, workers
from planward.store.redis.journals import Journals

log = logging.getLogger(__name__)

_TICK = 0.5
_WITH_NO_SCHEDULE = 60


class Cron:
    def __init__(self, connection: Journals, configuration: Configuration) -> None:
        self._connection, self._journal = connection, Journal(connection)
        self._schedules, self._signers = configuration.schedules, configuration.gate.authorization.signers
        self._status_of = partial(queries.status, connection)
        self._seen: dict[str, Record] = {}
        self._published: set[str] = set()

    def tick(self) -> float:
        self._retire_removed()
        if not self._schedules:
            return _WITH_NO_SCHEDULE
        in_force, rest = workers.catalog(self._connection, workers.living(self._connection)).schedules, _TICK
        for name, schedule in self._schedules.items():
            try:
                if self._advance(name, is_in_force=in_force.get(name) == schedule.definition):
                    rest = 0
            except Exception:  # one schedule must not hold up the others
                log.exception("The schedule %s met an error, and will be tried again.", name)
        return rest

    def _advance(self, name: str, *, is_in_force: bool) -> bool:
        """Take one step. Returns whether there may be another."""

        def decide(tx: SharedTransaction) -> tuple[Record, Run | None]:
            with schedules.changing(tx, name) as record:
                schedules.put_back(record, deepcopy(self._seen.get(name, Record())))
                return record, self._step(tx, name, record) if is_in_force else None

        self._seen[name], run = self._journal.decide_shared(decide)
        if run and run.outcome == "pending":
            return self._submit(name, run)
        if run and run.why:
            extra = {"action": f"run_{run.outcome}", "plan_id": run.plan_id}
            log.warning("The schedule %s has not started %s. %s", name, run.plan_id, run.why, extra=extra)
        return run is not None

    def _step(self, tx: SharedTransaction, name: str, record: Record) -> Run | None:
        """The run that it has dealt with. One that is still pending is to be submitted."""
        schedule, now = self._schedules[name], self._connection.now()
        definition = schedule.definition
        run = record.pending or schedules.take_next_time(record, name, definition, now)
        if not run or run.outcome != "pending":
            return run
        if stored := Reader(self._connection, run.plan_id).state_or_tombstone():
            schedules.settle(tx, record, run, definition, schedules.edition(stored.content, stored.principal))
            return run
        schedules.drop_if_outdated(record, run, definition, now)
        if run.outcome == "pending" and (other := record.unfinished(definition, self._status_of)):
            if run.is_put_back:  # it had its turn after that one, and may be half done
                return None
            self._skip(tx, record, run, definition, other)
        own = schedules.edition(digest(schedule.plan_at(run.time).content()), definition.principal)
        if run.outcome == "pending" and own not in run.editions:
            run.editions.append(own)
        return run

    def _skip(self, tx: SharedTransaction, record: Record, run: Run, definition: Definition, other: str) -> None:
        run.outcome, run.why = "skipped", f"Plan {other} had not ended."
        if record.escalation_id and escalations.is_open(self._connection, record.escalation_id):
            run.escalation_id = record.escalation_id  # or a schedule for each minute would fill the inbox
        elif self._status_of(other) == "escalated":
            advice = "It waits for a person, and no run starts until it has ended. Resolve its escalations first."
            schedules.escalate(tx, run, definition, other, advice)
            record.escalation_id = run.escalation_id

    def _submit(self, name: str, run: Run) -> bool:
        schedule = self._schedules[name]
        plan, known = schedule.plan_at(run.time), self._signers.get(schedule.signer or "")
        try:
            self._journal.submit(run.plan_id, plan, schedule.signer, known=known)
        except PlanwardError as error:
            if error.code in ("store_full", "store_unavailable"):
                return False
            if error.code != "plan_conflict":  # the next step finds out whose plan that is
                raise
        return True

    def _retire_removed(self) -> None:
        """A schedule that comes back is new, and does not run for the time that it was away. Its pause stays."""

        def retire(tx: SharedTransaction, name: str) -> None:
            with schedules.changing(tx, name) as record:
                record.timing = None

        published = workers.catalog(self._connection).schedules.keys() - self._schedules.keys()
        for name in self._published - published:
            self._journal.decide_shared(partial(retire, name=name))
        self._published = published
