"""The commands that serve HTTP."""

import click

from planward.cli import options


@click.command()
@options.config
@click.option("--port", type=click.IntRange(0, 65535), default=8000, envvar="PLANWARD_PORT", show_default=True)
@click.option("--address", default="127.0.0.1", envvar="PLANWARD_ADDRESS", show_default=True)
@click.option("--flower-url", metavar="URL", envvar="PLANWARD_FLOWER_URL", help="Where the console's link leads.")
def serve(config_path: str | None, port: int, address: str, flower_url: str | None) -> None:
    """Serve the HTTP API and the console.

    \b
    planward serve --port 8000
    """
    import uvicorn

    from planward.cli.terminal import note
    from planward.desk import Desk
    from planward.settings import load_config
    from planward.web.access import Doorkeeper
    from planward.web.app import create_app
    from planward.web.service import Service

    configuration = load_config(config_path, secrets=False)
    doorkeeper = Doorkeeper(configuration)
    with Desk() as desk:
        app = create_app(Service(desk, configuration), doorkeeper, flower_url=flower_url)
        if doorkeeper.made_token:
            note(f"Console  http://{address}:{port}/sign-in?token={doorkeeper.made_token}")
        uvicorn.run(app, host=address, port=port, access_log=False, timeout_graceful_shutdown=3)


COMMANDS = (serve,)
