"""`planward relay`."""

import logging
import signal
import sys
import time
from contextlib import closing
from typing import TYPE_CHECKING

import click

from planward.cli import options
from planward.cli.terminal import note
from planward.cli.worker import set_up_logs
from planward.contracts.errors import PlanwardError, quoted

if TYPE_CHECKING:
    from planward.pending.relay import Relay

log = logging.getLogger(__name__)

_POLL = 0.2
_AFTER_AN_ERROR = 2.0


@click.command()
@click.argument("database")
@click.option("--once", is_flag=True, help="Submit what is there and exit, with status 1 if a refused row is left.")
@click.option("--retry", metavar="PLAN_ID", help="Try a refused row again, however old it is. Implies --once.")
@options.log_level
def relay(database: str, once: bool, retry: str | None, log_level: str) -> None:
    """Submit the plans that a Django or SQLAlchemy application has committed to its database.

    DATABASE is its URL, or env:VARIABLE for the URL in that variable.

    \b
    planward relay env:DATABASE_URL
    planward relay sqlite:///db.sqlite3 --once
    """
    from planward.environment import expand_url
    from planward.extras import how_to_add
    from planward.service import locate_store
    from planward.store.redis.journals import Journals

    set_up_logs(log_level)
    url = expand_url(database, "The database's URL")
    try:
        from planward.pending.relay import Relay, open_database

        engine = open_database(url)
    except ModuleNotFoundError as error:
        raise PlanwardError("missing_extra", f"The relay needs {error.name}. {how_to_add(error.name)}") from None
    with closing(locate_store()) as server, closing(Journals(server.url, timeout=10)) as store:
        mover = Relay(engine, store)
        if retry:
            mover.retry(retry)
        elif not once:
            _keep_draining(mover)
        mover.drain()
        for plan_id, why in (refused := mover.refused()):
            note(f"Plan {quoted(plan_id, 210)} was refused: {why}", "red")
        sys.exit(1 if refused else 0)


def _keep_draining(mover: "Relay") -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    log.info("The relay has started.")
    while True:
        try:
            mover.drain()
            time.sleep(_POLL)
        except PlanwardError as error:
            if error.code in ("invalid_config", "newer_format"):
                raise
            log.warning("Plans wait in the database, and the relay will try again. %s", error)
            time.sleep(_AFTER_AN_ERROR)
