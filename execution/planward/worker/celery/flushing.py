"""Sending Celery's task events a few times a second. Celery would send one message for nearly every event."""

from contextlib import suppress
from typing import Any

from celery import bootsteps

_EVERY = 0.1


class FlushEvents(bootsteps.StartStopStep):
    requires = ("celery.worker.consumer.events:Events",)

    _timer: Any = None

    def start(self, consumer: Any) -> None:
        if consumer.hub and (dispatcher := consumer.event_dispatcher):
            dispatcher.on_send_buffered = None
            self._timer = consumer.timer.call_repeatedly(_EVERY, dispatcher.flush)

    def stop(self, consumer: Any) -> None:
        if timer := self._timer:
            self._timer = None
            timer.cancel()
            with suppress(*consumer.connection_errors):
                consumer.event_dispatcher.flush()

    shutdown = stop
