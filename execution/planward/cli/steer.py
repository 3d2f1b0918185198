"""The commands that steer a plan: hold, resume, cancel, rollback, replay and signal."""

from typing import TYPE_CHECKING, Any

import click

from planward.cli import options
from planward.cli.terminal import clock, command, note, plain, table

if TYPE_CHECKING:
    from planward.service import Service


def _one_plan_or_tools(command: Any) -> Any:
    command = options.by(options.note(command))
    command = click.option("--all", "everything", is_flag=True, help="Every call of every plan.")(command)
    command = click.option("--tenant", metavar="NAME", help="Only this tenant's calls. Alone, all of them.")(command)
    command = click.option("--tool", metavar="GLOB", help="Every plan's calls of these tools.")(command)
    return click.argument("plan_id", type=options.ID, required=False)(command)


@click.command()
@_one_plan_or_tools
def hold(plan_id: str | None, tool: str | None, tenant: str | None, everything: bool, **decision: Any) -> None:
    """Start no further call of a plan, of a tool, or at all. Calls in flight finish.

    With no argument it lists the stop switches that are on.

    \b
    planward hold refund-1042
    planward hold --tool 'bank.*' --note "The bank is double-booking"
    planward hold --tenant acme
    """
    from planward.machine.projections import moment

    pattern = _pattern(plan_id, tool, tenant, everything)
    with options.connect() as service:
        if plan_id:
            service.steer(plan_id, "hold", **decision)
            _report(service, plan_id)
            return
        if pattern:
            service.require_a_tool(pattern)
            service.hold_tools(pattern, tenant=tenant, **decision)
        if stopped := service.stop_switches():
            rows = [(name, s["by"], clock(moment(s["at"])), s["note"]) for name, s in stopped.items()]
            table(("STOPPED", "BY", "SINCE", "WHY"), rows)
        if pattern:
            which = ["--tool", tool] if tool else ["--all"] if everything else []
            note(f"To go on: {command('resume', *which, *(['--tenant', tenant] if tenant else []))}")
        elif not stopped:
            note("No stop switch is on.")


@click.command()
@_one_plan_or_tools
def resume(plan_id: str | None, tool: str | None, tenant: str | None, everything: bool, **decision: Any) -> None:
    """Lift a hold.

    \b
    planward resume refund-1042
    planward resume --tool 'bank.*'
    """

    pattern = _pattern(plan_id, tool, tenant, everything)
    if not plan_id and not pattern:
        raise click.UsageError("Name a plan, --tool, --tenant or --all.")
    with options.connect() as service:
        if plan_id:
            service.steer(plan_id, "resume", **decision)
            _report(service, plan_id)
        elif pattern:
            service.resume_tools(pattern, tenant=tenant, **decision)
            others = plain(", ".join(service.stop_switches()))
            note(f"Resumed. Still stopped: {others}" if others else "Resumed.")


@click.command()
@click.argument("plan_id", type=options.ID)
@options.by
@options.note
def cancel(plan_id: str, **decision: Any) -> None:
    """End a plan once its writes in flight are settled. What it has done stands.

    \b
    planward cancel refund-1042 --note "The customer kept the lamp"
    """

    with options.connect() as service:
        service.steer(plan_id, "cancel", **decision)
        _report(service, plan_id)


@click.command()
@click.argument("plan_id", type=options.ID)
@options.dry_run
@options.by
@options.note
def rollback(plan_id: str, dry_run: bool, **decision: Any) -> None:
    """Undo a plan's writes that have an undo, latest first. A plan that has not ended is cancelled first.

    \b
    planward rollback refund-1042 --dry-run
    """
    from planward.contracts.messages import AT_REST
    from planward.previews import writes_to_come

    with options.connect() as service:
        is_moving = not dry_run and service.known_status(plan_id) not in AT_REST  # a preview would let it write on
        fates = [] if is_moving else service.rollback_preview(plan_id)
        rows = [(fate.step_id, fate.tool, fate.words) for fate in fates]
        if not dry_run:
            service.steer(plan_id, "rollback", **decision)
        if rows:
            table(("STEP", "TOOL", "ROLLBACK"), rows)
        if dry_run:
            with service.reading(plan_id) as reader:
                for sentence in writes_to_come(reader.state, service.catalog()):
                    note(plain(sentence))
            note("Nothing was changed." if rows else "The plan has no write to undo so far.")
        else:
            _report(service, plan_id)


@click.command()
@click.argument("plan_id", type=options.ID)
@click.option("--queue", metavar="NAME", help="In place of the plan's own results queues.")
def replay(plan_id: str, queue: str | None) -> None:
    """Publish a plan's StateChanges again. No tool is called.

    \b
    planward replay refund-1042
    """

    with options.connect() as service:
        note(f"Published {service.replay(plan_id, queue)} StateChanges.")


@click.command()
@click.argument("plan_id", type=options.ID)
@click.argument("name", type=options.ID)
@click.option("--data", type=options.JSON, help="The output of the steps that wait for it.")
def signal(plan_id: str, name: str, data: Any) -> None:
    """Send a plan the signal that a step waits for. One that comes early is kept.

    \b
    planward signal return-77 parcel-arrived --data '{"condition": "good"}'
    """

    with options.connect() as service:
        service.signal(plan_id, name, data)
        _report(service, plan_id)


def _pattern(plan_id: str | None, tool: str | None, tenant: str | None, everything: bool) -> str | None:
    from planward.contracts.commands import require_switch

    if sum(map(bool, (plan_id, tool, everything))) > 1:
        raise click.UsageError("Name only one of a plan, --tool and --all.")
    if plan_id and tenant is not None:
        raise click.UsageError("--tenant stops a tenant's calls, so it does not go with a plan.")
    if tool is None and tenant is None and not everything:
        return None
    require_switch(pattern := "*" if tool is None else tool, tenant)
    return pattern


def _report(service: "Service", plan_id: str) -> None:
    from planward.cli import views
    from planward.text import status_sentence

    status = service.last_status(plan_id)
    note(status_sentence(plain(plan_id), status))
    views.warn_of_what_stands(service, plan_id)
    views.warn_if_no_worker(service, status)
