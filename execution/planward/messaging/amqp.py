"""One thread's connection to RabbitMQ, and the only user of py-amqp's internals. Bodies are left undecoded."""

import logging
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import kombu
from amqp import exceptions, method_framing  # type: ignore[import-untyped]

from planward.contracts.errors import PlanwardError, quoted
from planward.messaging.broker import UNAVAILABLE, Broker, QueueFacts

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT = 5
_CONFIRM_TIMEOUT = 60  # of a broker that is alive and not blocked, as when a quorum queue has lost its majority
_HEADER_FRAME, _BEFORE_PROPERTIES = 2, 12
_NOT_FOUND, _PRECONDITION_FAILED = 404, 406


class Refused(PlanwardError):
    """The broker is reachable, but refuses an operation on one queue."""


class Unfit(Refused):
    """The broker refuses the message itself, as too large."""


class Delivery(NamedTuple):
    body: bytes
    properties: dict[str, Any]
    redelivered: bool
    tag: int


class Link:
    """A connection to the broker. After a PlanwardError other than `Refused`, close it and make another."""

    def __init__(self, broker: Broker, heartbeats: bool) -> None:
        self._broker, self._healthy, self._blocked = broker, True, False
        self._publishers: dict[str, _Publisher] = {}
        self._inbox: deque[Any] = deque()
        # py-amqp's own setting drops a connection that a blocked broker has not read for a second.
        no_tcp_timeout = {socket.TCP_USER_TIMEOUT: 0} if hasattr(socket, "TCP_USER_TIMEOUT") else {}
        self._connection = kombu.Connection(
            transport="pyamqp",
            hostname=f"[{broker.host}]" if ":" in broker.host else broker.host,
            port=broker.port,
            userid=broker.user,
            password=broker.password,
            virtual_host=broker.virtual_host,
            ssl=dict(broker.tls) if broker.tls else False,
            heartbeat=broker.heartbeat if heartbeats else 0,
            connect_timeout=_CONNECT_TIMEOUT,
            transport_options={
                "on_blocked": self._on_blocked,
                "on_unblocked": self._on_unblocked,
                "frame_handler": _lenient_frames,
                "socket_settings": no_tcp_timeout,
            },
        )
        with self._explained():
            self._connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            self._amqp = self._connection.connection
            self._amqp.sock.settimeout(2 * broker.heartbeat)
            self._channel = self._amqp.channel()
            self._channel.auto_decode = False

    def close(self) -> None:
        """What has not been acknowledged goes back to its queue."""
        if self._healthy and not self._blocked:  # or else no answer would come
            with suppress(PlanwardError), self._explained():
                self._amqp.close()
        self._healthy = False
        self._connection.collect()

    def listen(self, seconds: float) -> None:
        """Handle what the broker sends, waiting at most `seconds`, and send heartbeats."""
        with self._explained():
            self._drain_events(seconds)

    def look_at(self, queue: str) -> QueueFacts | None:
        with self._explained(queue):
            try:
                return QueueFacts(*self._channel.queue_declare(queue, passive=True)[1:])
            except exceptions.ChannelError as error:
                if error.reply_code != _NOT_FOUND:
                    raise
                return None

    def declare(self, queue: str) -> None:
        """A queue that exists is taken as it is, since declaring it with other arguments is an error."""
        if self.look_at(queue) is None:
            with self._explained(queue):
                self._channel.queue_declare(queue, durable=True, auto_delete=False)

    def subscribe(self, queue: str, prefetch: int) -> None:
        self.declare(queue)
        with self._explained(queue):
            self._channel.basic_qos(0, prefetch, False)
            self._channel.basic_consume(queue, callback=self._inbox.append)

    def receive(self, seconds: float) -> Delivery | None:
        """The next message of the queue that is subscribed to."""
        if not self._inbox:
            self.listen(seconds)
        return _delivery(self._inbox.popleft()) if self._inbox else None

    def get(self, queue: str) -> Delivery | None:
        with self._explained(queue):
            message = self._channel.basic_get(queue)
        return None if message is None else _delivery(message)

    def acknowledge(self, delivery: Delivery) -> None:
        with self._explained():
            self._channel.basic_ack(delivery.tag)

    def publish(self, queue: str, bodies: Sequence[str], meanwhile: Callable[[], object]) -> None:
        """Return once the queue has confirmed every message. `meanwhile` is called while it waits."""
        publisher = self._publishers.pop(queue, None)
        if not publisher:
            self.declare(queue)
        with self._explained(queue):
            publisher = publisher or _Publisher(self._amqp.channel(), queue)
            try:
                for body in bodies:
                    self._wait_for(lambda: not self._blocked, meanwhile)
                    publisher.send(body)
                self._wait_for(lambda: not publisher.unconfirmed, meanwhile)
                if publisher.rejection:
                    raise exceptions.ChannelError(publisher.rejection)
            except exceptions.ChannelError as error:
                publisher.channel.close()
                if error.reply_code == _PRECONDITION_FAILED:
                    raise Unfit(UNAVAILABLE, self._refusal(queue, error)) from None
                raise
        self._publishers[queue] = publisher

    def _wait_for(self, done: Callable[[], bool], meanwhile: Callable[[], object]) -> None:
        # A blocked broker is waited for: each new connection would leave it another copy to read when it resumes.
        deadline = time.monotonic() + _CONFIRM_TIMEOUT
        while not done():
            meanwhile()
            self._drain_events(0.1)
            if self._blocked:
                deadline = time.monotonic() + _CONFIRM_TIMEOUT
            elif time.monotonic() > deadline:
                raise exceptions.ChannelError(f"it has confirmed nothing for {_CONFIRM_TIMEOUT} s")

    def _drain_events(self, seconds: float) -> None:
        with suppress(TimeoutError):
            self._amqp.drain_events(timeout=seconds)
        self._amqp.heartbeat_tick()

    def _on_blocked(self, reason: str) -> None:
        self._blocked = True
        log.error("The broker at %s blocks publishers: it is short of memory or disk. Reports wait.", self._broker)

    def _on_unblocked(self) -> None:
        self._blocked = False
        log.warning("The broker at %s takes messages again.", self._broker)

    @contextmanager
    def _explained(self, queue: str | None = None) -> Iterator[None]:
        if queue and len(queue.encode()) > 255:
            raise Refused(UNAVAILABLE, self._refusal(queue, "its name is longer than 255 bytes"))
        try:
            yield
        except (OSError, exceptions.AMQPError) as error:
            if queue and isinstance(error, exceptions.ChannelError):
                raise Refused(UNAVAILABLE, self._refusal(queue, error)) from None
            self._healthy = False
            cause = "the queue was deleted or has moved" if isinstance(error, exceptions.ConsumerCancelled) else error
            raise PlanwardError(UNAVAILABLE, f"The broker at {self._broker} is unavailable: {cause}") from None

    def _refusal(self, queue: str, reason: object) -> str:
        return f"The broker at {self._broker} refuses the queue {quoted(queue)}: {reason}"


class _Publisher:
    """A channel that publishes to one queue, and its publisher confirms."""

    def __init__(self, channel: Any, queue: str) -> None:
        self.channel, self._sent = channel, 0
        self.unconfirmed: set[int] = set()
        self.rejection: str | None = None
        self._producer = kombu.Producer(channel, routing_key=str(queue), on_return=self._on_return)
        channel.events["basic_ack"].add(self._on_ack)
        channel.events["basic_nack"].add(self._on_nack)
        channel.confirm_select()

    def send(self, body: str) -> None:
        self._sent += 1
        self.unconfirmed.add(self._sent)
        # Without `mandatory`, a message for a queue that has been deleted is dropped, and confirmed.
        self._producer.publish(
            body, content_type="application/json", content_encoding="utf-8", delivery_mode=2, mandatory=True
        )

    def _on_ack(self, number: int, and_earlier: bool) -> None:
        self.unconfirmed -= {sent for sent in self.unconfirmed if sent == number or (and_earlier and sent < number)}

    def _on_nack(self, number: int, and_earlier: bool) -> None:
        self.rejection = "it has rejected a message, as a full queue does"
        self._on_ack(number, and_earlier)

    def _on_return(self, *_: object) -> None:
        self.rejection = "it has been deleted, and will be declared again"


def _delivery(message: Any) -> Delivery:
    return Delivery(
        bytes(message.body or b""), message.properties, message.delivery_info["redelivered"], message.delivery_tag
    )


def _lenient_frames(connection: Any, callback: Any) -> Callable[[tuple[int, int, bytes]], Any]:
    """Drop a message's properties if py-amqp cannot parse them, or it would break every connection that got it."""
    handle = method_framing.frame_handler(connection, callback)

    def handle_leniently(frame: tuple[int, int, bytes]) -> Any:
        kind, channel, payload = frame
        try:
            return handle(frame)
        except (ValueError, OverflowError, RecursionError, OSError, exceptions.FrameSyntaxError):
            if kind != _HEADER_FRAME:
                raise
            return handle((kind, channel, payload[:_BEFORE_PROPERTIES] + bytes(2)))

    return handle_leniently
