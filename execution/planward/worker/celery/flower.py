"""What Flower needs beyond a Celery app."""

import asyncio
import logging
from typing import Any

from flower.views import BaseHandler

from planward.contracts.errors import PlanwardError
from planward.store.redis import keys
from planward.store.redis.connection import Connection

log = logging.getLogger(__name__)


def prepare(store_url: str) -> None:
    """Raise if Redis refuses this URL, which Flower would try for ever behind an empty page."""
    connection = Connection(store_url, patience=2)
    try:
        connection.call("EXISTS", keys.FORMAT)
    except PlanwardError as error:
        if error.code != "store_unavailable":
            raise
        log.warning("%s", error)
    # For its Broker page Flower makes a client of its own, from a URL that has the password and just one Sentinel.
    BaseHandler.get_broker = lambda _: _Queues(connection)


class _Queues:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        lengths = await asyncio.to_thread(self._connection.read, *(("LLEN", keys.Key(name)) for name in names))
        return [{"name": name, "messages": length} for name, length in zip(names, lengths, strict=True)]
