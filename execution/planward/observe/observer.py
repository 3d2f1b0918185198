"""The three moments at which a worker can be watched. An observer's errors never reach a plan."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

from planward.contracts.values import Json
from planward.machine.ports import Call, Outcome
from planward.machine.transaction import Transaction

log = logging.getLogger(__name__)

T = TypeVar("T")

WhenReturned = Callable[[Outcome], None]

# Outcomes that are no fault of the tool's.
ANSWERS = frozenset({"success", "absent", "unmet", "refuted", "needs_approval", "needs_answer"})
CLOSE_TIMEOUT = 2  # seconds that an observer may take to close


class Observer:
    def calling(self, call: Call) -> WhenReturned | None:
        """A call is about to be made on this thread. What this returns is given its outcome, on the same thread."""

    def committed(self, tx: Transaction) -> None:
        """A decision is in its journal. The plan is locked meanwhile, so be quick, and keep no part of its state."""

    def noticed(self, action: str, fields: dict[str, Json]) -> None:
        """Something has happened that is in no plan's journal."""

    def close(self) -> None:
        """The process is about to exit."""


class Observers(Observer):
    """Several as one, each kept from the faults of the others."""

    def __init__(self, observers: Iterable[Observer] = ()) -> None:
        self._observers = list(observers)

    def calling(self, call: Call) -> WhenReturned:
        waiting = [(observer, _contained(observer, observer.calling, call)) for observer in self._observers]

        def returned(outcome: Outcome) -> None:
            for observer, when_returned in reversed(waiting):
                if when_returned:
                    _contained(observer, when_returned, outcome)

        return returned

    def committed(self, tx: Transaction) -> None:
        for observer in self._observers:
            _contained(observer, observer.committed, tx)

    def noticed(self, action: str, fields: dict[str, Json]) -> None:
        for observer in self._observers:
            _contained(observer, observer.noticed, action, fields)

    def close(self) -> None:
        for observer in self._observers:
            _contained(observer, observer.close)


def _contained(observer: Observer, action: Callable[..., T], *arguments: object) -> T | None:
    try:
        return action(*arguments)
    except Exception:
        log.exception("%s failed, which changes nothing about the plan.", type(observer).__name__)
        return None
