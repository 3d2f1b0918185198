"""Telling the store that this worker is alive, and which tools, queues, webhooks and schedules it has."""

import time
from collections.abc import Callable
from importlib.metadata import version

from planward.blobs import stores
from planward.ids import process_name
from planward.machine.events import FORMAT
from planward.messaging import broker
from planward.settings import Configuration
from planward.store.redis import workers
from planward.store.redis.connection import Connection
from planward.store.redis.sockets import use_reserved_socket


class Heartbeat:
    def __init__(
        self, connection: Connection, configuration: Configuration, watch: Callable[[], None], has_archive: bool = False
    ) -> None:
        self._connection, self._watch = connection, watch
        self._lease = configuration.settings.lease.total_seconds()
        self.membership = _membership(configuration, has_archive)

    def beat(self) -> float:
        use_reserved_socket()
        self._watch()
        self.membership.beat(self._connection, self._lease)
        return self._lease / 10


def _membership(configuration: Configuration, has_archive: bool) -> workers.Membership:
    gate, settings = configuration.gate, configuration.settings
    member = workers.Member(
        name=process_name(),
        version=version("planward"),
        started_at=time.time(),
        queues=tuple(gate.queues),
        broker=broker.address(),
        blobs=stores.identity(),
        durability=settings.durability.published(),
        format=FORMAT,
        public_url=settings.public_url,
        has_archive=has_archive,
    )
    webhooks = {name: list[str](webhook.topics) for name, webhook in settings.webhooks.items()}
    schedules = {name: schedule.definition for name, schedule in configuration.schedules.items()}
    catalog = workers.Catalog(gate.listings(), webhooks, schedules)
    return workers.Membership(member, catalog, gate.authorization.signers, settings)
