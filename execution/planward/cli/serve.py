"""`planward serve`, and `dev`, which adds a worker and Flower."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from planward.cli import options
from planward.cli.terminal import note, say
from planward.cli.worker import set_up_logs
from planward.contracts.errors import PlanwardError

if TYPE_CHECKING:
    from socket import socket

    from planward.service import Service
    from planward.settings import Configuration
    from planward.web.authentication import Authenticator

_LOOPBACK = "127.0.0.1"
_PORT = click.IntRange(0, 65535)
_port = click.option("--port", type=_PORT, default=8000, envvar="PLANWARD_SERVE_PORT", show_default=True)


@click.command()
@options.config
@_port
@click.option(
    "--address",
    default=_LOOPBACK,
    envvar="PLANWARD_SERVE_ADDRESS",
    show_default=True,
    help="It speaks plain HTTP, so beyond this machine put TLS in front of it.",
)
@click.option("--flower-url", metavar="URL", envvar="PLANWARD_FLOWER_URL", help="Where the console's link leads.")
@options.log_level
def serve(config_path: str | None, port: int, address: str, flower_url: str | None, log_level: str) -> None:
    """Serve the HTTP API and the console.

    With neither principals nor oidc in the configuration, it makes a token and prints it.

    \b
    planward serve --port 8000
    """
    if flower_url and not flower_url.startswith(("http://", "https://")):
        raise click.BadParameter("It must start with http:// or https://.", param_hint="--flower-url")
    _prepare(log_level)
    from planward.settings import load_config
    from planward.web.app import listen
    from planward.web.authentication import Authenticator

    configuration = load_config(config_path, secrets=False)
    auth = Authenticator(configuration)
    with listen(address, port, "--port") as listener, options.connect() as service:
        _announce(listener, auth)
        _run(listener, service, configuration, auth, flower_url)


@click.command()
@options.config
@_port
@click.option("--flower-port", type=_PORT, default=5555, envvar="FLOWER_PORT", show_default=True)
@options.log_level
def dev(config_path: str | None, port: int, flower_port: int, log_level: str) -> None:
    """Run a worker, the API, the console and Flower on this machine, until Ctrl-C.

    They use the embedded server, unless PLANWARD_REDIS_URL is set.

    \b
    planward dev
    """
    _prepare(log_level)
    import secrets

    from planward.cli.processes import attached
    from planward.extras import how_to_add
    from planward.settings import load_config
    from planward.web.app import listen, url_of
    from planward.web.authentication import Authenticator

    configuration = load_config(config_path)  # with the secrets that the worker will need
    auth = Authenticator(configuration)
    with ExitStack() as stack:
        listener = stack.enter_context(listen(_LOOPBACK, port, "--port"))
        flower_url = flower = None
        if find_spec("flower"):
            with listen(_LOOPBACK, flower_port, "--flower-port") as trial:
                flower_url, flower_port = url_of(trial), trial.getsockname()[1]
        service = stack.enter_context(options.connect())
        config = ["--config", str(configuration.path)] if configuration.path else []
        worker = stack.enter_context(attached("worker", "--log-level", log_level, *config))
        _announce(listener, auth)
        if flower_url:
            password = secrets.token_urlsafe(12)
            login = os.environ | {"FLOWER_BASIC_AUTH": f"planward:{password}"}  # other users can read a command line
            where = f"--address={_LOOPBACK}", f"--port={flower_port}"
            flower = stack.enter_context(attached("flower", *where, "--logging=error", env=login))
            say(f"Flower   {flower_url}  as planward, with the password {password}")
        else:
            note(f"Flower is not installed. {how_to_add('flower')}", "yellow")

        def keep_running() -> bool:
            nonlocal flower
            if flower and flower.poll() is not None:
                note(f"Flower ended with status {flower.returncode}. The rest goes on without it.", "yellow")
                flower = None
            return worker.poll() is None

        try:
            _run(listener, service, configuration, auth, flower_url, keep_running)
        except KeyboardInterrupt:
            note("Letting calls in flight finish. Press Ctrl-C to stop at once.")
            raise
        note(f"The worker ended with status {worker.returncode}, so the rest stops too.", "red")
        sys.exit(1)


def _prepare(log_level: str) -> None:
    from planward.extras import how_to_add

    if not all(map(find_spec, ("fastapi", "uvicorn", "jinja2", "python_multipart"))):
        raise PlanwardError("missing_extra", f"The web server is not installed. {how_to_add('fastapi')}")
    set_up_logs(log_level)
    # uvicorn raises the signal again once it has stopped, which by default would leave no time to tidy up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _announce(listener: "socket", auth: "Authenticator") -> None:
    """Print the URLs. They may hold a token, so they go to stdout and not to the log on stderr."""
    from planward.web.app import url_of

    url, token = url_of(listener), auth.generated_token
    say(f"Console  {url}/sign-in?token={token}" if token else f"Console  {url}")
    say(f"API      {url}/openapi.json")
    if token:
        say(f"Token    {token}  is an operator's until this stops, since there are no principals")


def _run(
    listener: "socket",
    service: "Service",
    configuration: "Configuration",
    auth: "Authenticator",
    flower_url: str | None,
    keep_running: Callable[[], bool] = lambda: True,
) -> None:
    from planward.cli.data_folder import console_announced
    from planward.observe import logs
    from planward.web.app import Server, url_of
    from planward.web.permissions import GuardedService

    logs.output.redact = configuration.gate.redact
    with console_announced(service, url_of(listener)):
        Server(GuardedService(service, configuration), auth, flower_url, keep_running).run([listener])
