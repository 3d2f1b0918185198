"""What all parts of the service share: the connection, the journal and the caches."""

import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from planward.contracts.controls import fingerprint
from planward.contracts.errors import PlanwardError
from planward.contracts.limits import Limits
from planward.contracts.values import json_problems, size_of
from planward.machine.tool_spec import Listing
from planward.record import Record
from planward.store.archive.location import locate
from planward.store.archive.stored import StoredPlans
from planward.store.cache import Cached, PlanCache
from planward.store.journal import Journal
from planward.store.redis import workers
from planward.store.redis.embedded import StoreServer
from planward.store.redis.journals import Journals
from planward.store.redis.watching import Watcher

C = TypeVar("C", bound=Cached)
_TIMEOUT = 10.0  # for retrying while Redis is away. With the socket timeouts of the last try, a call fails within 30 s.
_ERASURE_TAKES = 60  # seconds at most, from the time that an erasure bears to its commit


def locate_store(redis_url: str | None = None) -> StoreServer:
    """The URL given, else PLANWARD_REDIS_URL, else an embedded server that runs until the result is closed."""
    return StoreServer(redis_url)


def _forget(journal: Journal, caches: list[PlanCache[Any]], plan_id: str) -> None:
    journal.forget(plan_id)
    for cache in caches:
        cache.forget(plan_id)


class Base:
    """Threads may share one. `signer` is the fingerprint of the token that `submit` signs plans with."""

    def __init__(self, redis_url: str | None = None, token: str | None = None, timeout: float = _TIMEOUT) -> None:
        token = token or os.environ.get("PLANWARD_TOKEN")
        self.signer = fingerprint(token) if token else None
        self._server = locate_store(redis_url)
        self.embedded, self.folder = self._server.embedded, self._server.folder
        self._connection = Journals(self._server.url, timeout)
        self._journal = Journal(self._connection)
        self._caches: list[PlanCache[Any]] = []
        self.stored = StoredPlans(self._connection, locate(self.folder))
        self._archived = self.plan_cache(self.stored.reader)
        self.record = Record(self._connection, self.stored, partial(_forget, self._journal, self._caches))
        self._watcher = Watcher(self._connection)
        weakref.finalize(self, self._watcher.close)
        self._erasures_read_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._watcher.close()
        self.stored.close()
        self._connection.close()
        self._server.close()

    def plan_cache(self, make: Callable[[str], C]) -> PlanCache[C]:
        """A new cache for what a caller makes of plans. Like the shared readers, it forgets those that are erased."""
        self._caches.append(cache := PlanCache(make))
        return cache

    def forget_erased(self) -> None:
        """Keep nothing of the plans that others have erased. A server calls this every so often."""
        now = self.now()
        for plan_id in self._connection.erased_since((self._erasures_read_at or now) - _ERASURE_TAKES):
            _forget(self._journal, self._caches, plan_id)
        self._erasures_read_at = now

    def catalog(self) -> dict[str, Listing]:
        """The tools that workers have published, by `name@version`."""
        return workers.catalog(self._connection).tools

    def limits(self) -> Limits:
        return self._connection.gauge.storage().limits

    def now(self) -> float:
        return self._connection.now()

    def skew_clock(self, seconds: float) -> None:
        """For a rehearsal, whose clock runs ahead of the store's."""
        self._connection.skew = seconds

    def _require_fit(self, what: str, value: Any) -> None:
        limits = self.limits()
        if (size := size_of(value)) > limits.output_size:
            raise PlanwardError("too_large", f"{what} has {size:,} bytes. {limits.stated('output_size')}")
        if problems := list(json_problems(value, depth=limits.depth)):
            raise PlanwardError.listing("invalid_action", problems)
