"""Where Planward overrides, patches or reads the internals of Celery, its process pool and Flower.

tests/unit/test_library_internals.py checks each name that is used here, so add a row there with a new one.
"""

import asyncio
import logging
import multiprocessing.process
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import celery
from celery import bootsteps
from celery.apps import worker as worker_program
from celery.backends.base import DisabledBackend
from celery.concurrency.base import BasePool
from celery.loaders.app import AppLoader
from celery.worker import control
from celery.worker import state as worker_state

from planward.contracts.errors import PlanwardError
from planward.envelopes import STEPS_QUEUE
from planward.store.redis import health, queries
from planward.store.redis.connection import Connection
from planward.store.redis.url import Address
from planward.worker.celery import transport

log = logging.getLogger(__name__)

_FLUSH_INTERVAL, _MOST_EVENTS = 0.1, 1000


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> None:
        """Celery's would import the module that CELERY_CONFIG_MODULE names."""


class BrokerApp(celery.Celery):
    """A Celery app whose broker is always the store's Redis.

    It ignores CELERY_BROKER_URL and CELERY_CONFIG_MODULE, which may belong to another app in the same environment.
    Celery logs its settings and sends them to Flower, so they hold an Address, which hides the password, and no URL.
    """

    def __init__(self, store_url: str, transport_name: str = transport.NAME) -> None:
        super().__init__("planward", loader=_Loader, set_as_current=False, fixups=[])
        self._store_url, self._broker_url = store_url, f"{transport_name}://store"
        address = Address(store_url)
        self.conf.update(
            broker_url=self._broker_url,
            broker_transport=transport_name,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_transport_options={
                "address": address,
                "global_keyprefix": address.key_prefix,
                # kombu would track unacknowledged messages in Redis, to redeliver them an hour after a crash. The store
                # already tracks each wake-up, and maintenance resends a lost one within seconds.
                "ack_emulation": False,
                "health_check_interval": 2,  # so that remote control soon leaves a primary that has been replaced
            },
            task_default_queue=STEPS_QUEUE,
        )

    def start(self, argv: list[str] | None = None) -> Any:
        """Run one of Celery's commands."""
        if argv and argv[0] == "flower":
            _prepare_flower(self._store_url)
        return super().start(argv)

    def set_current(self) -> None:
        """Do nothing, here and in `set_default`, or the user's shared tasks would be sent through this app."""

    def set_default(self) -> None:
        pass

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        connection = super().connection_for_read(self._broker_url, **options)
        # Celery has no setting for this. Its pauses would grow to 30 s, and outlast a failover by as much.
        connection.ensure_connection = partial(connection.ensure_connection, interval_start=1, interval_max=1)
        return connection

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._broker_url, **options)

    def connection(self, hostname: str | None = None, **options: Any) -> Any:
        return self.connection_for_write(**options)

    def _get_backend(self) -> Any:
        return DisabledBackend(self)  # whatever CELERY_RESULT_BACKEND says


class FlushEvents(bootsteps.StartStopStep):
    """Sends task events in batches, ten times a second. Celery would send one message for nearly every event."""

    requires = ("celery.worker.consumer.events:Events",)

    _timer: Any = None

    def start(self, consumer: Any) -> None:
        if consumer.hub and (dispatcher := consumer.event_dispatcher):
            dispatcher.on_send_buffered, dispatcher.buffer_limit = None, _MOST_EVENTS
            self._timer = consumer.timer.call_repeatedly(_FLUSH_INTERVAL, dispatcher.flush)

    def stop(self, consumer: Any) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            self.shutdown(consumer)

    def shutdown(self, consumer: Any) -> None:
        """The tasks that a warm shutdown waits for end after `stop`."""
        if consumer.event_dispatcher:
            with suppress(*consumer.connection_errors):
                consumer.event_dispatcher.flush()


def is_stopping() -> bool:
    return worker_state.should_stop is not None


def request_stop(exit_status: int) -> None:
    """Begin a warm shutdown, as SIGTERM does."""
    worker_state.should_stop = exit_status


def replace_missing_kill(pool: BasePool, instead: Callable[[], None]) -> None:
    """A cold shutdown kills each running task. Only prefork can, and the other pools raise NotImplementedError."""
    if getattr(pool.terminate_job, "__func__", None) is BasePool.terminate_job:  # prefork sets its own as it starts
        pool.terminate_job = lambda *_: instead()


def exit_if_stopping() -> None:
    """For code that waits before Celery's event loop has started, and so must notice a signal itself."""
    worker_state.maybe_shutdown()


def take_chain(task: Any) -> list[dict[str, Any]]:
    """Remove the rest of the running task's chain, so that Celery does not send it. The next link is the last item."""
    chain, task.request.chain = task.request.chain or [], None
    return chain


def replace_revoke(handle: Callable[[list[str]], str]) -> None:
    """Have `handle(task_ids)` answer the remote commands `revoke` and `terminate`, in place of Celery."""

    @control.control_command(variadic="task_id", signature="[id1 [id2 [... [idN]]]]")
    def revoke(state: Any, task_id: str | list[str], **_: Any) -> dict[str, str]:
        """Hold the plans of these tasks."""
        return {"ok": handle([task_id] if isinstance(task_id, str) else task_id)}

    control.control_command(name="terminate", variadic="task_id")(revoke)


def redirect_shutdown_messages(write: Callable[[str], None]) -> None:
    """Celery writes them straight to a file descriptor, and has no setting for that."""
    worker_program.safe_say = lambda message, *_: write(message)


def is_celery_signal_handler(handler: object) -> bool:
    return getattr(handler, "__module__", "").startswith(("celery.", "billiard."))


def allow_child_processes(main_process: multiprocessing.process.BaseProcess) -> None:
    """In a prefork child, billiard makes the current process a daemon, which multiprocessing lets start no others."""
    multiprocessing.process._current_process = main_process  # type: ignore[attr-defined]


def _prepare_flower(store_url: str) -> None:
    """Raise if Redis refuses this URL, since Flower would retry for ever and show an empty page."""
    from flower.views import BaseHandler  # an optional extra

    connection = Connection(store_url, timeout=2)
    try:
        health.check_access(connection)
    except PlanwardError as error:
        if error.code != "store_unavailable":
            raise
        log.warning("%s", error)
    # Flower's Broker page would make its own client, which needs the password in a URL and knows only one Sentinel.
    BaseHandler.get_broker = lambda _: _FlowerBroker(connection)


class _FlowerBroker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        lengths = await asyncio.to_thread(queries.queue_depths, self._connection, names)
        return [{"name": name, "messages": length} for name, length in zip(names, lengths, strict=True)]
