"""The `planward` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from typing import Any

import click

from planward.cli import (
    cataloguing,
    diagnosing,
    inspecting,
    objectives,
    operating,
    reviewing,
    running,
    serving,
    starting,
    steering,
)

_BAD_INPUT = {"invalid_plan", "invalid_config", "invalid_input", "too_large", "plan_conflict"}


class _Planward(click.Group):
    def invoke(self, context: click.Context) -> Any:
        from planward.contracts.errors import PlanwardError

        try:
            return super().invoke(context)
        except PlanwardError as error:
            from planward.cli.terminal import note

            note(str(error), "red")
            context.exit(2 if error.code in _BAD_INPUT else 1)
        except KeyboardInterrupt:
            context.exit(130)


@click.group(cls=_Planward, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="planward")
def main() -> None:
    """Run plans with side effects: no write happens twice and no plan is lost.

    \b
    planward init
    planward check plan.yaml
    planward run plan.yaml

    Exit status: 0 success, 1 the plan ended otherwise or the command could not be done, 2 bad input or
    configuration, 3 the plan waits for a person.
    """


def _complete_file_names(command: click.Command) -> None:
    """Once completion is on, a shell offers files only where click says so. Commands check their files themselves."""
    for parameter in command.params:
        if parameter.type is click.STRING and (parameter.name == "file" or parameter.metavar in ("FILE", "FILE...")):
            parameter.type = click.Path(readable=False, allow_dash=True)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _complete_file_names(subcommand)


for _module in (
    starting,
    running,
    inspecting,
    cataloguing,
    reviewing,
    steering,
    objectives,
    diagnosing,
    operating,
    serving,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
_complete_file_names(main)
