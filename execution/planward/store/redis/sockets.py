"""A process's sockets to one Redis, which all its `Connection`s to that URL share.

A thread holds one socket for one exchange and asks for no other meanwhile, so a full pool cannot deadlock.
"""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Literal, TypeAlias, TypeVar
from weakref import WeakSet, WeakValueDictionary

import redis

from planward.store.redis import pools
from planward.store.redis.grouping import Grouping
from planward.store.redis.url import Address

T = TypeVar("T")

# What may hold a socket for long has a pool of its own, and so has what must never wait behind others.
Purpose: TypeAlias = Literal["commands", "reserved", "confirmations", "blocking"]

_CONFIRMING = 2
_UNBOUNDED = 10_000  # each thread that waits on a queue needs its own

_thread = threading.local()


def use_reserved_socket() -> None:
    """From now on, this thread's commands wait for no socket that the process's other work can hold."""
    _thread.is_reserved = True


def has_reserved_socket() -> bool:
    return getattr(_thread, "is_reserved", False)


@dataclass
class _Slot:
    socket: Any = None
    generation: int = 0


class _Pool:
    """A freed slot goes straight to the thread that has waited longest, so a busy thread cannot starve another."""

    def __init__(self, size: int) -> None:
        self._unmade, self._lock = size, threading.Lock()
        self._idle: list[_Slot] = []
        self._waiting: deque[SimpleQueue[_Slot]] = deque()

    def take(self) -> _Slot:
        with self._lock:
            if self._idle:
                return self._idle.pop()
            if self._unmade:
                self._unmade -= 1
                return _Slot()
            self._waiting.append(turn := SimpleQueue[_Slot]())
        try:
            return turn.get(timeout=pools.SOCKET_TIMEOUT)
        except BaseException as error:
            with self._lock, suppress(ValueError):
                self._waiting.remove(turn)
            if not turn.empty():  # it came just too late
                self.give_back(turn.get())
            if isinstance(error, Empty):
                raise redis.TimeoutError("Every connection is still waiting for a reply.") from None
            raise

    def give_back(self, slot: _Slot) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().put(slot)
            else:
                self._idle.append(slot)

    def disconnect_idle(self) -> None:
        with self._lock:
            for slot in self._idle:
                if slot.socket:
                    slot.socket.disconnect()


class Sockets:
    """redis-py's own pool would probe a socket each time that it lent it, which takes longer than a step's decision."""

    def __init__(self, address: Address) -> None:
        self.client = pools.client(address)
        self._size = address.max_connections
        self._users: WeakSet[object] = WeakSet()
        self._generation = 0  # a socket from an earlier one may lead to a server that has been replaced
        self._server: object = None
        self.start_afresh()

    def start_afresh(self) -> None:
        sizes = {"commands": self._size, "reserved": 1, "confirmations": _CONFIRMING, "blocking": _UNBOUNDED}
        self._pools = {purpose: _Pool(size) for purpose, size in sizes.items()}
        self.confirmations = Grouping[tuple[Any, ...], tuple[Any, ...], bool](_CONFIRMING)
        self.commits = Grouping[None, Any, Any](1)
        self.epochs_seen: dict[object, str] = {}  # by socket, since it last connected: see `lua/epoch.lua`
        # As the last commit counted them, and when. Kept here, since one `Connection` may send another's commit.
        self.replicas, self.replicas_at = 0, float("-inf")

    def exchange(self, talk: Callable[[Any], T], purpose: Purpose = "commands") -> T:
        """Lend `talk` a connected socket. It must read a reply for each command that it sends."""
        if purpose == "commands" and has_reserved_socket():
            purpose = "reserved"
        pool = self._pools[purpose]
        slot = pool.take()
        try:
            if slot.generation != self._generation or not (slot.socket and slot.socket.is_connected):
                self._connect(slot)
            return talk(slot.socket)
        except BaseException as error:
            if slot.socket:
                slot.socket.disconnect()
            if isinstance(error, redis.ConnectionError | redis.TimeoutError) and slot.generation == self._generation:
                self._generation += 1
            raise
        finally:
            pool.give_back(slot)

    def join(self, user: object) -> None:
        self._users.add(user)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self.client.close()
            for pool in self._pools.values():
                pool.disconnect_idle()

    def _connect(self, slot: _Slot) -> None:
        slot.socket = socket = slot.socket or self.client.connection_pool.make_connection()
        socket.disconnect()
        self.epochs_seen.pop(socket, None)
        slot.generation = self._generation
        socket.connect()
        if (server := (getattr(socket, "host", None), getattr(socket, "port", None))) != self._server:
            slot.generation = self._generation = self._generation + (self._server is not None)
            self._server = server


_by_url: WeakValueDictionary[str, Sockets] = WeakValueDictionary()


def shared(url: str, address: Address, user: object) -> Sockets:
    sockets = _by_url.get(url) or _by_url.setdefault(url, Sockets(address))
    sockets.join(user)
    return sockets


def _after_fork() -> None:
    """The parent's sockets stay the parent's, and the threads that held them are gone."""
    for sockets in list(_by_url.values()):
        sockets.start_afresh()


os.register_at_fork(after_in_child=_after_fork)
