"""Handing events to the functions marked `@planward.listener`. Each has its own thread, so it can only delay itself."""

import asyncio
import inspect
import logging
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from planward.contracts.messages import Escalation, ExecutionEvent, StateChange
from planward.contracts.values import Json
from planward.machine import events as e
from planward.machine import projections
from planward.machine.escalations import OUTSIDE_PLANS
from planward.machine.transaction import Transaction
from planward.observe.observer import CLOSE_TIMEOUT, Observer
from planward.store.redis import escalations
from planward.store.redis.connection import Connection

log = logging.getLogger(__name__)

Message = ExecutionEvent | StateChange | Escalation

BUFFER = 10_000
_QUIET = 10  # seconds between two errors of one kind about one listener


class Listening(Observer):
    def __init__(self, functions: Iterable[Callable[..., Any]], connection: Connection, buffer: int = BUFFER) -> None:
        self._listeners, self._connection = [_Listener(function, buffer) for function in functions], connection

    def committed(self, tx: Transaction) -> None:
        returns = (event for event in tx.events if isinstance(event, e.Returned))
        calls = [projections.execution_event(tx.state, event, tx.now) for event in returns]
        self._offer([*calls, *tx.changes, *tx.escalations])

    def noticed(self, action: str, fields: dict[str, Json]) -> None:
        if action in OUTSIDE_PLANS:
            self._offer(escalations.fetch(self._connection, [fields["escalation_id"]]))

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_TIMEOUT
        for listener in self._listeners:
            listener.close(deadline)

    def _offer(self, messages: Iterable[Message]) -> None:
        for message in messages:
            for listener in self._listeners:
                listener.offer(message)


class _Listener:
    def __init__(self, function: Callable[..., Any], buffer: int) -> None:
        self._function, self._buffer = function, buffer
        self._waiting: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        name = getattr(function, "__name__", type(function).__name__)
        self._dropped = _ThrottledError("listener_dropped", f"The listener {name} is too slow. Events dropped so far")
        self._failed = _ThrottledError("listener_failed", f"The listener {name} raised. Failures so far")
        self._thread = threading.Thread(target=self._listen, name=f"planward-listener-{name}", daemon=True)
        self._thread.start()

    def offer(self, message: Message) -> None:
        if self._waiting.qsize() < self._buffer:
            self._waiting.put(message)
        else:
            self._dropped.count()

    def close(self, deadline: float) -> None:
        self._waiting.put(None)
        self._thread.join(max(0, deadline - time.monotonic()))
        self._dropped.close(self._waiting.qsize())  # the None stands for the event that it is stuck on
        self._failed.close()

    def _listen(self) -> None:
        loop = asyncio.Runner()  # one for all events, so that an async listener can keep its connections
        while message := self._waiting.get():
            try:
                # Its data is that of the cached plan, which a later step may read.
                if inspect.isawaitable(result := self._function(message.model_copy(deep=True))):
                    loop.run(_awaited(result))
            except BaseException as error:
                self._failed.count(error)
        loop.close()


class _ThrottledError:
    """Logged at once and then seldom, since a line for each event would slow the worker."""

    def __init__(self, action: str, text: str) -> None:
        self._action, self._text, self._lock = action, text, threading.Lock()
        self._total = self._said = 0
        self._quiet_until = 0.0

    def count(self, error: BaseException | None = None) -> None:
        with self._lock:
            self._total += 1
            if time.monotonic() >= self._quiet_until:
                self._say(error)

    def close(self, more: int = 0) -> None:
        with self._lock:
            self._total += more
            if self._total > self._said:
                self._say(None)

    def _say(self, error: BaseException | None) -> None:
        self._said, self._quiet_until = self._total, time.monotonic() + _QUIET
        log.error("%s: %d", self._text, self._total, exc_info=error, extra={"action": self._action})


async def _awaited(result: Awaitable[object]) -> None:
    await result
