"""Making it safe for a tool to fork, as with `multiprocessing`.

The child drops Celery's signal handlers, and is killed when the worker dies.
"""

import _thread
import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from typing import Any

from celery import signals

from planward.worker.celery import compat

_STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP}


def register() -> None:
    # Not at once, since `celery worker --detach` has yet to fork the worker itself.
    signals.worker_init.connect(_prepare, weak=False)


def _prepare(**_: Any) -> None:
    forks, main_process = _Forks(), multiprocessing.current_process()

    def in_a_prefork_child(**_: Any) -> None:
        forks.become_parent()
        compat.allow_child_processes(main_process)

    os.register_at_fork(before=forks.block_signals, after_in_parent=forks.unblock_signals, after_in_child=forks.detach)
    signals.worker_process_init.connect(in_a_prefork_child, weak=False)


class _Forks:
    def __init__(self) -> None:
        self._forking = threading.local()
        self.become_parent()

    def become_parent(self) -> None:
        """Only this process holds the pipe's writing end, so children read its end of file when this process dies."""
        self._reader, writer = os.pipe()
        self._writer: int | None = writer

    def block_signals(self) -> None:
        """A signal that reached the child before its handlers were reset would be lost."""
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)

    def unblock_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._forking.mask)

    def detach(self) -> None:
        for number in signal.valid_signals():
            if compat.is_celery_signal_handler(signal.getsignal(number)):
                signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        if self._writer is not None:
            os.close(self._writer)
            self._writer = None
        _thread.start_new_thread(_die_with_the_worker, (self._reader,))  # Thread.start would wait for it
        self.unblock_signals()


def _die_with_the_worker(reader: int) -> None:
    """An orphan would keep the worker's sockets and locks, and could write after another worker had taken over."""
    with suppress(OSError):  # the child has closed all that it inherited
        if not os.read(reader, 1):
            os.kill(os.getpid(), signal.SIGKILL)
