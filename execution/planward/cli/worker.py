"""`planward worker`, and `flower`, which monitors workers."""

import os
import signal
import sys
import threading
from collections.abc import Callable

import click

from planward.cli import options
from planward.contracts.errors import PlanwardError

_attached = click.option("--attached", is_flag=True, hidden=True, help="Stop when standard input closes.")


@click.command()
@options.config
@click.option(
    "--processes",
    type=click.IntRange(1),
    envvar="PLANWARD_PROCESSES",
    help="Run this many processes, each kept on one core. Default: one, which may use any core.",
)
@click.option(
    "--concurrency", type=click.IntRange(1), help="Calls at once in each process, unless the pool is solo. Default: 16."
)
@click.option(
    "--pool",
    type=click.Choice(["threads", "prefork", "solo"]),
    default="threads",
    show_default=True,
    help="Threads for tools that wait, processes for those that compute, or solo for one call at a time.",
)
@click.option(
    "--queues",
    metavar="NAME,…",
    default="",
    envvar="PLANWARD_QUEUES",
    help="Only make the calls that are routed to these queues, of which `default` is one. Default: all.",
)
@click.option("--metrics-port", type=click.IntRange(1, 65535), envvar="PLANWARD_METRICS_PORT", help="For Prometheus.")
@click.option("--metrics-address", default="127.0.0.1", envvar="PLANWARD_METRICS_ADDRESS", show_default=True)
@options.log_level
@_attached
def worker(
    config_path: str | None,
    processes: int | None,
    concurrency: int | None,
    pool: str,
    queues: str,
    metrics_port: int | None,
    metrics_address: str,
    log_level: str,
    attached: bool,
) -> None:
    """Run steps until stopped.

    On SIGTERM or Ctrl-C it finishes its calls in flight first.

    \b
    planward worker --processes 4 --concurrency 32
    """
    if processes and pool == "prefork":
        raise click.UsageError("--pool prefork starts its own processes, by --concurrency. Leave out --processes.")
    if attached:
        _when_input_closes(lambda: os.kill(os.getpid(), signal.SIGTERM))
    library_level = set_up_logs(log_level)
    if processes and processes > 1:
        from planward.cli.supervisor import supervise

        shared = {"processes": 1, "config": config_path, "concurrency": concurrency, "pool": pool, "queues": queues}
        words = [f"--{name}={value}" for name, value in (shared | {"log-level": log_level}).items() if value]
        # A scrape reads the store, so one process answers for all.
        os.environ.pop("PLANWARD_METRICS_PORT", None)
        metrics_words = [f"--metrics-port={metrics_port}", f"--metrics-address={metrics_address}"]
        sys.exit(supervise([words + (metrics_words if metrics_port else []), *[words] * (processes - 1)]))

    import socket
    from contextlib import nullcontext

    from planward.service import locate_store
    from planward.settings import load_config
    from planward.worker.celery.app import create_app
    from planward.worker.celery.logging import prints_logged
    from planward.worker.placement import on_a_core_of_its_own

    with prints_logged():
        configuration = load_config(config_path, queues=queues.replace(",", " ").split())
    store = locate_store()
    if metrics_port:
        from planward.observe import metrics

        metrics.serve(store.url, metrics_address, metrics_port)
    app = create_app(configuration, store)
    process = app.Worker(
        hostname=f"planward-{os.getpid()}@{socket.gethostname()}",
        concurrency=concurrency,
        pool_cls=pool,
        loglevel=library_level,
        without_gossip=True,
        without_mingle=True,
    )
    with on_a_core_of_its_own() if processes else nullcontext():  # not earlier, or Redis and MCP servers would share it
        process.start()
    store.close()
    sys.exit(process.exitcode)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--port", type=click.IntRange(0, 65535), default=5555, envvar="FLOWER_PORT", show_default=True)
@click.option(
    "--address",
    default="127.0.0.1",
    envvar="FLOWER_ADDRESS",
    show_default=True,
    help="Flower has no login unless you give it one.",
)
@_attached
@click.argument("flower_options", nargs=-1, type=click.UNPROCESSED)
def flower(port: int, address: str, attached: bool, flower_options: tuple[str, ...]) -> None:
    """Run Flower, which shows workers and their tasks. Further options go to Flower.

    \b
    planward flower --port 5555
    """
    from importlib.util import find_spec

    from planward.extras import how_to_add
    from planward.service import locate_store
    from planward.worker.celery.compat import BrokerApp

    if not find_spec("flower"):
        raise PlanwardError("missing_extra", f"Flower is not installed. {how_to_add('flower')}")
    if attached:  # it has nothing to finish, and on SIGTERM its threads can wait for a Redis that has gone
        _when_input_closes(lambda: os._exit(0))
    store = locate_store()
    columns = os.environ.get("FLOWER_TASKS_COLUMNS", "name,args,state,received,runtime,worker,uuid")
    own = [f"--address={address}", f"--port={port}", f"--tasks-columns={columns}"]
    try:
        BrokerApp(store.url).start(["flower", *own, *flower_options])
    except OSError as error:
        message = f"Flower cannot start on {address}:{port}: {error.strerror or error}."
        raise PlanwardError("cannot_start", message) from None


def set_up_logs(level: str) -> int:
    """Returns the level for other libraries: never below warning, since Celery logs each task twice at info."""
    import logging

    from planward.observe import logs

    logging.getLogger("planward").setLevel(level.upper())
    library_level = logging.ERROR if level == "error" else logging.WARNING
    logs.set_up(library_level)
    return library_level


def _when_input_closes(stop: Callable[[], None]) -> None:
    def watch(descriptor: int) -> None:
        while os.read(descriptor, 4096):
            pass
        stop()

    threading.Thread(target=watch, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
