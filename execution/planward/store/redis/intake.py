"""The plans queue. A message moves atomically to a second list, and stays there until it has been stored."""

from planward.store.redis import keys
from planward.store.redis.connection import Connection

_ENDS = 10_000  # bytes at each end that identify a message which is too large to send back

# Where kombu puts what a producer sends with a priority.
_PRIORITY_QUEUES = [keys.Key(f"{keys.PLANS_QUEUE}\x06\x16{priority}") for priority in (3, 6, 9)]


def take(connection: Connection, timeout: float) -> bytes | None:
    raw: bytes | None = connection.execute_raw("BLMOVE", keys.PLANS_QUEUE, keys.INTAKE, "RIGHT", "LEFT", timeout)
    return raw


def taken(connection: Connection) -> list[bytes]:
    """The messages that any worker has taken and not yet acknowledged."""
    return list(connection.execute_raw("LRANGE", keys.INTAKE, 0, -1))


def has_messages(connection: Connection) -> bool:
    """Whether any is not stored yet."""
    return bool(connection.execute("EXISTS", *_PRIORITY_QUEUES, keys.PLANS_QUEUE, keys.INTAKE))


def acknowledge(connection: Connection, raw: bytes, *, is_huge: bool) -> None:
    if is_huge:  # sending it back would take three times its size in memory
        connection.execute_script("discard", [keys.INTAKE], [len(raw), raw[:_ENDS], raw[-_ENDS:]])
    else:
        connection.execute("LREM", keys.INTAKE, 1, raw)


def merge_priorities(connection: Connection) -> None:
    for queue in _PRIORITY_QUEUES:
        while connection.execute_raw("LMOVE", queue, keys.PLANS_QUEUE, "RIGHT", "LEFT") is not None:
            pass
