"""Group commit: threads that want the same slow thing done share one exchange."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Kind = TypeVar("Kind", bound=Hashable)
Question = TypeVar("Question")


@dataclass
class _Group(Generic[Question]):
    questions: list[Question] = field(default_factory=list)
    has_begun: bool = False
    answers: list[bool] | None = None


class Grouping(Generic[Kind, Question]):
    """Up to `at_once` exchanges run. Questions of one kind that come meanwhile all go in the next."""

    def __init__(self, at_once: int) -> None:
        self._free, self._changed = at_once, threading.Condition()
        self._forming: dict[Kind, _Group[Question]] = {}

    def ask(self, kind: Kind, question: Question, exchange: Callable[[list[Question]], list[bool]]) -> bool:
        """If the exchange raises, it does so in one thread, and the others are answered False."""
        with self._changed:
            group = self._forming.setdefault(kind, _Group())
            place = len(group.questions)
            group.questions.append(question)
            self._changed.wait_for(lambda: group.answers or (self._free and not group.has_begun))
            if group.answers:
                return group.answers[place]
            del self._forming[kind]
            group.has_begun, self._free = True, self._free - 1
        answers = [False] * len(group.questions)
        try:
            answers = exchange(group.questions)
        finally:
            with self._changed:
                group.answers, self._free = answers, self._free + 1
                self._changed.notify_all()
        return answers[place]
