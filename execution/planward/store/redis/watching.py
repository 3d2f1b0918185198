"""Waking those who wait for a plan to change. One thread, with one socket, subscribes for any number of them.

A message only says "look again". Redis keeps none for a subscriber that is away, so whoever may have missed one is
woken. So is, now and then, whoever waits for a plan whose journal has grown, in case no message was published.
"""

import asyncio
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self
from weakref import WeakSet

import redis

from planward.store.redis import keys, pools
from planward.store.redis.connection import Connection

LOOK_EVERY = 15.0  # seconds, in case a worker is older than this channel or may not publish on it
_LONGEST_WAIT = 3600.0  # a timer takes no infinity
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5  # between looks while there is no subscription
_PING_AFTER = 5.0  # seconds of silence
_TICK = 0.5
_LONGEST_RETRY = 5.0
_IDLE_FOR = 60.0  # seconds with nobody waiting, after which the thread and its socket go


class Watch:
    """Notices one plan's changes from the moment that it is made. Look at the plan, `wait`, and look again."""

    def __init__(self, watcher: "Watcher", plan_id: str, channel: str) -> None:
        self._watcher, self.plan_id, self.channel, self._pause = watcher, plan_id, channel, _SHORTEST_PAUSE
        self._woken = threading.Event()
        self._wake_task: Callable[[], object] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._watcher.leave(self)

    def wait(self, timeout: float) -> None:
        """Returns when it is time to look again."""
        self._woken.wait(self._patience(timeout))
        self._woken.clear()

    async def wait_async(self, timeout: float) -> bool:
        """False if the time has passed and no change was heard of, though one would have been."""
        loop, woken = asyncio.get_running_loop(), asyncio.Event()
        timer = loop.call_later(patience := self._patience(timeout), woken.set)
        self._wake_task = lambda: loop.call_soon_threadsafe(woken.set)
        try:
            if not self._woken.is_set():
                await woken.wait()
            if not self._woken.is_set():
                return patience < timeout or not self._watcher.subscribe(self)
            self._woken.clear()
            return True
        finally:
            self._wake_task = None
            timer.cancel()

    def wake(self) -> None:
        self._woken.set()
        if wake_task := self._wake_task:
            with suppress(RuntimeError):  # its loop is closed
                wake_task()

    def _patience(self, timeout: float) -> float:
        if self._watcher.is_stopping:
            return 0
        if self._watcher.subscribe(self):
            return min(timeout, _LONGEST_WAIT)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        return min(timeout, self._pause)


class Watcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.is_stopping = False
        self.start_afresh()
        _watchers.add(self)

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._watches: dict[str, set[Watch]] = {}
        self._subscriber: _Subscriber | None = None

    def watch(self, plan_id: str) -> Watch:
        """It costs Redis nothing until it waits."""
        watch = Watch(self, plan_id, self._connection.channel(keys.changed, plan_id))
        with self._lock:
            self._watches.setdefault(watch.channel, set()).add(watch)
        return watch

    def leave(self, watch: Watch) -> None:
        with self._lock:
            (others := self._watches.get(watch.channel, set())).discard(watch)
            if not others:
                self._watches.pop(watch.channel, None)
                if self._subscriber:
                    self._subscriber.wanted.pop(watch.channel, None)

    def subscribe(self, watch: Watch) -> bool:
        """Whether Redis has confirmed that already. If not, the channel's watches are woken when it does."""
        with self._lock:
            if not self._subscriber or self._subscriber.is_closed:
                self._subscriber = _Subscriber(self._connection, self._lock, self._wake)
            return self._subscriber.want(watch.channel, watch.plan_id)

    def stop(self) -> None:
        self.is_stopping = True
        with self._lock:
            for channel in self._watches:
                self._wake(channel)

    def close(self) -> None:
        """Takes no lock, since the garbage collector may call it from anywhere."""
        if subscriber := self._subscriber:
            subscriber.close()

    def _wake(self, channel: str) -> None:
        for watch in self._watches.get(channel, ()):
            watch.wake()


class _Subscriber:
    """Only its own thread touches the socket, so no waiter is ever held up by it. `wake` needs the lock."""

    def __init__(self, connection: Connection, lock: threading.Lock, wake: Callable[[str], None]) -> None:
        self._pool, self._lock, self._wake = connection.redis.connection_pool, lock, wake
        self._connection = connection
        self.wanted: dict[str, str] = {}  # a channel to its plan's id
        self._lengths: dict[str, int] = {}  # of those plans' journals, at the last sweep
        self._confirmed: set[str] = set()
        self._closed, self._wanted_at, self._retry = threading.Event(), time.monotonic(), _SHORTEST_PAUSE
        self._bell, self._rung = socket.socketpair()
        self._bell.setblocking(False)
        threading.Thread(target=self._run, name="planward-watcher", daemon=True).start()

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    def want(self, channel: str, plan_id: str) -> bool:
        if channel not in self.wanted:
            self.wanted[channel] = plan_id
            self._wanted_at = time.monotonic()
            if channel not in self._confirmed:  # it still is when a wait is continued at once
                self._ring()
        return channel in self._confirmed

    def close(self) -> None:
        self._closed.set()
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or the thread has ended
            self._bell.send(b".")

    def _run(self) -> None:
        with self._bell, self._rung:
            try:
                while self._is_needed():
                    self._connect_and_listen()
                    self._closed.wait(self._retry)
                    self._retry = min(self._retry * 2, _LONGEST_RETRY)
            finally:
                self._closed.set()

    def _is_needed(self) -> bool:
        with self._lock:
            if self.wanted:
                self._wanted_at = time.monotonic()
            elif time.monotonic() > self._wanted_at + _IDLE_FOR:
                self._closed.set()
        return not self.is_closed

    def _connect_and_listen(self) -> None:
        link = self._pool.make_connection()
        try:
            with suppress(redis.RedisError, OSError), selectors.DefaultSelector() as selector:
                link.connect()
                selector.register(pools.socket_of(link), selectors.EVENT_READ)
                selector.register(self._rung, selectors.EVENT_READ)
                self._listen(link, selector)
        finally:
            link.disconnect()
            with self._lock:
                deaf, self._confirmed = self._confirmed, set()
                for channel in deaf:
                    self._wake(channel)

    def _listen(self, link: Any, selector: selectors.BaseSelector) -> None:
        asked: set[str] = set()
        heard_at, pinged_at, swept_at = time.monotonic(), None, time.monotonic()
        while self._is_needed():
            if time.monotonic() > swept_at + LOOK_EVERY:
                self._sweep()
                swept_at = time.monotonic()
            with self._lock:
                new, old = self.wanted.keys() - asked, asked - self.wanted.keys()
                self._confirmed -= old
            commands = [(word, *channels) for word, channels in (("SUBSCRIBE", new), ("UNSUBSCRIBE", old)) if channels]
            asked |= new
            asked -= old
            if not pinged_at and time.monotonic() > heard_at + _PING_AFTER:
                commands.append(("PING",))
                pinged_at = time.monotonic()
            if commands:
                link.send_packed_command(link.pack_commands(commands))
            # TLS or the parser may hold what has come, where a selector does not see it.
            if not link.can_read(0) and any(key.fileobj is self._rung for key, _ in selector.select(_TICK)):
                self._rung.recv(4096)
            while link.can_read(0):
                self._hear(link.read_response(), asked)
                heard_at, pinged_at = time.monotonic(), None
            if pinged_at and time.monotonic() > pinged_at + pools.SOCKET_TIMEOUT:
                return

    def _sweep(self) -> None:
        """One request for all the plans, since a look of each waiter's own would keep an idle server busy."""
        with self._lock:
            plans = dict(self.wanted)
        asking = [("LLEN", keys.journal(plan_id)) for plan_id in plans.values()]
        lengths = self._connection.execute_unless_away(*asking) if asking else None
        before, self._lengths = self._lengths, dict(zip(plans, lengths or (), strict=False))
        with self._lock:
            for channel in plans:
                if not lengths or before.get(channel) != self._lengths[channel]:
                    self._wake(channel)

    def _hear(self, reply: Any, asked: set[str]) -> None:
        match reply:
            case ["subscribe" | "message", channel, _] if channel in asked:
                self._retry = _SHORTEST_PAUSE
                with self._lock:
                    self._confirmed.add(channel)
                    self._wake(channel)


_watchers: WeakSet[Watcher] = WeakSet()


def _after_fork() -> None:
    """The parent's threads are gone."""
    for watcher in list(_watchers):
        watcher.start_afresh()


os.register_at_fork(after_in_child=_after_fork)
