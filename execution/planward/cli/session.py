"""The client, with the few things that only the command line needs."""

import uuid
from collections.abc import Iterator
from itertools import count

from planward.cli.terminal import note
from planward.client import Client
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import digest
from planward.store import fleet, keys
from planward.store.connection import Connection

_PAGE = 500


class Session(Client):
    @property
    def connection(self) -> Connection:
        return self._connection

    @property
    def embedded(self) -> bool:
        return self._store.embedded

    def warn_if_no_worker(self) -> None:
        if not fleet.count_workers(self._connection):
            ways = "planward worker, or planward run with the plan's file" if self.embedded else "planward worker"
            note(f"No worker is listening. Plans wait until one starts: {ways}", "yellow")

    def known_status(self, plan_id: str) -> str | None:
        status: str | None = self._connection.call("HGET", keys.STATUSES, plan_id)
        return status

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
