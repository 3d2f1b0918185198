"""A cached view of a plan: its state, timeline and masked data. A refresh reads only what is new in the journal."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from planward.contracts.callbacks import hidden_in
from planward.contracts.files import File
from planward.contracts.values import Json
from planward.machine.events import Submitted
from planward.machine.masking import Mask
from planward.machine.state import PlanState
from planward.service import sensitive_in
from planward.store.cache import PlanCache
from planward.web.console.rendering import downloads
from planward.web.console.timeline import Timeline
from planward.web.permissions import GuardedService


class PlanView:
    def __init__(self, service: GuardedService, plan_id: str) -> None:
        self.reader, self.timeline, self.mask = service.unguarded.reader(plan_id), Timeline(), Mask()
        self._service = service
        self._masked: tuple[int, set[str], bool] | None = None

    @property
    def state(self) -> PlanState:
        return self.reader.state

    @property
    def has_ended(self) -> bool:
        return self.reader.has_ended

    @property
    def footprint(self) -> int:
        """The timeline is about as large as the state, and the mask may hold any of the data."""
        mask = self.reader.stored_size if self._masked and self._masked[1] else 0
        return 2 * self.reader.footprint + mask if self.reader.position else 0

    def catch_up(self) -> None:
        for event in self.reader.news():
            if isinstance(event, Submitted):  # the reader has started again
                self.timeline, self._masked = Timeline(), None
            self.timeline.record(self.state, event, self.reader.at)
        # A secret can reach any step under any name, so the mask is made from the data of them all.
        service, state = self._service.unguarded, self.state
        names = sensitive_in(state, () if state.accepted else self._service.sensitive())
        if self._masked != (known := (service.data_count(state.plan_id), names, state.accepted)):
            self.mask, self._masked = Mask.of_plan(state, names, service.data(state.plan_id)), known

    def text(self, data: Json, most: int) -> tuple[str, bool, dict[str, File]]:
        """Masked JSON of about `most` lines, whether that is all of it, and the files in it by their URLs."""
        room = [most]
        files = downloads(shown := self.mask(_pruned(data, room)), self.state.plan_id)
        text = hidden_in(json.dumps(shown, indent=2, ensure_ascii=False))  # in keys too
        longest = most * 100  # cut after masking, or half a secret would show
        return (text[:longest] + "…", False, files) if len(text) > longest else (text, room[0] >= 0, files)


@contextmanager
def view_of(service: GuardedService, plan_id: str) -> Iterator[PlanView]:
    with _views(service).using(plan_id) as view:
        view.catch_up()
        yield view


@cache
def _views(service: GuardedService) -> PlanCache[PlanView]:
    return service.unguarded.plan_cache(partial(PlanView, service))


def _pruned(data: Json, room: list[int]) -> Json:
    """The first values of the data. `room` is how many more may come, and ends below zero if some were left out."""
    if not isinstance(data, dict | list):
        return data
    kept = {}
    for key in data if isinstance(data, dict) else range(len(data)):
        if room[0] <= 0:
            break
        room[0] -= 1
        kept[key] = _pruned(data[key], room)
    if left := len(data) - len(kept):
        kept["…"], room[0] = f"… {left:,} more", -1
    return kept if isinstance(data, dict) else list(kept.values())
