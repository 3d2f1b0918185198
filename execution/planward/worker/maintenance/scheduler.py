"""Sending the wake-ups that no commit sends: for timers that are due, and in place of lost ones."""

import logging

from planward.contracts.errors import PlanwardError
from planward.envelopes import steps_queue
from planward.messaging.intake import Intake
from planward.settings import Configuration
from planward.store.redis import timers
from planward.store.redis.journals import Journals

log = logging.getLogger(__name__)

_TICK = 0.05


class Scheduler:
    def __init__(self, connection: Journals, configuration: Configuration, intake: Intake) -> None:
        self._connection, self._intake, self._queues = connection, intake, configuration.gate.queues
        self._lease = configuration.settings.lease.total_seconds()

    def wake_due(self) -> float:
        rest = timers.wake_due(self._connection)
        timers.feed(self._connection, self._queues)
        return min(rest, _TICK)

    def rescue(self) -> float:
        """Pick up what a dead worker had in hand: wake-ups, and messages from the plans queue."""
        if lost := sum(map(self._resend_lost, self._queues)):
            log.info("Lost wake-ups sent again: %d", lost)
        timers.adopt_old(self._connection)
        self._intake.recover()
        return min(self._lease / 4, 1)

    def _resend_lost(self, queue: str | None) -> int:
        """One queue must not hold up the others, as when another program has put something else at its key."""
        try:
            return timers.resend_lost(self._connection, self._lease / 2, queue)
        except PlanwardError as error:
            log.warning("The lost wake-ups of the queue %s cannot be sent again. %s", steps_queue(queue), error)
            return 0
