"""Runs the embedded server for as long as any command uses it, and then stops it.

Usage: supervisor.py USERS_LOCK SERVER_LOCK_FD COMMAND…

Each user holds a shared lock on USERS_LOCK, which the kernel drops however the user ends. This file is run by path,
and imports nothing of Planward's, to start fast.
"""

import fcntl
import subprocess
import sys
import threading
import time
from pathlib import Path

_STARTED_AFTER = 2.0


def main(users_lock: str, server_lock: int, command: list[str]) -> int:
    unused = threading.Event()
    with Path(users_lock).open("a") as users:

        def wait_for_the_last_user() -> None:
            fcntl.flock(users, fcntl.LOCK_EX)  # held to the end, so a newcomer waits and then starts afresh
            unused.set()

        threading.Thread(target=wait_for_the_last_user, daemon=True).start()
        while True:
            started = time.monotonic()
            server = subprocess.Popen(command, pass_fds=[server_lock])
            while server.poll() is None:
                if unused.wait(0.05):
                    server.terminate()
                    return server.wait()
            if time.monotonic() - started < _STARTED_AFTER:
                return 1  # it cannot start, and the users will say why


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
