"""Keeping the store from growing. It goes by the settings of the worker that started last, as clients do."""

import logging

from planward.settings import Configuration
from planward.store.redis import archiving, health, outbox, retention, timers, workers
from planward.store.redis.journals import Journals

log = logging.getLogger(__name__)

_WHILE_BUSY = 0.05


class Cleaner:
    def __init__(self, connection: Journals, configuration: Configuration, worker: str) -> None:
        self._connection, self._worker, self._was_full = connection, worker, False
        self._lease = configuration.settings.lease.total_seconds()

    def clean(self) -> float:
        connection, rest = self._connection, min(self._lease / 2, 2)
        if not workers.lead(connection, "upkeep", self._worker, self._lease):
            return rest
        storage = workers.storage(connection)
        if retention.expire(connection, storage):
            rest = _WHILE_BUSY
        archiving.forget_unless_linked(connection)
        workers.tidy(connection)
        timers.recall_abandoned(connection)
        self._cap_the_outbox(storage.max_unread)
        self._warn_if_full()
        return rest

    def _cap_the_outbox(self, longest: int) -> None:
        connection = self._connection
        webhooks = (outbox.WebhookQueue(connection, name) for name in workers.webhooks(connection))
        for queue in (*outbox.broker_queues(connection), *webhooks, outbox.Notices(connection)):
            if count := queue.cap(longest):
                message = "%s is not being read, so its oldest %d messages are dropped (max_unread)."
                log.error(message, queue.name, count)

    def _warn_if_full(self) -> None:
        memory = health.memory(self._connection)
        if not (memory.takes_plans or self._was_full):
            log.error("Redis uses %d bytes, past its watermark of %d, so new plans are refused.", *memory[:2])
        self._was_full = not memory.takes_plans
