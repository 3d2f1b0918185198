"""The chores that carry messages between the store and the outside: another broker, and webhooks.

Wake-ups never leave the store's Redis, so no trouble out there can stall a plan that has started.
"""

import logging
from collections.abc import Callable
from functools import partial

from planward.contracts.errors import PlanwardError
from planward.fault_points import reach
from planward.messaging import broker
from planward.messaging.amqp import Link
from planward.messaging.celery_protocol import enveloped
from planward.messaging.intake import WHILE_FULL, Intake
from planward.messaging.relay import Relay
from planward.messaging.webhooks import Poster
from planward.settings import Configuration
from planward.store.redis import keys
from planward.store.redis.journals import Journals
from planward.store.redis.leader import Turn

log = logging.getLogger(__name__)

_PREFETCH = 4
_RECONNECT_AFTER = 1.0


def broker_address() -> str | None:
    """That of the other broker, with no credentials."""
    return str(other) if (other := broker.configured()) else None


def chores(connection: Journals, configuration: Configuration, worker: str) -> dict[str, Callable[[], float | None]]:
    settings = configuration.settings
    turn_at = partial(Turn, connection, worker=worker, lease=settings.lease.total_seconds())
    found: dict[str, Callable[[], float | None]] = {
        f"webhook-{name}": Poster(connection, name, webhook, turn_at(f"webhook:{name}"), settings.max_unread).post
        for name, webhook in settings.webhooks.items()
    }
    if other := broker.configured(connection.address):
        relay, intake = Relay(connection, turn_at("relay")), Intake(connection, configuration.gate.authorization)
        found["relay"] = _Linked(other, "Reports wait in Redis", relay.carry).run
        found["broker-intake"] = _Reception(other, intake).run
    return found


class _Linked:
    """A chore with a link of its own, which is made again for as long as it takes."""

    def __init__(self, other: broker.Broker, consequence: str, chore: Callable[[Link], None]) -> None:
        self._broker, self._consequence, self._chore = other, consequence, chore
        self._link: Link | None = None
        self._trouble: str | None = None

    def run(self) -> float:
        try:
            self._link = self._link or self._connect()
            self._chore(self._link)
        except Exception as error:
            self._hang_up()
            if not (isinstance(error, PlanwardError) and error.code == broker.UNAVAILABLE):
                raise
            if error.message != self._trouble:
                log.warning("%s. %s meanwhile.", error.message.rstrip("."), self._consequence)
            self._trouble = error.message
            return _RECONNECT_AFTER
        if self._trouble:
            log.info("The broker at %s is back.", self._broker)
            self._trouble = None
        return 0

    def _connect(self) -> Link:
        return self._broker.connect()

    def _hang_up(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()


class _Reception(_Linked):
    """Plans from the other broker. It is apart from the relay, because a broker blocks a link that publishes."""

    def __init__(self, other: broker.Broker, intake: Intake) -> None:
        super().__init__(other, "No plan is taken from it", self._take)
        self._intake = intake

    def run(self) -> float:
        if self._intake.has_room():
            return super().run()
        self._hang_up()
        return WHILE_FULL

    def _connect(self) -> Link:
        self._link = link = super()._connect()
        link.subscribe(keys.PLANS_QUEUE, _PREFETCH)
        return link

    def _take(self, link: Link) -> None:
        if delivery := link.receive(0.25):
            reach("taken")
            raw = enveloped(delivery.body, delivery.properties)
            while not self._admit(raw):  # giving it back would use up a quorum queue's limit on deliveries
                link.listen(WHILE_FULL)
            link.acknowledge(delivery)

    def _admit(self, raw: bytes) -> bool:
        try:
            return self._intake.admit(raw)
        except PlanwardError as error:
            if error.code != "store_unavailable":
                raise
            log.warning("A plan from the broker is not acknowledged yet. %s", error)
            return False
