"""Names that must be unique and need not be secret, and how to shorten one.

`secrets` would make a system call for each, which releases the GIL and so slows a busy worker's threads.
"""

import os
import random
import socket

_source = random.Random()
os.register_at_fork(after_in_child=_source.seed)


def unique(length: int) -> str:
    """That many bytes, in hex."""
    return _source.randbytes(length).hex()


def process_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}-{unique(3)}"


def short_id(name: str, limit: int = 60) -> str:
    """An id in at most `limit` characters, for people. It loses its middle, since ids mostly differ at the end."""
    if len(name) <= limit:
        return name
    head = (limit - 1) // 3
    return f"{name[:head]}…{name[head + 1 - limit :]}"
