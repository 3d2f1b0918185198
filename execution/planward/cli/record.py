"""The commands that take a filter of plans: plans, audit and erase."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from planward.cli import options
from planward.cli.terminal import brief, clock, emit, note, plain, table, with_progress
from planward.contracts.errors import PlanwardError

if TYPE_CHECKING:
    from planward.contracts.record import PlanFilter, PlanSummary
    from planward.service import Service

_PREVIEWED = 20
_FILTERS = {
    "text": ("TEXT", "Part of an id, goal, correlation id or metadata value, in either case."),
    "correlation_id": ("ID", "Only plans with this correlation id."),
    "metadata": ("KEY=VALUE", "Only plans with this metadata, which may also be a JSON object. Repeatable."),
    "status": ("STATUS", "Only plans with this status."),
    "tenant": ("TENANT", "Only this tenant's."),
    "since": ("WHEN", "Submitted since a date, a time or so long ago: 2031-03-01, 2031-03-01T09:30Z, 90d."),
    "until": ("WHEN", "Submitted before then. A date includes its day."),
}


def _filtered(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filter's options, as `wanted`."""

    @wraps(command)
    def run(**given: Any) -> None:
        from planward.contracts.record import PlanFilter, metadata_in

        filters = {name: given.pop(name) for name in _FILTERS}
        filters["metadata"] = metadata_in(filters["metadata"])
        command(wanted=PlanFilter.of(**filters), **given)

    for name, (metavar, words) in reversed(_FILTERS.items()):
        flag = f"--{name.replace('_', '-')}"
        click.option(flag, type=options.ID, metavar=metavar, help=words, multiple=name == "metadata")(run)
    return run


@click.command()
@_filtered
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True)
@options.as_json
def plans(wanted: "PlanFilter", limit: int, as_json: bool) -> None:
    """List plans, newest first.

    \b
    planward plans --status escalated
    planward plans --text "order 1042" --since 7d
    planward plans --metadata customer=anna@example.com
    """
    with options.connect() as service:
        found = list(islice(service.record.plans(wanted), limit + 1))
        if as_json:
            for plan in found[:limit]:
                fields = plan.model_dump(mode="json", exclude_defaults=True)
                emit({"submitted" if name == "submitted_at" else name: value for name, value in fields.items()})
        elif found:
            _show(service, found[:limit])
        else:
            note("There are no plans." if wanted.is_empty else "There are no such plans.")
    if found[limit:]:
        note("There are more. Raise --limit to see them.")


@click.command()
@click.argument("plan_id", type=options.ID, required=False)
@_filtered
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe to open in a spreadsheet.")
def audit(plan_id: str | None, wanted: "PlanFilter", as_json: bool, as_csv: bool) -> None:
    """Export the calls that plans have made, and what people decided. Sensitive fields are masked.

    \b
    planward audit refund-1042
    planward audit --metadata customer=anna@example.com --since 2031-01-01 --until 2031-03-31 --csv
    """
    from planward.cli import exports
    from planward.store.archive.stored import submitted_of

    if as_json and as_csv:
        raise click.UsageError("Give only one of --json and --csv.")
    _require_not_both(plan_id, wanted)
    write = exports.as_json if as_json else exports.csv_writer() if as_csv else exports.as_a_table
    count, is_whole = 0, True
    with options.connect() as service:
        matching = ((plan.plan_id, submitted_of(plan)) for plan in service.record.plans(wanted))
        for name, submitted in matching if plan_id is None else [(plan_id, None)]:
            try:
                rows = exports.rows_of(service, name, submitted)
            except PlanwardError as error:
                if plan_id is not None or error.code not in ("not_found", "newer_format"):
                    raise
                note(f"Plan {plain(name)} is left out. {error.message}", "red")
                is_whole = False
            else:
                write(rows)
                count += len(rows)
    if not is_whole:
        raise SystemExit(1)
    if not count:
        note("There are no such calls or decisions.")


@click.command()
@click.argument("plan_id", type=options.ID, required=False)
@_filtered
@options.by
@options.note
@options.dry_run
@click.option("--yes", is_flag=True, help="Do not ask.")
def erase(plan_id: str | None, wanted: "PlanFilter", dry_run: bool, yes: bool, **decision: Any) -> None:
    """Remove the data of a plan that has ended, or of all that match. Who decided what is kept.

    An id stays taken, so its plan cannot run again.

    \b
    planward erase refund-1042 --note "The customer asked"
    planward erase --text anna@example.com --dry-run
    """
    _require_not_both(plan_id, wanted)
    if plan_id is None and wanted.is_empty:
        raise click.UsageError("Name a plan, or give a filter such as --text. An empty one would erase every plan.")
    with options.connect() as service:
        if plan_id is None:
            _erase_matching(service, wanted, dry_run, yes, decision)
        elif dry_run:
            note(f"Plan {plain(plan_id)} is {service.last_status(plan_id)}. Nothing was changed.")
        else:
            if not yes:
                status = service.last_status(plan_id)
                question = f"Erase plan {plain(plan_id)} ({status})? It can then be neither shown nor rolled back."
                click.confirm(question, abort=True, err=True)
            service.record.erase(plan_id, **decision)
            note(f"Plan {plain(plan_id)} is erased.")


def _erase_matching(
    service: "Service", wanted: "PlanFilter", dry_run: bool, yes: bool, decision: dict[str, Any]
) -> None:
    """Only the plans that were counted in the preview, whatever has come since."""
    from planward.text import counted

    matching = service.record.plans(wanted)
    first = list(islice(matching, None if dry_run else _PREVIEWED))
    found = [*first, *matching]
    if dry_run or not yes:
        _show(service, first)
        if len(found) > len(first):
            note(f"… and {len(found) - len(first):,} more, which --dry-run lists.")
        letters = service.record.count_dead_letters(wanted)
        what = f"{counted(len(found), 'plan')} and {counted(letters, 'dead letter')}"
        if dry_run:
            note(f"{what} match. Nothing was changed.")
            return
        if found or letters:
            click.confirm(f"Erase {what}? They can then be neither shown nor rolled back.", abort=True, err=True)
    done = service.record.erase_all(with_progress(found, "Tried"), wanted, **decision)
    note(f"Erased {counted(len(done.erased), 'plan')} and {counted(len(done.dead_letters), 'dead letter')}.")
    if done.refused:
        note(f"{counted(len(done.refused), 'plan')} could not be erased:", "red")
        table((), [("", reason) for reason in done.refused.values()], err=True)
        raise SystemExit(1)


def _require_not_both(plan_id: str | None, wanted: "PlanFilter") -> None:
    if plan_id is not None and not wanted.is_empty:
        raise click.UsageError("Name a plan or give filters, but not both.")


def _show(service: "Service", found: "list[PlanSummary]") -> None:
    """Without the columns that no plan has."""
    columns: dict[str, list[str | None]] = {
        "PLAN": [plan.plan_id for plan in found],
        "STATUS": [plan.status for plan in found],
        "SUBMITTED": [clock(plan.submitted_at) for plan in found],
        "TENANT": [plan.tenant for plan in found],
        "CORRELATION": [plan.correlation_id for plan in found],
        "GOAL": [_goal(service, plan) for plan in found],
        "WARNING": [" ".join(plan.warnings) for plan in found],
    }
    if filled := {name: cells for name, cells in columns.items() if any(cells)}:
        table(list(filled), zip(*filled.values(), strict=True))


def _goal(service: "Service", plan: "PlanSummary") -> str | None:
    from planward.store.archive.stored import submitted_of

    with suppress(PlanwardError):  # it has just gone, or is of a newer format
        return plan.goal and brief(service.mask(plan.plan_id, (), submitted_of(plan))(plan.goal), 60)
    return None
