"""`planward escalations` and its subcommands."""

from typing import Any

import click

from planward.cli import options
from planward.cli.terminal import emit, note, plain


@click.group()
def escalations() -> None:
    """Review the escalations that wait for a person.

    \b
    planward escalations list
    """


_FILTERS = {
    "--tool": ("tool", "GLOB", "Only these tools', or with (none) those about no call."),
    "--reason": ("reason", "REASON", "Only those with this reason."),
    "--tenant": ("tenant", "TENANT", "Only this tenant's."),
    "--plan": ("plan_id", "PLAN_ID", "Only this plan's."),
    "--older-than": ("older_than", "DURATION", "Only those that have been open this long."),
    "--newer-than": ("newer_than", "DURATION", "Only those that have not."),
}


def _filtered(command: Any) -> Any:
    for flag, (name, metavar, text) in reversed(_FILTERS.items()):
        command = click.option(flag, name, type=options.ID, metavar=metavar, help=text)(command)
    return command


@escalations.command("list")
@_filtered
@click.option("--group", is_flag=True, help="A line for each set of similar escalations.")
@options.as_json
def list_escalations(group: bool, as_json: bool, **filters: Any) -> None:
    """List the open escalations, oldest first.

    \b
    planward escalations list --group --newer-than 12h
    """
    from planward.cli import triage

    with options.connect() as service:
        escalations = triage.select(service, filters)
    if as_json and group:
        for alike in triage.groups(escalations):
            emit({"tool": alike[0].tool, "reason": alike[0].reason, "escalation_ids": [e.escalation_id for e in alike]})
    elif as_json:
        for escalation in escalations:
            emit(escalation)
    elif escalations:
        (triage.show_groups if group else triage.show_list)(escalations)
    else:
        note("No open escalation matches." if any(filters.values()) else "Nothing waits for a person.")


@escalations.command()
@_filtered
@click.option("--json", "as_json", is_flag=True, help="Hand the queued escalations to another program.")
@click.option("--follow", is_flag=True, help="With --json: wait for more when the queue is empty.")
@options.by
def drain(as_json: bool, follow: bool, by: str, **filters: Any) -> None:
    """Go through the open escalations and decide each.

    With --json it decides nothing. It takes each message off the escalation queue once it has written it out, and the
    escalation stays open until it is resolved.

    \b
    planward escalations drain --tool 'bank.*'
    planward escalations drain --json --follow | ./open-tickets
    """
    from planward.cli import triage

    if any(filters.values()) if as_json else follow:
        raise click.UsageError("--json hands over the whole queue, so it takes no filter, and only it can --follow.")
    with options.connect() as service:
        if as_json:
            for escalation in service.consume_escalations(follow=follow):
                emit(escalation)
        else:
            triage.walk(service, filters, by)


@escalations.command()
@click.argument("escalation_id", type=options.ID)
@options.as_json
def show(escalation_id: str, as_json: bool) -> None:
    """Show what was tried, what is known, and what each choice will do.

    \b
    planward escalations show 5f1c9a0b7d2e4c68
    """
    from planward.cli import views

    with options.connect() as service:
        escalation = service.as_it_stands(service.escalation(escalation_id))
        following = service.next_approval(escalation)
        is_open = service.is_open(escalation_id)
        if as_json:
            emit(escalation)
        else:
            views.show_escalation(service, escalation)
    note(f"\nNext: {views.resolve_command(escalation)}" if is_open else "\nIt is already resolved.")
    if following:
        note(f"The call needs more approvers. Next: {views.resolve_command(following)}")


@escalations.command()
@click.argument("words", nargs=-1, required=True, type=options.ID, metavar="[ESCALATION_ID] ACTION")
@click.option("--args", type=options.JSON, help="For retry, resend and approve: all of the call's arguments, amended.")
@click.option("--output", type=options.JSON, help="For done: what the call would have returned.")
@click.option("--answer", metavar="TEXT", help="For answer.")
@options.by
@options.note
@_filtered
@click.option("--all", "everything", is_flag=True, help="Every open escalation that takes the action.")
@options.dry_run
@click.option("--yes", is_flag=True, help="Do not ask before resolving in bulk.")
def resolve(words: tuple[str, ...], everything: bool, dry_run: bool, yes: bool, **details: Any) -> None:
    """Answer one escalation, or all that match the filters.

    In --args, a value left as ••• stays as it was. An amendment is data, so a new ${steps…} reference is refused: write
    $${steps…} to mean that text. In bulk, resend is refused, and --args and --output need exactly one match.

    \b
    planward escalations resolve 5f1c9a0b7d2e4c68 done --output '{"id": "pay_1"}'
    planward escalations resolve retry --tool 'bank.*' --reason exhausted --dry-run
    """
    from planward.cli import triage, views
    from planward.text import status_sentence

    filters = {name: details.pop(name) for name, _, _ in _FILTERS.values()}
    for flag, (name, _, _) in _FILTERS.items():
        if filters[name] == "":  # as from a shell variable that is not set
            raise click.UsageError(f"{flag} is blank. Leave it out to match any escalation.")
    bulk = everything or any(filters.values())
    if dry_run and not bulk:
        raise click.UsageError("--dry-run lists what a filter or --all would resolve, so give one of those.")
    if len(words) != (1 if bulk else 2):
        raise click.UsageError("Give an escalation's id and an action. In bulk, give an action and a filter or --all.")
    with options.connect() as service:
        if bulk:
            triage.resolve_all(service, triage.select(service, filters), words[0], dry_run, yes, **details)
            return
        escalation_id, action = words
        escalation = service.escalation(escalation_id)
        warnings = views.output_warnings(service, escalation, action, details["output"])
        resolved = triage.decide(service, escalation, action, **details)
        for warning in warnings:
            note(warning, "yellow")
        status = escalation.plan_id and service.known_status(escalation.plan_id)
        note(f"{resolved} {status_sentence(plain(escalation.plan_id), status)}" if status else resolved)
        if status and escalation.plan_id:
            views.warn_of_what_stands(service, escalation.plan_id)
            views.warn_if_no_worker(service, status)
