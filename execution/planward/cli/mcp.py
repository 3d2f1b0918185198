"""`planward mcp`."""

import os
import signal
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from planward.cli import options
from planward.cli.worker import set_up_logs
from planward.contracts.errors import PlanwardError

if TYPE_CHECKING:
    from planward.machine.tool_spec import Listing
    from planward.service import Service


@click.command()
@options.config
@options.for_tenant
def mcp(config_path: str | None, tenant: str | None) -> None:
    """Serve the tools to an MCP client, over stdio.

    With no PLANWARD_REDIS_URL it brings its own server and worker, in the configuration's folder. PLANWARD_TOKEN names
    the principal.

    \b
    planward mcp --config /home/anna/gateway/planward.yaml
    """
    import asyncio

    from planward.calls import Caller
    from planward.cli import data_folder
    from planward.extras import how_to_add

    if not find_spec("mcp"):
        raise PlanwardError("missing_extra", f"The MCP SDK is not installed. {how_to_add('mcp')}")
    set_up_logs("warning")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # it has nothing to finish, and a read of stdin cannot be cancelled
    config = None if os.environ.get("PLANWARD_REDIS_URL") else _enter_folder_of(config_path)
    with options.connect() as service:
        if config:
            data_folder.share_a_worker(service, config)
            _tools(service)  # a wrong token ends it now, which a client shows more plainly
        from planward.gateway.server import Gateway

        gateway = Gateway(
            partial(_tools, service),
            lambda request, wait, trace: service.call_for(Caller(service.signer, trace=trace), request, wait),
            lambda: service.public_url() or data_folder.console_url(service),
            tenant,
        )
        asyncio.run(gateway.over_stdio())


def _enter_folder_of(config_path: str | None) -> Path:
    """A desktop client starts a server in any folder, with a PATH that lacks what was installed beside Planward."""
    from planward.settings import find_config

    if not (config := find_config(config_path)) or not config.is_file():
        message = f"There is no {(config or Path('planward.yaml')).absolute()}. Give --config with the whole path."
        raise PlanwardError("invalid_config", message)
    if folder := os.environ.get("PLANWARD_DATA_DIR"):
        os.environ["PLANWARD_DATA_DIR"] = str(Path(folder).absolute())
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    config = config.absolute()
    os.chdir(config.parent)
    return config


def _tools(service: "Service") -> "dict[str, Listing]":
    """A store remembers the tools of a worker that has gone. On one machine, those were taken out of the file."""
    return service.tools_to_call(service.newest_worker() if service.embedded else None)
