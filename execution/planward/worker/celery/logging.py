"""Bringing all that Celery and tools print into the worker's log, however the worker was started."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from celery import signals
from celery.utils.log import LoggingProxy
from celery.utils.nodenames import node_format

from planward.contracts.errors import PlanwardError
from planward.observe import logs
from planward.settings import Configuration
from planward.worker.celery import compat

_PRINTED = logging.getLogger("printed")
_VERBOSE_LOGGERS = ("httpx2", "httpcore2", "openai", "anthropic", "mcp")  # below warning they log URLs and bodies


def register(configuration: Configuration) -> None:
    def take_over(sender: str, instance: Any, options: dict[str, Any], **_: Any) -> None:
        instance.quiet = True  # no banner
        try:
            logs.set_up(logging.WARNING, options.get("logfile") and node_format(options["logfile"], sender))
        except PlanwardError as error:
            raise SystemExit(str(error)) from None
        compat.redirect_shutdown_messages(lambda message: _announce("worker_stopping", message))
        signals.setup_logging.connect(set_level, weak=False)

    def set_level(loglevel: int, **_: Any) -> None:
        logging.getLogger().setLevel(loglevel)
        sys.stdout = sys.stderr = LoggingProxy(_PRINTED, logging.WARNING)

    def say_ready(sender: Any, **_: Any) -> None:
        tools, source = len([*configuration.gate.registry]), configuration.path or "no configuration file"
        _announce("worker_ready", f"{sender.hostname} is ready. Tools: {tools}, from {source}.")

    for name in _VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    signals.celeryd_init.connect(take_over, weak=False)
    signals.worker_ready.connect(say_ready, weak=False)


@contextmanager
def prints_logged() -> Iterator[None]:
    proxy = LoggingProxy(_PRINTED, logging.WARNING)
    with redirect_stdout(proxy), redirect_stderr(proxy):
        yield


def _announce(action: str, message: str) -> None:
    """Write a line whatever the log level, since whoever has started the worker may be waiting for it."""
    logs.output.write([logs.line(time.time(), "info", action, message=message)])
