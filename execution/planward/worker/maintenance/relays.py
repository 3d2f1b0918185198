"""The loops that empty the outbox, and the one that takes plans from another broker.

Wake-ups never leave the store's Redis, so no trouble out there can stall a plan that has started.
"""

import logging
from collections.abc import Callable

from planward.contracts.errors import PlanwardError
from planward.envelopes import PLANS_QUEUE
from planward.fault_points import reach
from planward.messaging import broker
from planward.messaging.amqp import Link
from planward.messaging.celery_protocol import enveloped
from planward.messaging.intake import WHILE_FULL, Intake
from planward.messaging.notifications import NotificationRelay
from planward.messaging.relay import BrokerRelay
from planward.messaging.webhooks import WebhookRelay
from planward.observe.observer import Observer
from planward.settings import Configuration
from planward.store.reading import Reader
from planward.store.redis import outbox
from planward.store.redis.journals import Journals
from planward.worker.maintenance.leader import Election

log = logging.getLogger(__name__)

_PREFETCH = 4
_RECONNECT_AFTER = 1.0


def loops(
    connection: Journals, configuration: Configuration, worker: str, observer: Callable[[], Observer]
) -> dict[str, Callable[[], float]]:
    settings = configuration.settings

    def leads(duty: str) -> Callable[[], bool]:
        return Election(connection, duty, worker, settings.lease.total_seconds()).is_leader

    found: dict[str, Callable[[], float]] = {"notices": NoticeRelay(connection, observer).deliver}
    for name, webhook in settings.webhooks.items():
        relay = WebhookRelay(connection, name, webhook, leads(f"webhook:{name}"), settings.max_unread)
        found[f"webhook-{name}"] = relay.deliver
    for name, channel in settings.notify.items():
        notifier = NotificationRelay(connection, name, channel, settings.public_url, leads(f"notify:{name}"))
        found[f"notify-{name}"] = notifier.deliver
    if other := broker.configured(connection.address):
        found["relay"] = _BrokerLoop(
            other, "Reports wait in Redis", BrokerRelay(connection, leads("relay")).deliver
        ).run
        found["broker-intake"] = _BrokerIntake(other, Intake(connection, configuration.gate.authorization)).run
    return found


class NoticeRelay:
    """The outbox's relay to this worker's observers, which log and count what clients have decided."""

    def __init__(self, connection: Journals, observer: Callable[[], Observer]) -> None:
        self._connection, self._observer, self._notices = connection, observer, outbox.Notices(connection)

    def deliver(self) -> float:
        match self._notices.take(timeout=0.25):
            case (outbox.COMMITTED, fields):
                try:
                    self._observer().committed(Reader(self._connection, fields["plan_id"]).redo(fields["position"]))
                except PlanwardError as error:
                    if error.code not in ("not_found", "newer_format"):
                        raise
            case (action, fields):
                self._observer().noticed(action, fields)
        return 0


class _BrokerLoop:
    """A loop with its own link to the broker, which reconnects for as long as it takes."""

    def __init__(self, other: broker.Broker, consequence: str, work: Callable[[Link], None]) -> None:
        self._broker, self._consequence, self._work = other, consequence, work
        self._link: Link | None = None
        self._trouble: str | None = None

    def run(self) -> float:
        try:
            self._link = self._link or self._connect()
            self._work(self._link)
        except Exception as error:
            self._disconnect()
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

    def _disconnect(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()


class _BrokerIntake(_BrokerLoop):
    """Plans from the other broker. It is apart from the relay, because a broker blocks a link that publishes."""

    def __init__(self, other: broker.Broker, intake: Intake) -> None:
        super().__init__(other, "No plan is taken from it", self._take)
        self._intake = intake

    def run(self) -> float:
        if self._intake.has_room():
            return super().run()
        self._disconnect()
        return WHILE_FULL

    def _connect(self) -> Link:
        self._link = link = super()._connect()
        link.subscribe(PLANS_QUEUE, _PREFETCH)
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
