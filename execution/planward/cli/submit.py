"""`planward submit`."""

from typing import TYPE_CHECKING

import click

from planward.cli import continuing, options
from planward.cli.terminal import emit, note, plain, say, with_progress
from planward.contracts.errors import PlanwardError

if TYPE_CHECKING:
    from planward.contracts.plan import ExecutionPlan
    from planward.loader import Document
    from planward.service import Service


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@continuing.option
@options.for_tenant
@options.priority
@options.as_json
def submit(
    files: tuple[str, ...], continues: str | None, tenant: str | None, priority: str | None, as_json: bool
) -> None:
    """Store plans for the workers, and print their ids.

    A file may hold several plans, and - is standard input. If any plan is malformed, none is stored.

    \b
    planward submit plans.jsonl
    planward submit mended.yaml --continues order-1042
    """
    from planward.cli import plan_files, views

    with options.connect() as service:
        limits = service.limits()
        try:
            documents = [one for file in files for one in plan_files.read(file, limits, tenant, priority)]
            plans = plan_files.validate(documents, limits)
            if continues is not None:
                if len(plans) > 1:
                    raise PlanwardError("invalid_input", f"--continues takes one plan, and there are {len(plans):,}.")
                plans = [(document, continuing.in_place_of(continues, plan, service)) for document, plan in plans]
        except PlanwardError as error:
            raise PlanwardError(error.code, f"{error}\nNo plan was stored.") from None
        stored = _store(service, plans, as_json)
        views.warn_if_no_worker(service)
    if stored < len(plans):
        message = f"{stored:,} of {len(plans):,} plans are stored: all but those named above."
        raise PlanwardError("plan_conflict", message)


def _store(service: "Service", plans: "list[tuple[Document, ExecutionPlan]]", as_json: bool) -> int:
    """Print the id of each plan once it is stored. Returns how many are."""
    from planward import traceparent

    stored = 0
    for document, plan in with_progress(plans, "Submitted"):
        try:
            plan_id, _ = service.submit_checked(plan, service.signer, traceparent.current())
        except (PlanwardError, KeyboardInterrupt) as error:
            if isinstance(error, PlanwardError) and error.code == "plan_conflict":
                note(plain(f"{document.source}: {continuing.with_the_way_out(error, plan)}"), "red")
                continue
            so_far = f"{stored:,} of {len(plans):,} plans are stored, and their ids were printed."
            note(plain(f"Stopped at {document.source}. {so_far} None after it was sent."), "red")
            raise
        stored += 1
        if as_json:
            emit({"plan_id": plan_id, "source": document.source})
        else:
            say(plan_id)
    return stored
