"""What commands share through the embedded server's folder. Each is a lock, which ends however its process does."""

import fcntl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from planward.cli.processes import local_worker
from planward.cli.terminal import note
from planward.contracts.errors import PlanwardError
from planward.store.redis.embedded import try_lock

if TYPE_CHECKING:
    from planward.service import Service

_LONGEST_PAUSE = 60  # seconds, before a worker that keeps dying is started again


def share_a_worker(service: "Service", config: Path) -> None:
    """Return once a worker is ready. One of the processes that call this runs it, and another takes over at its end."""
    assert service.folder
    with (service.folder / "worker-starting.lock").open("a") as starting, ExitStack() as stack:
        fcntl.flock(starting, fcntl.LOCK_EX)
        lock, check = (service.folder / "worker.lock").open("a+"), None
        if try_lock(lock, fcntl.LOCK_EX):
            _write(lock, str(config.resolve()))
            before = service.newest_worker()
            check = stack.enter_context(local_worker(config, remedy=""))
            while service.newest_worker() == before:
                check()
                time.sleep(0.02)
        elif (other := _read(lock)) != str(config.resolve()):
            message = f"{service.folder} is in use for {other}. Give each configuration its own PLANWARD_DATA_DIR."
            raise PlanwardError("invalid_config", message)
        # The worker stops by itself once this process has gone, so no client need wait for its calls in flight.
        threading.Thread(target=_supervise, args=(lock, config, stack.pop_all(), check), daemon=True).start()


def _supervise(lock: IO[str], config: Path, stack: ExitStack, check: Callable[[], None] | None) -> None:
    fcntl.flock(lock, fcntl.LOCK_EX)
    pause = 1
    while True:
        began = time.monotonic()
        try:
            with stack:
                check = check or stack.enter_context(local_worker(config, remedy=""))
                while True:
                    check()
                    time.sleep(0.2)
        except PlanwardError as error:
            with suppress(OSError):  # nobody reads stderr
                note(f"{error} It will be started again.")
        check, pause = None, 1 if time.monotonic() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
        time.sleep(pause)


@contextmanager
def console_announced(service: "Service", url: str) -> Iterator[None]:
    with ExitStack() as stack:
        if service.folder and try_lock(file := stack.enter_context(_console_file(service.folder)), fcntl.LOCK_EX):
            _write(file, url)
        yield


def console_url(service: "Service") -> str | None:
    """That of a `serve` or `dev` that runs on the same embedded server."""
    if not service.folder:
        return None
    with _console_file(service.folder) as file:
        return None if try_lock(file, fcntl.LOCK_SH) else _read(file)


def _console_file(folder: Path) -> IO[str]:
    return (folder / "console.lock").open("a+")


def _write(file: IO[str], text: str) -> None:
    file.truncate(0)
    print(text, end="", file=file, flush=True)


def _read(file: IO[str]) -> str:
    file.seek(0)
    return file.read()
