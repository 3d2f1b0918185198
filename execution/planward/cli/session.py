"""The desk, with the few things that only the command line needs."""

import uuid

from planward.cli.terminal import note
from planward.contracts.plan import ExecutionPlan
from planward.contracts.values import digest
from planward.desk import Desk
from planward.store.redis import keys, workers


class Session(Desk):
    def warn_if_no_worker(self) -> None:
        if not workers.living(self.connection):
            ways = "planward worker, or planward run with the plan's file" if self.embedded else "planward worker"
            note(f"No worker is listening. Plans wait until one starts: {ways}", "yellow")

    def id_for_run(self, plan: ExecutionPlan) -> str:
        """A plan with no id gets a new one, unless an earlier `run` of it was left before its end."""
        if plan.plan_id:
            return plan.plan_id
        key = keys.run(digest(plan.content()))
        _, plan_id = self.connection.read(("SET", key, str(uuid.uuid4()), "NX"), ("GET", key))
        return str(plan_id)

    def end_run(self, plan: ExecutionPlan) -> None:
        self.connection.call("DEL", keys.run(digest(plan.content())))
