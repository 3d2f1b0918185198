"""Keeping a worker process on one core.

Its threads take turns at one interpreter, and each socket call passes the turn on. Between cores that costs about
as much as the step itself.
"""

import errno
import itertools
import os
import random
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def on_a_core_of_its_own() -> Iterator[None]:
    """Or, once each core has a worker, on one that has the fewest. Only Linux lets a process choose."""
    if sys.platform != "linux":
        yield
        return
    cores = os.sched_getaffinity(0)
    with socket.socket(socket.AF_UNIX) as claim:
        core = _claim_one(cores, claim)
        for thread in Path("/proc/self/task").iterdir():  # new threads inherit it
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), {core})
        os.register_at_fork(after_in_child=lambda: os.sched_setaffinity(0, cores))  # as for `multiprocessing`
        yield


def _claim_one(cores: set[int], claim: socket.socket) -> int:
    """An abstract socket's name is a lock that needs no file, and ends with its process. Nothing listens on it."""
    shuffled = random.sample(sorted(cores), len(cores))  # containers do not see each other's claims
    for taken, core in enumerate(itertools.cycle(shuffled)):
        try:
            claim.bind(f"\0planward-core-{core}-{taken // len(cores)}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
        break
    return core
