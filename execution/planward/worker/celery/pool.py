"""A Celery thread pool whose idle threads fetch their own wake-ups.

Celery's event loop would fetch them one at a time, parse each three times, and pass it to a thread and its
acknowledgement back, which costs more than a step's two commits. A task is still a `Request` that Celery's tracer runs,
so signals, events and `inspect` are as with any pool. The event loop keeps remote control and the heartbeat.
"""

import itertools
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import bootsteps, signals
from celery.concurrency import get_implementation, thread
from celery.worker import state as worker_state
from celery.worker.request import Request

from planward.contracts.errors import PlanwardError
from planward.envelopes import Fetching, WakeUp
from planward.messaging.celery_protocol import WakeUpMessage, read_wake_up
from planward.store.redis.connection import Connection
from planward.store.redis.wake_ups import WakeUps
from planward.worker.celery import compat
from planward.worker.celery.transport import FETCH_TIMEOUT

log = logging.getLogger(__name__)

Prepare = Callable[[WakeUpMessage], WakeUpMessage]

_thread = threading.local()


def register(app: Any, store_url: str, prepare: Prepare) -> None:
    """Use it wherever Celery would use its own thread pool. `prepare` may replace a message before its task starts."""

    def replace_pool(sender: Any, **_: Any) -> None:
        if get_implementation(sender.pool_cls) is thread.TaskPool:
            sender.pool_cls = TaskPool

    class FetchStep(bootsteps.StartStopStep):
        requires = ("celery.worker.consumer.tasks:Tasks",)

        def start(self, consumer: Any) -> None:
            """Also after each reconnection, which makes a new channel."""
            if isinstance(consumer.pool, TaskPool):
                consumer.task_consumer.channel.qos.can_consume = lambda: False
                consumer.pool.serve(consumer, store_url, prepare)

    signals.worker_init.connect(replace_pool, weak=False)
    app.steps["consumer"].add(FetchStep)


def fetching(wake_up: WakeUp) -> WakeUp:
    """For the running task's commits. If this pool runs it, its last one also fetches the thread's next wake-up."""
    if (feed := getattr(_thread, "feed", None)) and (queues := feed.queues()):
        _thread.fetching = asked = Fetching(wake_up, queues[0], [])
        return asked
    return wake_up


class TaskPool(thread.TaskPool):
    _feed: "_Feed | None" = None

    def serve(self, consumer: Any, store_url: str, prepare: Prepare) -> None:
        if not self._feed:
            self._feed = _Feed(WakeUps(Connection(store_url, timeout=0)), consumer.app.amqp.queues, self.limit)
            for _ in range(self.limit):
                self.executor.submit(_work, self._feed, consumer, prepare)

    def on_close(self) -> None:
        if self._feed:
            self._feed.is_closed = True

    on_terminate = on_close

    def on_stop(self) -> None:
        self.on_close()
        super().on_stop()


class _Feed:
    """One idle thread at a time waits on Redis, for as many wake-ups as there are idle threads. So none waits here."""

    def __init__(self, wake_ups: WakeUps, queues: Any, threads: int) -> None:
        self.is_closed = False
        self._wake_ups, self._queues, self._threads = wake_ups, queues, threads
        self._lock, self._busy = threading.Lock(), set[int]()
        self._fetched: deque[tuple[str, bytes]] = deque()
        self._turns, self._trouble = itertools.count(), ""

    def next(self, taken: list[tuple[str, bytes]]) -> WakeUpMessage | None:
        """`taken` is what this thread's last task has fetched for it. None once the worker is stopping."""
        while taken and self._is_open():
            if message := self._read(taken.pop()[1]):
                return message
        self._busy.discard(me := threading.get_ident())
        with self._lock:
            while self._is_open():
                if not self._fetched:
                    self._fetch()
                elif message := self._read(self._fetched.popleft()[1]):
                    self._busy.add(me)
                    return message
            self._fetched += taken
            with suppress(PlanwardError):  # or else maintenance resends them
                while self._fetched:
                    self._wake_ups.give_back(*self._fetched.pop())
        return None

    def queues(self) -> list[str]:
        """Each has its turn to be the first. Remote control can change them."""
        queues = list(self._queues.consume_from) if self._is_open() else []
        first = next(self._turns) % len(queues) if queues else 0
        return queues[first:] + queues[:first]

    def _is_open(self) -> bool:
        return not (self.is_closed or compat.is_stopping())

    def _read(self, raw: bytes) -> WakeUpMessage | None:
        if not (message := read_wake_up(raw)):
            self._wake_ups.divert(raw)
        return message

    def _fetch(self) -> None:
        try:
            if queues := self.queues():
                self._fetched += self._wake_ups.take(queues, self._threads - len(self._busy), FETCH_TIMEOUT)
                self._trouble = ""
                return
        except PlanwardError as error:
            if self._trouble != str(error):
                log.warning("No steps can be fetched. %s", error)
            self._trouble = str(error)
        time.sleep(FETCH_TIMEOUT)


def _work(feed: _Feed, consumer: Any, prepare: Prepare) -> None:
    _thread.feed, _thread.fetching = feed, None
    while True:
        try:
            asked, _thread.fetching = _thread.fetching, None
            if not (message := feed.next([(asked.queue, raw) for raw in asked.taken] if asked else [])):
                return
            _run(prepare(message), consumer)
        except BaseException:  # the pool must not lose a thread
            log.exception("A task could not be run. Its wake-up will be sent again.")
            time.sleep(FETCH_TIMEOUT)


def _run(message: WakeUpMessage, consumer: Any) -> None:
    """What Celery's strategy and pool do for a task that has no ETA, expiry, rate limit or time limit."""
    task = consumer.app.tasks[message.headers["task"]]
    about = {"app": consumer.app, "hostname": consumer.hostname, "eventer": consumer.event_dispatcher, "task": task}
    request = Request(message, body=message.body, decoded=True, **about)
    signals.task_received.send(sender=consumer, request=request)
    shown = {"name": request.name, "args": request.argsrepr, "kwargs": request.kwargsrepr}
    request.send_event("task-received", root_id=None, parent_id=None, retries=0, eta=None, expires=None, **shown)
    worker_state.task_reserved(request)
    request.on_accepted(os.getpid(), time.monotonic())
    args, kwargs, embedded = message.body
    result, failure, runtime, text = task.__trace__(request.id, args, kwargs, request.request_dict | embedded)
    request.on_success((True, result, runtime) if failure else (False, text, runtime))
