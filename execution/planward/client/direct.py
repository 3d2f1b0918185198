"""A client's methods on Redis: the service's own, and a few that only a client has. `api.py` says what each does."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from functools import partial
from typing import Any

from planward.blobs.files import chunks_of
from planward.client.api import seconds_of, still_under_way
from planward.client.local_files import Location, Source, opened, written
from planward.contracts.files import File
from planward.contracts.messages import AT_REST, LiveEvent, StateSnapshot
from planward.contracts.record import Decision, Erasure, PlanFilter, PlanSummary, erasing
from planward.service import Service
from planward.store.redis.live import Listener

_LISTENS_FOR = 1.0  # seconds between looks, in case a change is not heard


class Direct(Service):
    def hold(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        self.steer(plan_id, "hold", by=by, note=note)

    def resume(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        self.steer(plan_id, "resume", by=by, note=note)

    def cancel(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        self.steer(plan_id, "cancel", by=by, note=note)

    def rollback(self, plan_id: str, *, by: str, note: str | None = None) -> None:
        self.steer(plan_id, "rollback", by=by, note=note)

    def upload(
        self, source: Source, *, name: str | None = None, type: str | None = None, tenant: str | None = None
    ) -> File:
        with opened(source, name) as (content, name):
            return self.files(self.principal(), tenant).save(content, name, type)

    def download(self, plan_id: str, digest: str, to: Location) -> None:
        with self.open_file(plan_id, digest)[1] as stream, written(to) as target:
            target.writelines(chunks_of(stream))

    def plans(self, **filters: Any) -> list[PlanSummary]:
        return list(self.record.plans(PlanFilter.of(**filters)))

    def decisions(self, plan_id: str) -> list[Decision]:
        return self.record.decisions(plan_id)

    def erase(self, plan_id: str | None = None, *, by: str, note: str | None = None, **filters: Any) -> Erasure:
        wanted = erasing(plan_id, **filters)
        if plan_id is None:
            return self.record.erase_all(list(self.record.plans(wanted)), wanted, by=by, note=note)
        self.record.erase(plan_id, by=by, note=note)
        return Erasure(erased=[plan_id], refused={}, dead_letters=[])

    def wait(self, plan_id: str, timeout: float | timedelta | None = 30) -> StateSnapshot:
        return self.until(plan_id, partial(self.at_rest, plan_id), seconds_of(timeout)) or self._last_look(plan_id)

    async def wait_async(self, plan_id: str, timeout: float | timedelta | None = 30) -> StateSnapshot:
        found = await self.until_async(plan_id, partial(self.at_rest, plan_id), seconds_of(timeout))
        return found or await asyncio.to_thread(self._last_look, plan_id)

    def _last_look(self, plan_id: str) -> StateSnapshot:
        with self.reading(plan_id) as reader:
            if reader.state.status not in AT_REST:
                raise still_under_way(plan_id, reader.state.status)
            return reader.snapshot()

    def listen(self, plan_id: str) -> Iterator[LiveEvent]:
        listener = self.listener(plan_id)

        def until_at_rest() -> Iterator[LiveEvent]:
            with closing(listener):
                at_rest = False
                while not at_rest:
                    events, at_rest = self._hear(listener, plan_id)
                    yield from events

        return until_at_rest()

    def listen_async(self, plan_id: str) -> AsyncIterator[LiveEvent]:
        listener = self.listener(plan_id)  # at once, since the first event may come before the loop asks for it

        async def until_at_rest() -> AsyncIterator[LiveEvent]:
            loop, at_rest = asyncio.get_running_loop(), False
            thread = ThreadPoolExecutor(1, "planward-listener")  # its own, since it is held while nothing comes
            try:
                while not at_rest:
                    events, at_rest = await loop.run_in_executor(thread, self._hear, listener, plan_id)
                    for event in events:
                        yield event
            finally:
                thread.submit(listener.close)
                thread.shutdown(wait=False)

        return until_at_rest()

    def _hear(self, listener: Listener, plan_id: str) -> tuple[list[LiveEvent], bool]:
        with self.reading(plan_id) as reader:
            at_rest = reader.state.status in AT_REST
        return list(listener.heard(0 if at_rest else _LISTENS_FOR)), at_rest
