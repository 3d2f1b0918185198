"""Evaluating a plan's condition in a process that can be lost.

CEL has no budget and holds the GIL, so in the worker a slow condition would stop its leases, and a greedy one abort it.
This file is also that process, run by path: it reads `[source, variables, seconds]` a line, and answers
`[value, error]`.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

MEMORY_BYTES = 1_500_000_000


class Confinement:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._children: dict[int, subprocess.Popen[str]] = {}  # by parent, since a prefork child needs its own

    def execute(self, source: str, variables: dict[str, Any], seconds: float) -> Any:
        with self._lock:
            child, reply = self._child(), ""
            assert child.stdin and child.stdout
            with suppress(OSError):
                print(json.dumps([source, variables, seconds]), file=child.stdin, flush=True)
                reply = child.stdout.readline()
            if not reply:
                with suppress(OSError), child:  # closes its pipes, and reaps it
                    pass
                most = f"{seconds:g} s (limits.condition_time) or {MEMORY_BYTES / 1e9:g} GB"
                raise ValueError(f"it needs more than {most} over this data.")
        value, error = json.loads(reply)
        if error:
            raise ValueError(error)
        return value

    def _child(self) -> "subprocess.Popen[str]":
        """It ends when its input closes, which happens however its parent ends."""
        child = self._children.get(os.getpid())
        if child is None or child.poll() is not None:
            child = self._children[os.getpid()] = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
        return child


def _serve() -> None:
    import cel

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # a lower limit is set already, or the system has none
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    for line in sys.stdin:
        source, variables, seconds = json.loads(line)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # whose signal ends the process; a busy machine does not count
        try:
            value = cel.evaluate(source, variables)
            reply: list[object] = [value if isinstance(value, bool) else None, None]
        except Exception as error:
            reply = [None, str(error) or type(error).__name__]
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve()
