"""How much waits in each queue and for how long, read from its ends alone."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

from planward import envelopes
from planward.store.redis import outbox, queries, timers, workers
from planward.store.redis.connection import Connection

Kind = Literal["plans", "backlog", "steps", "results", "escalations", "webhook"]


class QueueStats(NamedTuple):
    """`lag` is the seconds that its oldest message has waited, or None if that bears no time."""

    kind: Kind
    name: str
    depth: int
    lag: float | None
    dropped: int | None = None  # only the outbox drops messages


def survey(connection: Connection, load: queries.Load) -> Iterator[QueueStats]:
    now, catalog, dropped = connection.now(), workers.catalog(connection), outbox.dropped(connection)

    def lag(depth: int, *times: float) -> float | None:
        """A time of 0 is unknown."""
        return 0 if not depth else max(0, round(now - min(filter(None, times)), 3)) if any(times) else None

    [depth] = queries.queue_depths(connection, [envelopes.PLANS_QUEUE])
    yield QueueStats("plans", envelopes.PLANS_QUEUE, depth, lag(depth))  # a producer's message has no time on it
    yield QueueStats("backlog", "backlog", load.backlog, lag(load.backlog, load.backlog_since))

    routes = {tool.spec.queue for tool in catalog.tools.values()} | timers.routes(connection)
    for route in (None, *sorted(filter(None, routes))):
        depth, since = timers.waiting(connection, route)
        yield QueueStats("steps", envelopes.steps_queue(route), depth, lag(depth, since))

    for queue in outbox.broker_queues(connection):
        kind: Kind = "escalations" if queue.name == envelopes.ESCALATIONS_QUEUE else "results"
        depth, oldest = _depth_and_oldest(queue)
        yield QueueStats(kind, queue.name, depth, lag(depth, *map(_made, oldest)), dropped.get(queue.name, 0))

    for name in sorted(catalog.webhooks):
        webhook = outbox.WebhookQueue(connection, name)
        untried, oldest = _depth_and_oldest(webhook)
        failed, last = webhook.failed()  # the last has backed off furthest, so it is likely the oldest
        depth, times = untried + failed, [*map(_made, oldest), *map(_made, last)]
        yield QueueStats("webhook", name, depth, lag(depth, *times), dropped.get(webhook.name, 0))


def _depth_and_oldest(queue: outbox.Queue) -> tuple[int, list[bytes]]:
    depth, oldest = queue.depth(), queue.oldest(1)
    return depth if oldest else 0, oldest  # it may have been emptied in between


def _made(raw: bytes | str) -> float:
    """The time of a StateChange or an Escalation on its way to a queue or a webhook. Anything else has 0."""
    try:
        entry = json.loads(raw)
        message = entry["data"] if "data" in entry else json.loads(entry["body"])
        return datetime.fromisoformat(message["timestamp"]).timestamp()
    except (ValueError, LookupError, TypeError, RecursionError):
        return 0
