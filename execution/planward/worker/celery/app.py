"""The worker's Celery app: its settings, and what starts and stops with it."""

import gc
import logging
import os
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from typing import Any

import celery
from celery import bootsteps, signals
from kombu import Queue

from planward.blobs import stores
from planward.contracts.errors import PlanwardError
from planward.envelopes import steps_queue
from planward.observe import assembly, doctor, logs
from planward.service import Service
from planward.settings import Configuration
from planward.store.archive.location import locate
from planward.store.redis import archiving, health
from planward.store.redis.embedded import StoreServer
from planward.store.redis.journals import Journals
from planward.store.redis.upgrade import upgrade
from planward.worker import EXIT_HUNG
from planward.worker.celery import compat, forking, pool, tasks, transport, users_app
from planward.worker.celery import logging as celery_logging
from planward.worker.executor import Executor
from planward.worker.isolation import close_connections, isolated_listener
from planward.worker.maintenance import Maintenance

log = logging.getLogger(__name__)

DEFAULT_CONCURRENCY = 16
_MIN_HUNG_LIMIT = 4  # a process exits once it has as many hung calls as threads, and at least this many


def create_app(configuration: Configuration, server: StoreServer) -> celery.Celery:
    app = compat.BrokerApp(server.url, transport.NAME)
    app.conf.update(
        task_acks_late=True,
        task_ignore_result=True,
        # Celery's command cannot tell `--pool prefork` from its own default, and lets this setting win over both.
        worker_pool="prefork" if {"prefork", "--pool=prefork", "-Pprefork"} & set(sys.argv) else "threads",
        worker_concurrency=DEFAULT_CONCURRENCY,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_send_task_events=True,
        worker_disable_rate_limits=True,
        task_queues=[Queue(steps_queue(queue)) for queue in configuration.gate.queues],
    )
    assembly.prepare(configuration)
    celery_logging.register(configuration)
    _prepare_for_users_code(configuration)
    process = _Process(configuration, server)
    inline = configuration.settings.executor == "inline"
    tasks.register(app, process.executor, inline=inline)
    pool.register(app, server.url, lambda message: message if inline else tasks.as_step(message, process.executor()))
    tasks.hold_on_revoke(Service(server.url, timeout=5))

    class MaintenanceStep(bootsteps.StartStopStep):
        requires = ("celery.worker.components:Pool",)  # so that prefork children are forked before any thread starts

        def start(self, worker: Any) -> None:
            compat.replace_missing_kill(worker.pool, _abandon_calls)
            process.start(worker.concurrency)

        def close(self, worker: Any) -> None:
            process.maintenance.signal_stop()

        def stop(self, worker: Any) -> None:
            process.maintenance.stop()

    app.steps["worker"].add(MaintenanceStep)
    app.steps["consumer"].add(compat.FlushEvents)
    signals.worker_shutdown.connect(process.finish, weak=False)
    signals.worker_process_shutdown.connect(process.finish, weak=False)
    signals.worker_process_init.connect(lambda **_: signals.task_postrun.connect(process.retire_if_hung), weak=False)
    return app


def _prepare_for_users_code(configuration: Configuration) -> None:
    close_connections()  # prefork children would share those that were opened at import
    forking.register()
    users_app.record_imported()
    users_app.make_default()
    signals.worker_process_init.connect(lambda **_: users_app.make_default(), weak=False)  # the pool resets it
    configuration.gate.hooks = [
        replace(hook, function=isolated_listener(hook.function)) if hook.moment == "event" else hook
        for hook in configuration.gate.hooks
    ]


class _Process:
    """A worker process's state. A prefork child makes its own executor, since threads do not survive a fork."""

    def __init__(self, configuration: Configuration, server: StoreServer) -> None:
        self._configuration, self._server = configuration, server
        self._lease = configuration.settings.lease.total_seconds()
        self._executors: dict[int, Executor] = {}
        self._lock = threading.Lock()
        self._hung_limit = _MIN_HUNG_LIMIT
        self._archive, self._blobs = locate(server.folder), stores.locate(server.folder)
        if self._archive:
            self._archive.check()
        self.maintenance = Maintenance(
            server.url, configuration, self._stop_if_hung, lambda: self.executor().observer, self._archive, self._blobs
        )

    def executor(self) -> Executor:
        with self._lock:
            if os.getpid() not in self._executors:
                observers = assembly.observers_for(self._configuration, self._server.url)
                url, embedded = self._server.url, self._server.embedded
                self._executors[os.getpid()] = Executor(
                    self._configuration, url, observers, embedded=embedded, blobs=self._blobs
                )
            return self._executors[os.getpid()]

    def start(self, concurrency: int) -> None:
        self._hung_limit = max(concurrency, _MIN_HUNG_LIMIT)
        connection, reason = Journals(self._server.url, timeout=2), ""
        while True:
            try:
                health.check(connection, self._configuration.settings.durability.fsync)
                upgrade(connection)
                if self._archive:  # before any plan can expire, even if the archive is down
                    archiving.declare(connection)
                self.maintenance.membership.join(connection)
                doctor.warn_if_redis_can_forget(connection, self._configuration.settings.durability)
                break
            except PlanwardError as error:
                if error.code not in ("store_unavailable", "older_workers"):
                    log.critical("%s", error)
                    raise SystemExit(2) from None
                if reason != (reason := str(error)):
                    log.warning("%s", reason)
                time.sleep(0.5)
                compat.exit_if_stopping()
        self.executor()  # so that the observers exist when maintenance logs its first error
        self.maintenance.start()
        gc.freeze()  # or each full collection would walk through all that the libraries have loaded

    def finish(self, sender: Any = None, **_: Any) -> None:
        """Give calls that have outlived their timeouts one lease to report, then exit without their threads."""
        if executor := self._executors.get(os.getpid()):
            deadline = time.monotonic() + self._lease
            while executor.leases and time.monotonic() < deadline:
                time.sleep(0.05)
            executor.leave()
            executor.observer.close()
            if executor.leases:
                log.warning("Leaving with %d calls still running. Their outcomes are unknown.", len(executor.leases))
                _exit_now(getattr(sender, "exitcode", None) or 0)
        logs.output.flush()  # a prefork child leaves without Python's exit handlers

    def retire_if_hung(self, **_: Any) -> None:
        """A prefork child exits between tasks, and the pool replaces it."""
        if self._report_hung():
            _exit_now(EXIT_HUNG)

    def _stop_if_hung(self) -> None:
        if not compat.is_stopping() and self._report_hung():
            compat.request_stop(EXIT_HUNG)

    def _report_hung(self) -> bool:
        executor = self._executors.get(os.getpid())
        hung = executor.caller.hung(longer_than=self._lease) if executor else []
        if len(hung) < self._hung_limit:
            return False
        log.critical(
            "Exiting: %d threads are lost to calls that hang long past their timeouts (%s). "
            "Pass ctx.remaining to whatever these tools wait on.",
            len(hung),
            ", ".join(f"{count} of {tool}" for tool, count in Counter(hung).most_common()),
        )
        return True


def _abandon_calls() -> None:
    """On a second Ctrl-C or SIGQUIT. A thread ends only with its process, and other workers take that for a crash."""
    log.warning("Stopping at once, without waiting for the calls in flight. Their outcomes are unknown.")
    _exit_now(1)


def _exit_now(status: int) -> None:
    """Skip the normal exit, at which Python would wait for the hung threads."""
    logs.output.flush()
    flushing = threading.Thread(target=_flush_streams, daemon=True)  # since a full pipe would block for ever
    flushing.start()
    flushing.join(1)
    os._exit(status)


def _flush_streams() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream:
            stream.flush()
