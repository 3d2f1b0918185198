"""`planward tools` and `schema`, which describe the configured tools."""

import json
from datetime import UTC, datetime
from typing import Any

import click

from planward.cli import options
from planward.cli.terminal import brief, emit, note, plain, table
from planward.contracts.errors import PlanwardError


@click.group(invoke_without_command=True)
@options.config
@options.as_json
@click.pass_context
def tools(context: click.Context, config_path: str | None, as_json: bool) -> None:
    """List the configured tools.

    With --json each comes with its schemas, ready to offer to a planner.

    \b
    planward tools
    """
    from planward.settings import load_config
    from planward.text import undone_by
    from planward.tools.preflight import deprecation_notice

    if context.invoked_subcommand:
        return
    rows = []
    registry = load_config(config_path, secrets=False).gate.registry
    for entry in registry:
        tool = entry.tool
        notice = deprecation_notice(entry, datetime.now(UTC).date(), registry) if entry.policy.deprecated else None
        rows.append(
            (
                entry.pin,
                entry.policy.effect,
                undone_by(registry.spec_of(entry)),
                notice or tool.description.partition("\n")[0],
            )
        )
        if as_json:
            names = {"name": tool.name, "version": tool.version, "description": tool.description}
            schemas = {"input": tool.input.json_schema(), "output": tool.output and tool.output.json_schema()}
            emit({**names, "effect": entry.policy.effect, "deprecated": notice, **schemas})
    if not rows:
        note("There are no tools. Declare them in planward.yaml, or name another file with --config.")
    elif not as_json:
        table(("TOOL", "EFFECT", "UNDO", ""), rows)


@click.command()
@click.option("--tools", "narrow", is_flag=True, help="Allow only the configured tools, each with its arguments.")
@click.option("--strict", is_flag=True, help="For a model in OpenAI's or Anthropic's strict mode. Implies --tools.")
@click.option("--only", multiple=True, metavar="GLOB", help="Only the tools that match. Repeatable. Implies --tools.")
@options.config
def schema(narrow: bool, strict: bool, only: tuple[str, ...], config_path: str | None) -> None:
    """Print the JSON Schema of a plan, for an editor or a planner.

    \b
    planward schema --tools > plan.schema.json
    planward schema --tools --strict --only 'bank.*'
    """
    from planward.settings import load_config
    from planward.tools.offers import offers
    from planward.tools.plan_schema import plan_schema, schema_for_planner

    if not (narrow or strict or only or config_path):
        click.echo(json.dumps(plan_schema(), indent=2))
        return
    offered = offers(load_config(config_path, secrets=False).gate.listings(), only)
    found, excesses = schema_for_planner(offered, strict)
    click.echo(json.dumps(found, indent=2))
    if not offered.tools:
        note(
            "warning: There are no tools. Declare them in planward.yaml, or name another file with --config.", "yellow"
        )
    for excess in excesses:
        note(f"warning: {excess} Choose fewer tools with --only.", "yellow")


@tools.command()
@click.argument("tool")
@click.option("--args", type=options.JSON, default="{}", help="For an effect that the sandbox does not have yet.")
@click.option("--sandbox", required=True, metavar="FILE", help="A configuration whose services are safe to change.")
@click.option("--tenant", help="Whose credentials to call with.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@options.as_json
def probe(tool: str, args: Any, sandbox: str, tenant: str | None, yes: bool, as_json: bool) -> None:
    """Test whether a tool's keyed, idempotent, lookup and undo hold, by really calling it.

    It exits 1 if one is broken.

    \b
    planward tools probe bank.pay --args '{"ref": "probe-1", "amount": 1}' --sandbox sandbox.yaml
    """

    from planward.machine.masking import Mask
    from planward.settings import load_config
    from planward.tools.probe import Probe

    gate = load_config(sandbox).gate
    if not (entry := gate.registry.find(tool)):
        raise PlanwardError("invalid_input", gate.registry.not_found(tool))
    prober = Probe(gate, entry, args, note, tenant)
    if not yes:
        note(f"This calls {entry.pin} up to twice, for real, with {plain(brief(Mask(entry.sensitive())(args), 500))},")
        note(f"to test: {', '.join(prober.checks)}. No rule or budget applies, and what is not undone stays.")
        click.confirm(f"Is {plain(sandbox)} a sandbox?", abort=True, err=True)
    results = list(prober.run())
    if as_json:
        for result in results:
            emit({"claim": result.check, "verdict": result.verdict, "seen": result.seen})
    else:
        table(("CLAIM", "VERDICT", "SEEN"), [(result.check, result.verdict, result.seen) for result in results])
    raise SystemExit(int(any(result.verdict == "broken" for result in results)))
