"""`planward upload` and `planward download`."""

import sys

import click

from planward.cli import options
from planward.cli.terminal import emit


@click.command()
@click.argument("file")
@click.option("--name", metavar="NAME", help="In place of the file's own.")
@click.option("--type", metavar="TYPE", help="Its media type. Default: what the name suggests.")
@options.for_tenant
def upload(file: str, name: str | None, type: str | None, tenant: str | None) -> None:
    """Store a file for plans to use, and print its handle. With --name, - is standard input.

    \b
    planward upload invoice.pdf
    """
    from planward.client import Client

    with Client() as client:
        source = sys.stdin.buffer if file == "-" else file
        emit(client.upload(source, name=name, type=type, tenant=tenant))


@click.command()
@click.argument("plan_id", type=options.ID)
@click.argument("digest", type=options.ID)
@click.argument("file")
def download(plan_id: str, digest: str, file: str) -> None:
    """Write one of a plan's files to FILE.

    \b
    planward download order-1042 sha256:9f86d0… label.pdf
    """
    from planward.client import Client

    with Client() as client:
        client.download(plan_id, digest, file)
