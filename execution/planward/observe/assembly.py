"""The observers of one worker process."""

import os

from planward.observe import logs, tracing
from planward.observe.event_log import Logging
from planward.observe.listeners import Listening
from planward.observe.metrics import Counting
from planward.observe.observer import Observers
from planward.settings import Configuration
from planward.store.redis.journals import Journals


def prepare(configuration: Configuration) -> None:
    """Once for a worker, before it forks, so that a bad setting stops it at its start."""
    logs.output.redact = configuration.gate.redact
    tracing.set_up()
    if dsn := _sentry_dsn():
        from planward.observe import sentry

        sentry.check(dsn)


def observers_for(configuration: Configuration, url: str) -> Observers:
    gate, connection = configuration.gate, Journals(url, timeout=2)
    observers = [Logging(logs.output.write, gate.redact), Counting(configuration, url), tracing.observer(connection)]
    if listeners := [hook.function for hook in gate.hooks if hook.moment == "event"]:
        observers.append(Listening(listeners, connection))
    if dsn := _sentry_dsn():
        from planward.observe import sentry

        observers.append(sentry.Reporting(dsn))
    return Observers(observers)


def _sentry_dsn() -> str:
    return os.environ.get("SENTRY_DSN", "").strip()
