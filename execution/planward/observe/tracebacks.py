"""Where an exception came from, without its message, its locals or its source text: each may hold a user's data."""

import traceback
from typing import NamedTuple

_MOST_CAUSES = 10
_MOST_FRAMES = 50


class Frame(NamedTuple):
    path: str
    line: int
    function: str
    module: str


class Raised(NamedTuple):
    type: str
    frames: list[Frame]


def chain(error: BaseException) -> list[Raised]:
    """The exception, after those that led to it."""
    found = [error]
    for one in found:
        cause = one.__cause__ or (None if one.__suppress_context__ else one.__context__)
        for other in (cause, *(one.exceptions if isinstance(one, BaseExceptionGroup) else ())):
            if other is not None and len(found) < _MOST_CAUSES and not any(other is known for known in found):
                found.append(other)
    return [Raised(type(one).__name__, _frames(one)) for one in reversed(found)]


def spelled(error: BaseException) -> str:
    lines = []
    for raised in chain(error):
        lines += [f'  File "{frame.path}", line {frame.line}, in {frame.function}' for frame in raised.frames]
        lines.append(raised.type)
    return "\n".join(["Traceback (most recent call last):", *lines])


def _frames(error: BaseException) -> list[Frame]:
    return [
        Frame(frame.f_code.co_filename, line, frame.f_code.co_name, frame.f_globals.get("__name__", ""))
        for frame, line in traceback.walk_tb(error.__traceback__)
    ][-_MOST_FRAMES:]
