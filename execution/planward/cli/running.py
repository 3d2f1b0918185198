"""The commands that take plan files: check, run and submit."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from planward.cli import options

if TYPE_CHECKING:
    from planward.contracts.limits import Limits
    from planward.contracts.messages import StateSnapshot
    from planward.contracts.plan import ExecutionPlan
    from planward.loader import Document
    from planward.service import Service
    from planward.settings import Configuration
    from planward.tools.gate import Gate

_SLOW_TO_READ = 1_000_000
_MOST_BAD_PLANS = 100


@click.command()
@click.argument("file")
@options.config
@options.as_json
@click.option("--graph", is_flag=True, help="Print the plan as a Mermaid flowchart instead.")
def check(file: str, config_path: str | None, as_json: bool, graph: bool) -> None:
    """Validate a plan and explain each step's risk.

    It needs no server and no secret, and calls no tool.

    \b
    planward check plan.yaml
    """
    from datetime import UTC, datetime

    from planward.cli.drawing import mermaid
    from planward.cli.terminal import emit, note, table
    from planward.settings import load_config
    from planward.tools.preflight import preflight, risks_in

    gate = _gate_of(load_config(config_path, secrets=False))
    for document, plan in _checked(_read(file, gate.limits()), gate.limits(), gate):
        rows = list(risks_in(plan, preflight(plan, gate.registry, datetime.now(UTC).date())))
        if graph:
            click.echo("\n".join(mermaid(plan)))
        elif as_json:
            for row in rows:
                emit({"plan_id": plan.plan_id, **row._asdict()})
        else:
            table(("STEP", "TOOL", "EFFECT", "UNDO", "IF ITS REPLY IS LOST"), rows)
        note(f"{document.source} is valid.", "green")


@click.command()
@click.argument("file")
@options.config
@options.as_json
@click.option("--stubs", metavar="FILE", help="Only rehearse, with the replies in this file in place of the tools.")
def run(file: str, config_path: str | None, as_json: bool, stubs: str | None) -> None:
    """Submit a plan and follow it until it ends or needs a person.

    With no PLANWARD_REDIS_URL it brings its own server and worker. Run again, it picks the plan up. Once a plan has
    ended, only its plan_id keeps it from running a second time.

    \b
    planward run plan.yaml
    planward run plan.yaml --stubs stubs.yaml
    """
    from planward.cli import describing
    from planward.cli.following import follow
    from planward.cli.local_worker import local_worker
    from planward.cli.terminal import command, note, plain
    from planward.contracts.errors import PlanwardError
    from planward.contracts.messages import AT_REST, ENDED
    from planward.service import Service
    from planward.settings import load_config, load_limits

    if stubs is None and os.environ.get("PLANWARD_REDIS_URL"):
        with Service() as service:
            limits = service.limits()
    else:
        limits = load_limits(config_path)
    documents = _read(file, limits)
    if len(documents) > 1:
        raise PlanwardError("invalid_plan", f"{file} has {len(documents)} plans. Use `planward submit` for several.")
    [(_, plan)] = _checked(documents, limits)
    if stubs is not None:
        from planward.cli.rehearsing import rehearse

        raise SystemExit(exit_status(rehearse(plan, stubs, config_path, as_json)))
    with Service() as service, ExitStack() as stack:
        plan_id = service.id_for_run(plan)
        before = service.known_status(plan_id)
        config = load_config(config_path) if service.embedded and before not in AT_REST else None
        if config and not before:
            _checked(documents, limits, _gate_of(config), warn=False)  # so that a mistake does not use the id up
        if service.embedded:
            service.publish_limits(limits)
        service.submit(plan.model_copy(update={"plan_id": plan_id}))
        if before:
            again = f"Plan {plain(plan_id)} has run before, so nothing is done again. This is how it went:"
            note(again if before in ENDED else f"Picking up plan {plain(plan_id)}.")
        worker = stack.enter_context(local_worker(config.path)) if config else None
        ending = follow(service, plan_id, as_json, worker)
        describing.show_ending(ending, service.mask(plan_id), err=as_json)
        if ending.status == "held":
            note(f"\nNext: {command('resume', plan_id)}")
        if ending.status in ENDED and not plan.plan_id:
            service.end_run(plan)
        for case in service.escalations(plan_id)[:3]:
            note()
            describing.show_case(service, case, err=True)
            note(f"\nNext: {describing.resolve_command(case)}")
    raise SystemExit(exit_status(ending))


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.as_json
def submit(files: tuple[str, ...], as_json: bool) -> None:
    """Store plans for the workers, and print their ids.

    A file may hold several plans, and - is standard input. If any plan is malformed, none is stored.

    \b
    planward submit plans.jsonl
    """
    from planward.cli import describing
    from planward.contracts.errors import PlanwardError
    from planward.service import Service

    with Service() as service:
        limits = service.limits()
        try:
            plans = _checked([document for file in files for document in _read(file, limits)], limits)
        except PlanwardError as error:
            raise PlanwardError(error.code, f"{error}\nNo plan was stored.") from None
        stored = _store(service, plans, as_json)
        describing.warn_if_no_worker(service)
    if stored < len(plans):
        raise PlanwardError(
            "plan_conflict", f"{stored:,} of {len(plans):,} plans are stored: all but those named above."
        )


def _store(service: "Service", plans: "list[tuple[Document, ExecutionPlan]]", as_json: bool) -> int:
    """Print the id of each plan once it is stored. Returns how many are."""
    from planward.cli.terminal import counted, emit, note, plain, say
    from planward.contracts.errors import PlanwardError

    stored = 0
    for document, plan in counted(plans, "Submitted"):
        try:
            plan_id = service.submit(plan)
        except (PlanwardError, KeyboardInterrupt) as error:
            if isinstance(error, PlanwardError) and error.code == "plan_conflict":
                note(plain(f"{document.source}: {error}"), "red")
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


def exit_status(plan: "StateSnapshot") -> int:
    if plan.status in ("escalated", "held"):
        return 3
    if plan.error and plan.error.kind == "invalid_plan":
        return 2
    return 0 if plan.status == "success" else 1


def _gate_of(config: "Configuration") -> "Gate":
    from planward.cli.terminal import note

    if config.path is None:
        note("There is no planward.yaml here to declare tools. Write one, or name a file with --config.", "yellow")
    return config.gate


def _read(file: str, limits: "Limits") -> "list[Document]":
    from planward.cli.terminal import note, plain
    from planward.contracts.errors import PlanwardError
    from planward.loader import Document, read_documents

    with suppress(OSError):  # the reader names it
        if _SLOW_TO_READ < (size := Path(file).stat().st_size) <= limits.file_size:
            note(f"Reading {plain(file)} ({size / 1e6:.0f} MB).")
    documents = read_documents(file, "invalid_plan", limits)
    if len(documents) == 1 and isinstance(plans := documents[0].data, list) and any(map(_has_steps, plans)):
        documents = [Document(f"{documents[0].source}[{n}]", plan) for n, plan in enumerate(plans)]
    if not documents:
        raise PlanwardError("invalid_plan", f"{file} has no plan in it.")
    return documents


def _has_steps(data: object) -> bool:
    return isinstance(data, dict) and "steps" in data


def _checked(
    documents: "list[Document]", limits: "Limits", gate: "Gate | None" = None, warn: bool = True
) -> "list[tuple[Document, ExecutionPlan]]":
    """Every plan, or one error with the problems of all. With a gate, plans are checked against its tools."""
    from datetime import UTC, datetime

    from planward.cli.terminal import counted, note, plain
    from planward.contracts.errors import PlanwardError, Problem
    from planward.contracts.soundness import parse_plan, unsound
    from planward.tools.preflight import preflight

    def against_tools(plan: "ExecutionPlan") -> list[Problem]:
        if gate is None:
            return []
        found = preflight(plan, gate.registry, datetime.now(UTC).date(), limits)
        for warning in found.warnings if warn else ():
            note(f"warning: {warning}", "yellow")
        return found.problems

    plans, complaints = [], []
    for document in counted(documents, "Checked"):
        try:
            plans.append((document, parse_plan(document.data, unsound, against_tools, limits=limits)))
        except PlanwardError as error:
            complaints.append("\n".join(plain(f"{document.source}: {line}") for line in error.message.split("\n")))
        if len(complaints) == _MOST_BAD_PLANS:
            complaints.append(f"The check has stopped at {_MOST_BAD_PLANS} bad plans.")
            break
    if complaints:
        raise PlanwardError("invalid_plan", "\n".join(complaints))
    return plans


COMMANDS = (check, run, submit)
