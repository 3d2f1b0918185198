"""Evaluating a plan's expression in a child process, with limits on its time and memory.

CEL has no limits of its own. In the worker, a slow one would block the renewal of leases, and one that ran out of
memory would abort the process. This file is also the child's script: it reads `(source, variables, seconds)` and
answers `(value, error)`. Both are pickled, because JSON would turn a `DecimalText` into plain text.
"""

import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from planward.contracts.cel.syntax import Source
from planward.contracts.values import MAX_GATHERED_BYTES

MEMORY_BYTES = 1_500_000_000


class CelSandbox:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._children: dict[int, subprocess.Popen[bytes]] = {}  # by parent, since a prefork child needs its own

    def execute(self, source: Source, variables: dict[str, Any], seconds: float) -> Any:
        with self._lock:
            child, reply = self._child(), None
            assert child.stdin and child.stdout
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                child.stdin.write(pickle.dumps((source, variables, seconds)))
                child.stdin.flush()
                reply = pickle.load(child.stdout)
            if not reply:
                with suppress(OSError), child:  # closes its pipes, and reaps it
                    pass
                most = f"{seconds:g} s (limits.condition_time) or {MEMORY_BYTES / 1e9:g} GB"
                raise ValueError(f"it needs more than {most} over this data.")
        value, error = reply
        if error:
            raise ValueError(error)
        return value

    def _child(self) -> "subprocess.Popen[bytes]":
        """Start one if there is none. It exits when its input closes, so it never outlives its parent."""
        child = self._children.get(os.getpid())
        if child is None or child.poll() is not None:
            child = self._children[os.getpid()] = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return child


def _serve() -> None:
    from planward.contracts.cel.evaluation import program

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is set already, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        source, variables, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # SIGPROF kills the process. It counts CPU time, not waiting.
        try:
            reply = pickle.dumps((program(source)(variables), None))
            if len(reply) > MAX_GATHERED_BYTES:  # the worker has no limit on its memory
                raise ValueError(f"its value comes to more than {MAX_GATHERED_BYTES:,} bytes.")
        except MemoryError:
            return
        except Exception as error:
            reply = pickle.dumps((None, str(error) or type(error).__name__))
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
