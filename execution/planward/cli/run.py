"""`planward run`."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from planward.cli import continuing, options
from planward.cli.terminal import command, note, plain
from planward.contracts.errors import PlanwardError

if TYPE_CHECKING:
    from planward.contracts.messages import StateSnapshot


@click.command()
@click.argument("file")
@options.config
@options.as_json
@click.option("--stubs", metavar="FILE", help="Only rehearse, with the replies in this file in place of the tools.")
@continuing.option
@options.for_tenant
@options.priority
def run(
    file: str,
    config_path: str | None,
    as_json: bool,
    stubs: str | None,
    continues: str | None,
    tenant: str | None,
    priority: str | None,
) -> None:
    """Submit a plan and follow it until it ends or needs a person.

    With no PLANWARD_REDIS_URL it brings its own server and worker. Run again, it picks the plan up. Once a plan has
    ended, only its plan_id keeps it from running a second time.

    With --continues, a file that still has the old plan's id gets a new one, made from that id and its content. So the
    same command finds the same plan again. To mend it once more, continue the new id.

    \b
    planward run plan.yaml
    planward run plan.yaml --stubs stubs.yaml
    planward run mended.yaml --continues order-1042
    """
    from planward import traceparent
    from planward.cli import plan_files, views
    from planward.cli.processes import local_worker
    from planward.cli.progress import follow, waits_for_a_person_in
    from planward.contracts.messages import AT_REST, ENDED
    from planward.settings import load_config, load_limits

    if stubs is None and os.environ.get("PLANWARD_REDIS_URL"):
        with options.connect() as service:
            limits = service.limits()
    else:
        limits = load_limits(config_path)
    documents = plan_files.read(file, limits, tenant, priority)
    if len(documents) > 1:
        raise PlanwardError("invalid_plan", f"{file} has {len(documents)} plans. Use `planward submit` for several.")
    [(_, plan)] = plan_files.validate(documents, limits)
    if stubs is not None:
        from planward.cli.stubs import rehearse

        raise SystemExit(_exit_status(rehearse(plan, stubs, config_path, as_json, continues)))
    with options.connect() as service, ExitStack() as stack:
        if continues is not None:
            plan = continuing.in_place_of(continues, plan, service)
        plan_id = service.id_for_run(plan)
        before = service.known_status(plan_id)
        config = load_config(config_path) if service.embedded and before not in AT_REST else None
        if config and not before:  # check against the tools first, so that a mistake does not use the id up
            plan_files.warn_if_no_config(config.path)
            plan_files.validate(documents, limits, config.gate, warn=False)
        if service.embedded:
            service.publish_limits(limits)
        try:
            service.submit_checked(plan.model_copy(update={"plan_id": plan_id}), service.signer, traceparent.current())
        except PlanwardError as error:
            raise continuing.with_the_way_out(error, plan) from None
        if before:
            again = f"Plan {plain(plan_id)} has run before, so nothing is done again. This is how it went:"
            note(again if before in ENDED else f"Picking up plan {plain(plan_id)}.")
        worker = stack.enter_context(local_worker(config.path)) if config else None
        ending = follow(service, plan_id, as_json, worker)
        views.show_ending(ending, service.mask(plan_id), err=as_json)
        with service.reading(plan_id) as reader:
            awaited = waits_for_a_person_in(service, reader.state)
        views.show_line(service, plan_id, err=as_json)
        if awaited:
            note(plain(f"It starts once a person has settled the writes of plan {awaited}."), "yellow")
        if ending.status == "held":
            note(f"\nNext: {command('resume', plan_id)}")
        if ending.status in ENDED and not plan.plan_id:
            service.end_run(plan)
        for escalation in service.escalations(awaited or plan_id)[:3]:
            note()
            views.show_escalation(service, escalation, err=True)
            note(f"\nNext: {views.resolve_command(escalation)}")
    raise SystemExit(3 if awaited else _exit_status(ending))


def _exit_status(plan: "StateSnapshot") -> int:
    if plan.status in ("escalated", "held"):
        return 3
    if plan.error and plan.error.kind == "invalid_plan":
        return 2
    return 0 if plan.status == "success" else 1
