"""Named moments at which a crash matters. Tests add a listener that kills the worker at one of them."""

from collections.abc import Callable
from typing import Literal

Point = Literal[
    "taken",  # a producer's message has left its queue, and its plan is not stored
    "before_publish",  # the dispatcher has its wake-up in hand, and has not committed its chain
    "after_publish",
    "before_intent",
    "after_intent",
    "before_call",  # past the last look at the lease
    "after_call",
    "before_commit",  # of the outcome
    "after_commit",  # the outcome, its StateChange and the next link are in Redis; the task is not acknowledged
]

listeners: list[Callable[[Point, str], None]] = []


def reach(point: Point, job: str = "") -> None:
    for listener in listeners:
        listener(point, job)
