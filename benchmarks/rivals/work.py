"""What every contender's step does."""

import os
import signal
import time
from pathlib import Path

_LEDGER = os.environ.get("BENCH_LEDGER")


def work(seconds):
    """With a ledger it writes a line there, and the first time dies just after."""
    if seconds:
        time.sleep(seconds)
    if _LEDGER:
        is_first = not Path(_LEDGER).exists()
        with Path(_LEDGER).open("a") as ledger:
            ledger.write("paid\n")
        if is_first:
            os.kill(os.getpid(), signal.SIGKILL)
