"""The commands for the people who review escalations."""

from typing import Any

import click

from planward.cli import options


class _Json(click.ParamType[Any]):
    name = "json"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from planward.documents import parse_json

        try:
            return parse_json(value)
        except ValueError as error:
            self.fail(f"It is not JSON: {error}.", param, ctx)


@click.group()
def escalations() -> None:
    """Review the cases that wait for a person.

    \b
    planward escalations list
    """


@escalations.command("list")
@click.option("--plan", "plan_id", type=options.ID, metavar="PLAN_ID", help="Only this plan's.")
@options.as_json
def list_cases(plan_id: str | None, as_json: bool) -> None:
    """List the open escalations, oldest first.

    \b
    planward escalations list --plan refund-1042
    """
    from planward.cli.session import Session
    from planward.cli.terminal import brief, clock, emit, note, table

    with Session() as session:
        cases = session.escalations(plan_id)
    if as_json:
        for case in cases:
            emit(case)
    elif cases:
        rows = [
            (
                c.escalation_id,
                clock(c.timestamp),
                c.reason,
                c.plan_id,
                c.step_id,
                c.tool,
                c.error and brief(c.error.message),
            )
            for c in cases
        ]
        table(("ESCALATION", "OPENED", "REASON", "PLAN", "STEP", "TOOL", ""), rows)
    else:
        note("Nothing waits for a person.")


@escalations.command()
@click.argument("escalation_id", type=options.ID)
@options.as_json
def show(escalation_id: str, as_json: bool) -> None:
    """Show what was tried, what is known, and what each choice will do.

    \b
    planward escalations show 5f1c9a0b7d2e4c68
    """
    from planward.cli import describing
    from planward.cli.session import Session
    from planward.cli.terminal import emit, note
    from planward.store import escalations as index

    with Session() as session:
        case = index.fetch_one(session.connection, escalation_id)
        is_open = index.is_open(session.connection, escalation_id)
    if as_json:
        emit(case)
    else:
        describing.show_case(case)
    note(f"\nNext: {describing.resolve_command(case)}" if is_open else "\nIt is already resolved.")


@escalations.command()
@click.argument("escalation_id", type=options.ID)
@click.argument("action")
@click.option("--args", type=_Json(), help="For retry and resend: all of the call's arguments, amended.")
@click.option("--output", type=_Json(), help="For done: what the call would have returned.")
@options.by
@options.note
def resolve(escalation_id: str, action: str, **details: Any) -> None:
    """Answer an escalation with one of its actions.

    \b
    planward escalations resolve 5f1c9a0b7d2e4c68 done --output '{"id": "pay_1"}'
    """
    from planward.cli.session import Session
    from planward.cli.terminal import note, plain
    from planward.contracts.messages import AT_REST
    from planward.store import escalations as index

    with Session() as session:
        session.resolve(escalation_id, action, **details)
        case = index.fetch_one(session.connection, escalation_id)
        status = case.plan_id and session.known_status(case.plan_id)
        note(f"Resolved. Plan {plain(case.plan_id)} is {status}." if status else "Resolved.")
        if status and status not in AT_REST:
            session.warn_if_no_worker()


COMMANDS = (escalations,)
