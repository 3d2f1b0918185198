"""What clients keep in the store: the console's sessions, the ids that `planward run` gave, and consumers' cursors."""

from planward.contracts.values import Digest
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection

_CURSOR_OF_A_GONE_PLAN = 3600  # seconds


def begin_session(connection: Connection, name: str, signer: str, seconds: int) -> None:
    """Allowed even when the store is full, which is when people most need to look."""
    connection.execute_batch(Batch(writes=[("SET", keys.session(name), signer, "EX", seconds)], urgent=True))


def session_signer(connection: Connection, name: str) -> str | None:
    return connection.execute_text("GET", keys.session(name))


def end_session(connection: Connection, name: str) -> None:
    connection.execute("DEL", keys.session(name))


def begin_run(connection: Connection, content: Digest, new_id: str) -> str:
    """The id of the unfinished run of a plan with this content, or else `new_id`."""
    return str(connection.execute_many(("SET", keys.run(content), new_id, "NX"), ("GET", keys.run(content)))[1])


def end_run(connection: Connection, content: Digest) -> None:
    connection.execute("DEL", keys.run(content))


def cursor(connection: Connection, plan_id: str, queue: str, consumer: str) -> int:
    """The sequence number of the last of the plan's StateChanges that this consumer has handled."""
    return int(connection.execute("HGET", keys.cursors(plan_id), f"{queue} {consumer}") or 0)


def move_cursor(connection: Connection, plan_id: str, queue: str, consumer: str, sequence: int) -> None:
    batch = Batch(urgent=True)  # reading results is what makes room
    batch.write("HSET", keys.cursors(plan_id), f"{queue} {consumer}", sequence)
    if not connection.execute("EXISTS", keys.journal(plan_id)):
        batch.write("EXPIRE", keys.cursors(plan_id), _CURSOR_OF_A_GONE_PLAN)
    connection.execute_batch(batch)
