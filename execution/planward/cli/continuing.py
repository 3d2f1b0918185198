"""The option `--continues`, of `submit` and `run`."""

from typing import TYPE_CHECKING

import click

from planward.cli import options
from planward.cli.terminal import note, plain
from planward.contracts.errors import PlanwardError, quoted

if TYPE_CHECKING:
    from planward.contracts.plan import ExecutionPlan
    from planward.service import Service

option = click.option(
    "--continues", type=options.ID, metavar="PLAN_ID", help="A plan that this replaces, and whose writes it keeps."
)


def in_place_of(old_id: str, plan: "ExecutionPlan", service: "Service") -> "ExecutionPlan":
    """The plan, made to continue another. If its file still has the id of a plan in that line, it gets a new one."""
    from planward.contracts.values import digest

    if plan.continues not in (None, old_id):
        message = f"The file has continues: {quoted(plan.continues, 210)}, and --continues names another. Drop one."
        raise PlanwardError("invalid_input", message)
    with service.reading(old_id) as reader:  # so that a slip in the id does not use the new one up
        taken = (old_id, reader.state.plan.continues, *(reader.state.predecessors or ()))
    if not service.known_status(old_id):
        raise PlanwardError("not_found", f"Plan {quoted(old_id, 210)} is only in the archive, and cannot be continued.")
    plan = plan.model_copy(update={"continues": old_id})
    if plan.plan_id and plan.plan_id in taken:
        new_id = f"{plan.plan_id[:191]}.{digest(plan.content())[:8]}"  # the same command again finds the same plan
        note(plain(f"The id {plan.plan_id} is an earlier plan's, so this one is {new_id}."))
        return plan.model_copy(update={"plan_id": new_id})
    return plan


def with_the_way_out(conflict: PlanwardError, plan: "ExecutionPlan") -> PlanwardError:
    """The store's message offers `continues` only for the sender's own plan."""
    import shlex

    if conflict.code != "plan_conflict" or "continues:" not in conflict.message or plan.continues:
        return conflict
    hint = f"Or leave the file as it is, and add --continues {shlex.quote(plan.plan_id or '')}"
    return PlanwardError(conflict.code, f"{conflict.message} {hint}")
