"""Group commit: threads that want the same slow thing done share one exchange."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Generic, TypeVar

Kind = TypeVar("Kind", bound=Hashable)
Question = TypeVar("Question")
Answer = TypeVar("Answer")


@dataclass(slots=True)
class _Group(Generic[Question, Answer]):
    questions: list[Question] = field(default_factory=list)
    answers: list[Answer] | None = None
    ended: SimpleQueue[None] = field(default_factory=SimpleQueue)  # gets an item for each thread that waits


class Grouping(Generic[Kind, Question, Answer]):
    """Up to `at_once` exchanges run. Questions of one kind that come meanwhile all go in the next."""

    def __init__(self, at_once: int) -> None:
        self._lock, self._free = threading.Lock(), SimpleQueue[None]()
        self._forming: dict[Kind, _Group[Question, Answer]] = {}
        for _ in range(at_once):
            self._free.put(None)

    def ask(self, kind: Kind, question: Question, exchange: Callable[[list[Question]], list[Answer]]) -> Answer | None:
        """A group's first thread makes its exchange. If that raises, it does so there, and the others get None."""
        with self._lock:
            if (group := self._forming.get(kind)) is None:
                group = self._forming[kind] = _Group()
            place = len(group.questions)
            group.questions.append(question)
        if place:
            group.ended.get()
        else:
            self._lead(kind, group, exchange)
        return group.answers[place] if group.answers else None

    def _lead(
        self, kind: Kind, group: _Group[Question, Answer], exchange: Callable[[list[Question]], list[Answer]]
    ) -> None:
        try:
            try:
                self._free.get()
            finally:
                with self._lock:
                    del self._forming[kind]
            try:
                group.answers = exchange(group.questions)
            finally:
                self._free.put(None)
        finally:
            for _ in group.questions[1:]:
                group.ended.put(None)
