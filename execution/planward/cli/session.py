"""The client, with the few things that only the command line needs."""

import uuid
from collections.abc import Iterator
from itertools import count

from planward.cli.terminal import note
from planward.client import Client
from planward.contracts.controls import results_queue
from planward.contracts.errors import PlanwardError, did_you_mean, quoted
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import digest
from planward.machine import rollback
from planward.machine.draft import Draft
from planward.machine.facts import matches, name_of
from planward.machine.masking import Mask
from planward.store import fleet, keys
from planward.store.connection import Connection
from planward.store.reading import Lookups

_PAGE = 500


class Session(Client):
    @property
    def connection(self) -> Connection:
        return self._connection

    @property
    def embedded(self) -> bool:
        return self._store.embedded

    def warn_if_no_worker(self) -> None:
        if not fleet.living(self._connection):
            ways = "planward worker, or planward run with the plan's file" if self.embedded else "planward worker"
            note(f"No worker is listening. Plans wait until one starts: {ways}", "yellow")

    def known_status(self, plan_id: str) -> str | None:
        status: str | None = self._connection.call("HGET", keys.STATUSES, plan_id)
        return status

    def mask(self, plan_id: str) -> Mask:
        with self._journal.reading(plan_id) as reader:
            return Mask.of(reader.state, reader.state.jobs, reader.value)

    def require_a_tool(self, pattern: str) -> None:
        """A stop switch with a typo in it would stop nothing, and say that it had."""
        known = fleet.catalog(self._connection).tools
        if known and not any(matches(tool, pattern) for tool in known):
            hint = did_you_mean(pattern, map(name_of, known))
            raise PlanwardError("invalid_input", f"No worker has a tool that matches {quoted(pattern)}.{hint}")

    def rollback_preview(self, plan_id: str) -> list[tuple[str, str, str]]:
        """Each write, with its tool and what a rollback would do about it."""
        with self._journal.reading(plan_id) as reader:
            return rollback.preview(Draft(reader.state, Lookups(self._connection, reader), reader.now))

    def replay(self, plan_id: str, queue: str | None) -> int:
        try:
            return self._journal.publish_again(plan_id, queue and results_queue(queue))
        except ValueError as error:
            raise PlanwardError("invalid_input", str(error)) from None

    def id_for_run(self, plan: ExecutionPlan) -> str:
        """A plan with no id gets a new one, unless an earlier `run` of it was left before its end."""
        if plan.plan_id:
            return plan.plan_id
        key = keys.run(digest(plan.content()))
        _, plan_id = self._connection.read(("SET", key, str(uuid.uuid4()), "NX"), ("GET", key))
        return str(plan_id)

    def end_run(self, plan: ExecutionPlan) -> None:
        self._connection.call("DEL", keys.run(digest(plan.content())))

    def plans(self) -> Iterator[tuple[str, str, float]]:
        """Each plan's id, status and time of submission, newest first."""
        for start in count(0, _PAGE):
            page = self._connection.call("ZRANGE", keys.PLANS, start, start + _PAGE - 1, "REV", "WITHSCORES")
            if not page:
                return
            statuses = self._connection.call("HMGET", keys.STATUSES, *page[::2])
            yield from zip(page[::2], statuses, (float(at) / 1000 for at in page[1::2]), strict=True)
