"""`planward recover`."""

import click

from planward.cli import options
from planward.cli.terminal import command, note, plain


@click.command()
@options.by
def recover(by: str) -> None:
    """Say that Redis has lost data, after a restore that no worker saw. Run it before you start the workers.

    Each write that may have been made since is then repeated only if that is safe, looked up, or sent to a person.

    \b
    planward recover
    """
    with options.connect() as service:
        escalation = service.recover(by=by)
    assert escalation.error
    note(plain(escalation.error.message))
    note(f"When the lost plans are back: {command('escalations', 'resolve', escalation.escalation_id, 'dismiss')}")
