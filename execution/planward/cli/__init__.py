"""The `planward` command. A command imports anything heavy only when it runs, so that `--help` is quick."""

import atexit
import gc
from typing import Any

import click

from planward.cli import (
    archive,
    check,
    doctor,
    escalations,
    files,
    init,
    mcp,
    record,
    recover,
    relay,
    run,
    schedules,
    serve,
    slo,
    status,
    steer,
    submit,
    tools,
    worker,
)
from planward.cli.terminal import note
from planward.contracts.errors import PlanwardError

_BAD_INPUT = {"invalid_plan", "invalid_config", "invalid_input", "too_large", "plan_conflict"}


class _Planward(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except PlanwardError as error:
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
    atexit.register(gc.freeze)  # or a quarter of a short command's time goes to collecting its libraries as it exits


def _complete_file_names(command: click.Command) -> None:
    """Mark file parameters as paths, so that a shell completes them. The commands validate their files themselves."""
    for parameter in command.params:
        if parameter.type is click.STRING and (parameter.name == "file" or parameter.metavar in ("FILE", "FILE...")):
            parameter.type = click.Path(readable=False, allow_dash=True)
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            _complete_file_names(subcommand)


for _command in (
    *(init.init, check.check, run.run, submit.submit, tools.tools, tools.schema, escalations.escalations),
    *(status.status, status.snapshot, status.history, status.results),
    *(steer.hold, steer.resume, steer.cancel, steer.rollback, steer.signal, steer.replay),
    *(record.plans, record.audit, record.erase),
    *(files.upload, files.download),
    schedules.schedules,
    archive.detach_archive,
    relay.relay,
    *(slo.slo, doctor.doctor, recover.recover, worker.worker, worker.flower, serve.serve, serve.dev, mcp.mcp),
):
    main.add_command(_command)
_complete_file_names(main)
