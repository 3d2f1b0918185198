"""Names that must be unique and need not be secret.

`secrets` makes a system call for each, at which a busy worker's threads all change places.
"""

import os
import random

_source = random.Random()
os.register_at_fork(after_in_child=_source.seed)


def unique(length: int) -> str:
    """That many bytes, in hex."""
    return _source.randbytes(length).hex()
