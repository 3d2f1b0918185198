"""Names that must be unique and need not be secret.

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
