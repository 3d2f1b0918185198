"""A script that runs a server no longer than its worker lives: `tether.py WORKER_PID COMMAND…`.

A killed worker cleans nothing up, and a server that is busy does not notice its input closing. Left running, it could
finish a write after a lookup had found none.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main(worker: int, command: list[str]) -> None:
    group = os.getpid()  # the SDK makes this process the leader of a group, which the server's children join
    signal.signal(signal.SIGTERM, lambda *_: None)  # that is for the server; SIG_IGN would be inherited
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]} cannot be started: {error.strerror}.")
    os.close(0)
    os.close(1)
    try:
        while os.getppid() == worker and server.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                server.wait(0.1)
        os.killpg(group, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            server.wait(0.3)
    finally:
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
