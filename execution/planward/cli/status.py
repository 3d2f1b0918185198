"""`planward status` and the other commands that show plans: snapshot, history and results."""

from dataclasses import asdict, fields
from typing import Any

import click

from planward.cli import options
from planward.cli.terminal import clock, emit, note, say, table


@click.command()
@click.argument("plan_id", type=options.ID)
@options.as_json
def status(plan_id: str, as_json: bool) -> None:
    """Show a plan and each of its steps.

    \b
    planward status refund-1042
    """
    from planward.cli import views

    with options.connect() as service:
        plan = service.status(plan_id)
        if as_json:
            emit(plan)
            return
        views.show_steps(plan, service.mask(plan_id))
        views.show_line(service, plan_id)
        for step_id, others in service.key_sharers(plan_id).items():
            say(f"  {step_id} shares its idempotency key with: {', '.join(others)}")
        for escalation in service.escalations(plan_id)[:10]:
            note(f"Next: {views.resolve_command(escalation)}")
        views.warn_if_no_worker(service, plan.status)


@click.command()
@click.argument("plan_id", type=options.ID)
@click.option("--at", "position", type=int, metavar="N", help="After this entry, as `history` numbers them.")
@options.as_json
def snapshot(plan_id: str, position: int | None, as_json: bool) -> None:
    """Show a plan as it stood at a point of its journal. No tool is called.

    \b
    planward snapshot refund-1042 --at 4 --json
    """
    from planward.cli import views

    with options.connect() as service:
        plan = service.status(plan_id, at=position)
        if as_json:
            emit(plan)
        else:
            say(f"After entry {plan.position}, at {clock(plan.timestamp)}:")
            views.show_steps(plan, service.mask(plan_id))


@click.command()
@click.argument("plan_id", type=options.ID)
@options.as_json
def history(plan_id: str, as_json: bool) -> None:
    """Show a plan's journal: every call, outcome and decision.

    \b
    planward history refund-1042
    """
    from planward.machine.events import WIRE_NAMES
    from planward.machine.projections import moment
    from planward.text import narrate

    rows = []
    with options.connect() as service:
        reader, mask = service.reader(plan_id), service.mask(plan_id)
        for event in reader.news():
            at = moment(reader.at)
            if as_json:
                stamp = {"position": reader.position, "timestamp": at.isoformat().replace("+00:00", "Z")}
                emit({**stamp, "event": WIRE_NAMES[type(event)], **_fields_of(event)})
            elif words := narrate(event, reader.at):
                rows.append((reader.position, clock(at), getattr(event, "job", ""), mask(words)))
    if rows:
        table(("AT", "TIME", "STEP", "WHAT HAPPENED"), rows)


@click.command()
@click.argument("plan_id", type=options.ID)
@options.as_json
def results(plan_id: str, as_json: bool) -> None:
    """Show a plan's StateChanges.

    They come from its journal, and stay on the results queue.

    \b
    planward results refund-1042 --json
    """
    from planward.cli.views import detail

    with options.connect() as service:
        changes, mask = service.changes(plan_id), service.mask(plan_id)
    if as_json:
        for change in changes:
            emit(change)
    else:
        rows = [(c.sequence, clock(c.timestamp), c.step_id or "(plan)", c.status, detail(c, mask)) for c in changes]
        table(("SEQUENCE", "TIME", "STEP", "STATUS", ""), rows)


def _fields_of(event: Any) -> dict[str, Any]:
    """By name, without those that have their defaults."""
    defaults = {field.name: field.default for field in fields(event)}
    return {name: value for name, value in asdict(event).items() if value != defaults[name]}
