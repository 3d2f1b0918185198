"""A revoke in Flower holds the task's plan.

Celery's own would skip one wake-up, which the sweeper would send again, or kill a write in flight.
"""

import logging
from functools import partial
from typing import Any

from celery.worker.control import control_command

from planward.contracts.errors import PlanwardError
from planward.machine.plan import commands
from planward.store.journal import Journal
from planward.store.redis.envelopes import plan_of_task

log = logging.getLogger(__name__)


def register(journal: Journal) -> None:
    @control_command(variadic="task_id", signature="[id1 [id2 [... [idN]]]]")
    def revoke(state: Any, task_id: str | list[str], **_: Any) -> dict[str, str]:
        """Hold the plans of these tasks."""
        held = []
        for plan_id in filter(None, map(plan_of_task, [task_id] if isinstance(task_id, str) else task_id)):
            try:
                journal.decide(plan_id, partial(commands.hold, by="flower", note="A task was revoked."))
                held.append(plan_id)
            except PlanwardError as error:
                log.warning("A revoke held nothing: %s", error)
        return {"ok": f"plans {held} are held"}

    control_command(name="terminate", variadic="task_id")(revoke)
