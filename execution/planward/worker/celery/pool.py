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

_thread = threading.local()  # on the pool's threads: `feed`, and the current task's `fetching`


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
                consumer.task_consumer.channel.qos.can_consume = lambda: False  # so the event loop fetches no task
                consumer.pool.serve(consumer, store_url, prepare)

    signals.worker_init.connect(replace_pool, weak=False)
    app.steps["consumer"].add(FetchStep)


def fetching(wake_up: WakeUp) -> WakeUp:
    """If this pool runs the current task, have the task's last commit also fetch the thread's next wake-up."""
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
    """Gives the threads their wake-ups.

    One idle thread at a time waits on Redis, and takes at most as many as there are idle threads. So this process
    holds back no wake-up that another worker could run.
    """

    def __init__(self, wake_ups: WakeUps, queues: Any, threads: int) -> None:
        self.is_closed = False
        self._wake_ups, self._queues, self._threads = wake_ups, queues, threads
        self._lock, self._busy = threading.Lock(), set[int]()
        self._fetched: deque[tuple[str, bytes]] = deque()  # each message with its queue's name, oldest first
        self._rotation, self._last_error = itertools.count(), ""

    def next(self, taken: list[tuple[str, bytes]]) -> WakeUpMessage | None:
        """Wait for a wake-up. `taken` is what this thread's last commit has fetched. None if the worker stops."""
        if len(taken) == 1 and self._serves(taken[0][0]) and (message := read_wake_up(taken[0][1])):
            return message
        self._fetched.extend(taken)  # before the lock, which an idle thread holds for as long as no work comes
        self._busy.discard(me := threading.get_ident())
        with self._lock:
            while self._is_open():
                if message := self._try_next():
                    self._busy.add(me)
                    return message
            with suppress(PlanwardError):  # or else maintenance resends them
                while self._fetched:
                    self._wake_ups.give_back(*self._fetched.pop())
        return None

    def queues(self) -> list[str]:
        """Those to fetch from, which remote control can change. Each call puts another first, so that none starves."""
        queues = list(self._queues.consume_from) if self._is_open() else []
        first = next(self._rotation) % len(queues) if queues else 0
        return queues[first:] + queues[:first]

    def _is_open(self) -> bool:
        return not (self.is_closed or compat.is_stopping())

    def _serves(self, queue: str) -> bool:
        return self._is_open() and queue in self._queues.consume_from

    def _try_next(self) -> WakeUpMessage | None:
        try:
            if self._fetched:
                return self._take_oldest()
            if queues := self.queues():
                self._fetched.extend(self._wake_ups.take(queues, self._threads - len(self._busy), FETCH_TIMEOUT))
                self._last_error = ""
                return None
        except PlanwardError as error:
            if self._last_error != str(error):
                log.warning("No steps can be fetched. %s", error)
            self._last_error = str(error)
        time.sleep(FETCH_TIMEOUT)
        return None

    def _take_oldest(self) -> WakeUpMessage | None:
        """One that is not to be run stays here until Redis has it again. It may be a plan, which nothing resends."""
        queue, raw = self._fetched.popleft()
        try:
            if not self._serves(queue):
                self._wake_ups.give_back(queue, raw)
            elif message := read_wake_up(raw):
                return message
            else:
                self._wake_ups.divert(raw)
        except PlanwardError:
            self._fetched.appendleft((queue, raw))
            raise
        return None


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
