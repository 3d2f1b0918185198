"""A cached view of a plan: its state, timeline and masked data. A refresh reads only what is new in the journal."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from planward.contracts.values import Json
from planward.machine.events import Submitted
from planward.machine.masking import Mask
from planward.machine.state import PlanState
from planward.service import sensitive_in
from planward.web.console.timeline import Timeline
from planward.web.permissions import GuardedService

_CACHED_PLANS = 128


class PlanView:
    def __init__(self, service: GuardedService, plan_id: str) -> None:
        self.reader, self.timeline, self.mask = service.unguarded.reader(plan_id), Timeline(), Mask()
        self._service = service
        self._masked: tuple[int, set[str]] | None = None

    @property
    def state(self) -> PlanState:
        return self.reader.state

    def catch_up(self) -> None:
        for event in self.reader.news():
            if isinstance(event, Submitted):  # the reader has started again
                self.timeline, self._masked = Timeline(), None
            self.timeline.record(self.state, event, self.reader.at)
        # A secret can reach any step under any name, so the mask is made from the data of them all.
        service, state = self._service.unguarded, self.state
        names = sensitive_in(state, () if state.accepted else self._service.sensitive())
        if self._masked != (known := (service.data_count(state.plan_id), names)):
            self.mask, self._masked = Mask(names, service.data(state.plan_id)), known

    def text(self, data: Json, most: int) -> tuple[str, bool]:
        """Masked JSON of about `most` lines, and whether that is all of it."""
        room = [most]
        text = json.dumps(self.mask(_pruned(data, room)), indent=2, ensure_ascii=False)
        longest = most * 100  # cut after masking, or half a secret would show
        return (text[:longest] + "…", False) if len(text) > longest else (text, room[0] >= 0)


@contextmanager
def view_of(service: GuardedService, plan_id: str) -> Iterator[PlanView]:
    view, lock = _cached(service, plan_id)
    with lock:
        view.catch_up()
        yield view


@lru_cache(_CACHED_PLANS)
def _cached(service: GuardedService, plan_id: str) -> tuple[PlanView, threading.Lock]:
    return PlanView(service, plan_id), threading.Lock()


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
