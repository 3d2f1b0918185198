"""A worker that has this among its modules dies at the moment that DIE_BEFORE names."""

import os
import signal

from planward.messaging.amqp import Link
from planward.store.redis import outbox


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


match os.environ.get("DIE_BEFORE"):
    case "acknowledging":
        Link.acknowledge = die
    case "publishing":
        Link.publish = die
    case "removing":
        outbox.Queue.remove = die
