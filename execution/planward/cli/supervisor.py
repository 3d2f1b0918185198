"""The parent of `planward worker --processes N`. It replaces a worker that crashes, and stops them all together."""

import logging
import signal
import time

from planward.cli.processes import start_attached
from planward.worker import EXIT_HUNG

log = logging.getLogger(__name__)

_PAUSE = 1.0  # seconds before a replacement, so that a worker that crashes as it starts does not fill the log


def supervise(options: list[list[str]]) -> int:
    """Run a worker with each of these. Returns the first exit status that is not 0, once all have ended."""
    workers = [(start_attached("worker", *words), words) for words in options]
    is_stopping, status = False, 0

    def stop(number: int = signal.SIGTERM, _: object = None) -> None:
        nonlocal is_stopping
        is_stopping = True
        for worker, _ in workers:
            # A terminal sends Ctrl-C to the workers too, and to Celery a second one means "do not finish the calls".
            worker.send_signal(signal.SIGQUIT if number == signal.SIGQUIT else signal.SIGTERM)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, stop)
    while workers:
        time.sleep(0.1)
        for worker, words in [entry for entry in workers if entry[0].poll() is not None]:
            workers.remove((worker, words))
            if not is_stopping and (worker.returncode < 0 or worker.returncode == EXIT_HUNG):
                log.error("Worker process %d ended with status %d, and is replaced.", worker.pid, worker.returncode)
                time.sleep(_PAUSE)
                workers.append((start_attached("worker", *words), words))
            else:
                status, is_stopping = status or _as_a_shell_has_it(worker.returncode), True
            if is_stopping:
                stop()
    return status


def _as_a_shell_has_it(status: int) -> int:
    """A worker that is told to stop before it has started has no handler yet, and nothing to finish."""
    return 0 if status in (-signal.SIGTERM, -signal.SIGINT) else 128 - status if status < 0 else status
