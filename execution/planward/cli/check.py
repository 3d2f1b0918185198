"""`planward check`."""

from datetime import UTC, datetime

import click

from planward.cli import options
from planward.cli.terminal import emit, note, table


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
    from planward.cli import plan_files, views
    from planward.settings import load_config
    from planward.tools.preflight import preflight, risks_in

    config = load_config(config_path, secrets=False)
    gate, limits = config.gate, config.gate.limits()
    plan_files.warn_if_no_config(config.path)
    for document, plan in plan_files.validate(plan_files.read(file, limits), limits, gate):
        rows = list(risks_in(plan, preflight(plan, gate.registry, datetime.now(UTC).date())))
        if graph:
            click.echo("\n".join(views.mermaid(plan)))
        elif as_json:
            for row in rows:
                emit({"plan_id": plan.plan_id, **row._asdict()})
        else:
            table(("STEP", "TOOL", "EFFECT", "UNDO", "IF ITS REPLY IS LOST"), rows)
        note(f"{document.source} is valid.", "green")
