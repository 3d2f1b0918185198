"""`planward schedules` and its subcommands."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from planward.cli import options
from planward.cli.terminal import clock, command, emit, note, say, table

if TYPE_CHECKING:
    from planward.service import ListedSchedule

_name = click.argument("name", type=options.ID)


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def schedules(context: click.Context, as_json: bool) -> None:
    """List the schedules with their last and next runs, or steer one.

    \b
    planward schedules
    planward schedules pause nightly --note "The provider is down"
    """
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {"as_json": as_json}}
        return
    with options.connect() as service:
        found = service.schedules()
    if as_json:
        for schedule in found:
            emit(schedule)
    elif found:
        _summarize(found)
    else:
        note("No worker has a schedule. Declare one under schedules in planward.yaml, and start a worker.")


@schedules.command()
@_name
@options.as_json
def show(name: str, as_json: bool) -> None:
    """Show a schedule's latest runs, and why any did not start.

    \b
    planward schedules show nightly
    """
    with options.connect() as service:
        [schedule] = service.schedules(name)
    if as_json:
        emit(schedule)
        return
    _summarize([schedule])
    if schedule.runs:
        say()
        rows = [(run.plan_id, run.status, run.by or "-", run.why or run.note) for run in schedule.runs]
        table(("RUN", "STATUS", "BY", "WHY"), rows)


@schedules.command()
@_name
@options.by
@options.note
def pause(name: str, **decision: Any) -> None:
    """Start no run until it is resumed. One that has started goes on.

    \b
    planward schedules pause nightly
    """
    _switch(name, pause=True, **decision)
    note(f"To go on: {command('schedules', 'resume', name)}")


@schedules.command()
@_name
@options.by
@options.note
def resume(name: str, **decision: Any) -> None:
    """Go on from the next time. Those of the pause are not run.

    \b
    planward schedules resume nightly
    """
    _switch(name, pause=False, **decision)


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    try:
        if (time := None if text is None else datetime.fromisoformat(text)) is None or time.tzinfo:
            return time
    except ValueError:
        pass
    raise click.BadParameter("Write a time with its zone, like 2031-03-31T02:00:00Z.")


@schedules.command()
@_name
@click.option("--at", metavar="TIME", callback=_time, help="The run's time, which runs only once. Default: now.")
@options.by
@options.note
@options.as_json
def run(name: str, at: datetime | None, as_json: bool, **decision: Any) -> None:
    """Have a worker start a run now, even during a pause, and print its plan's id.

    \b
    planward schedules run nightly
    planward schedules run nightly --at 2031-03-31T02:00:00+02:00
    """
    with options.connect() as service:
        plan_id, is_new = service.run_schedule(name, at=at, **decision)
        if as_json:
            emit({"plan_id": plan_id, "is_new": is_new})
        else:
            say(plan_id)
        if not is_new:
            note("That time has a run already, so no other starts.")
        elif service.schedules(name)[0].status == "no_worker" or not service.has_workers():
            note("No worker that has this schedule is listening. It runs if one starts within catch_up.", "yellow")


def _switch(name: str, **decision: Any) -> None:
    with options.connect() as service:
        service.switch_schedule(name, **decision)
        _summarize(service.schedules(name))


def _summarize(found: "list[ListedSchedule]") -> None:
    table(("SCHEDULE", "CRON", "ZONE", "LAST RUN", "OUTCOME", "NEXT RUN", "STATUS"), map(_row, found))


def _row(schedule: "ListedSchedule") -> tuple[object, ...]:
    last = (schedule.runs[0].plan_id, schedule.runs[0].status) if schedule.runs else ("-", "-")
    status = schedule.status.replace("_", " ")
    if status == "paused" and (pause := schedule.switched):
        status = f"paused by {pause.by} since {clock(pause.at)}" + (f": {pause.note}" if pause.note else "")
    coming = f"{schedule.next_run:%Y-%m-%dT%H:%M:%SZ}" if schedule.next_run else "-"
    return schedule.name, schedule.cron, schedule.timezone, *last, coming, status
