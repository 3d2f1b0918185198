"""`planward detach-archive`."""

import click

from planward.cli import options
from planward.cli.terminal import note


@click.command("detach-archive")
@options.by
@options.note
@click.option("--yes", is_flag=True, help="Do not ask.")
def detach_archive(yes: bool, **decision: str) -> None:
    """Give up the store's archive, so that plans expire without a copy. Its database is left as it is.

    A worker that still has a PLANWARD_ARCHIVE_URL attaches that archive at once, and copies all that Redis has to it.

    \b
    planward detach-archive
    """
    with options.connect() as service:
        if not yes:
            click.confirm("Give up the archive? Plans will then expire without a copy.", abort=True, err=True)
        erasures = service.detach_archive(**decision)
    note("The archive is detached.")
    if erasures:
        note("Some erasures have not reached it. They wait until it is attached again, so do that or delete it.")
