"""What a process keeps of the plans that it has read, bounded in bytes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Generic, Protocol, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

UNFINISHED_BYTES = 128_000_000
ENDED_BYTES = 16_000_000  # less, since an ended plan is seldom read again
# A plan that is not kept is folded afresh for each step. So one that is too large counts as just this share of a bound.
_LARGEST_UNFINISHED, _LARGEST_ENDED = 1 / 8, 1 / 2
_SMALLEST = 1 / 512  # so that small plans don't fill a bound


class Cached(Protocol):
    @property
    def footprint(self) -> int:
        """About how many bytes of memory it takes, or 0 if it has nothing worth keeping."""

    @property
    def has_ended(self) -> bool: ...


T = TypeVar("T", bound=Cached)


@dataclass
class _Kept(Generic[T]):
    item: T
    size: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


class PlanCache(Generic[T]):
    """An item for each plan, made from its id. Those that were used least lately go first. Threads may share one."""

    def __init__(self, make: Callable[[str], T]) -> None:
        self._make, self._lock = make, threading.Lock()
        self._all: WeakValueDictionary[str, _Kept[T]] = WeakValueDictionary()  # kept below, or in use
        self._unfinished: LRUCache[str, _Kept[T]] = LRUCache(UNFINISHED_BYTES, attrgetter("size"))
        self._ended: LRUCache[str, _Kept[T]] = LRUCache(ENDED_BYTES, attrgetter("size"))

    @contextmanager
    def using(self, plan_id: str) -> Iterator[T]:
        """The plan's item, for one thread at a time. It is measured afterwards."""
        with (kept := self.pin(plan_id)).lock:
            try:
                yield kept.item
            finally:
                self._keep(plan_id, kept)

    def pin(self, plan_id: str) -> _Kept[T]:
        """The plan's item is kept, even beyond the bounds, for as long as the result is referred to."""
        with self._lock:
            if (kept := self._all.get(plan_id)) is None:
                kept = self._all[plan_id] = _Kept(self._make(plan_id))
        return kept

    def unfinished(self) -> list[str]:
        """The plans that had not ended when they were last used."""
        with self._lock:
            return list(self._unfinished)

    def forget(self, plan_id: str) -> None:
        with self._lock:
            for table in (self._all, self._unfinished, self._ended):
                table.pop(plan_id, None)

    def _keep(self, plan_id: str, kept: _Kept[T]) -> None:
        table, share = (self._ended, _LARGEST_ENDED) if kept.item.has_ended else (self._unfinished, _LARGEST_UNFINISHED)
        footprint = kept.item.footprint
        kept.size = int(min(max(footprint, table.maxsize * _SMALLEST), table.maxsize * share))
        with self._lock:
            if self._all.get(plan_id) is not kept:  # it was forgotten while in use
                return
            self._unfinished.pop(plan_id, None)
            self._ended.pop(plan_id, None)
            if footprint:
                table[plan_id] = kept


def footprint_of(text: str) -> int:
    """About how much memory this JSON takes once parsed. Each small value takes many times its text."""
    characters = len(text) if text.isascii() else 4 * len(text)
    return characters + 70 * text.count(",") + 200 * text.count("{") + 80 * text.count("[")
