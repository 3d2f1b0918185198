"""A server's standard error, as lines."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

_LONGEST_LINE = 16_000
_PIPE_BYTES = 2**16


@contextmanager
def lines_to(hear: Callable[[str], None]) -> Iterator[TextIO]:
    """A pipe for the server to write to. The running loop empties it, or the server would block once it is full."""
    loop, (reading, writing), unfinished = asyncio.get_running_loop(), os.pipe(), b""

    def tell(line: bytes) -> None:
        if text := line[:_LONGEST_LINE].decode(errors="replace").rstrip():
            hear(text)

    def read() -> None:
        nonlocal unfinished
        with suppress(BlockingIOError):
            *lines, rest = (unfinished + os.read(reading, _PIPE_BYTES)).split(b"\n")
            unfinished = rest[:_LONGEST_LINE]
            for line in lines:
                tell(line)

    os.set_blocking(reading, False)
    loop.add_reader(reading, read)
    with os.fdopen(writing, "w") as pipe:
        try:
            yield pipe
        finally:
            loop.remove_reader(reading)
            read()
            os.close(reading)
            tell(unfinished)
