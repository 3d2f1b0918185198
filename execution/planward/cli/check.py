"""`planward check`."""

from datetime import UTC, datetime

import click

from planward.cli import options
from planward.cli.terminal import emit, note, plain, table


@click.command()
@click.argument("file")
@options.config
@options.as_json
@click.option("--graph", is_flag=True, help="Print the plan as a Mermaid flowchart instead.")
@click.option("--strict", is_flag=True, help="Make each warning an error, as for a strict principal.")
def check(file: str, config_path: str | None, as_json: bool, graph: bool, strict: bool) -> None:
    """Validate a plan and explain each step's risk.

    It needs no server and no secret, and calls no tool.

    \b
    planward check plan.yaml
    """
    from planward.cli import plan_files, views
    from planward.settings import load_config
    from planward.tools.preflight import preflight, risks_in

    config = load_config(config_path, secrets=False)
    gate, limits = config.gate, config.gate.limits()
    plan_files.warn_if_no_config(config.path)
    documents, today, called = plan_files.read(file, limits), datetime.now(UTC).date(), dict[str, str]()
    for data in (document.data for document in documents if strict and isinstance(document.data, dict)):
        data["strict"] = True
    for document, plan in plan_files.validate(documents, limits, gate):
        found = preflight(plan, gate.registry, today, limits)
        rows, called = list(risks_in(plan, found)), called | found.pins
        if graph:
            click.echo("\n".join(views.mermaid(plan)))
        elif as_json:
            for row in rows:
                emit({"plan_id": plan.plan_id, **row._asdict()})
        else:
            table(("STEP", "TOOL", "EFFECT", "UNDO", "IF ITS REPLY IS LOST"), rows)
        note(f"{document.source} is valid.", "green")
    for entry in gate.registry:
        if entry.procedure and entry.pin in called.values():
            body = preflight(entry.procedure, gate.registry, today, limits)
            for warning in body.warnings[len(body.deprecations) :]:
                note(plain(f"warning: In {entry.pin}, {warning}"), "yellow")
