"""What clients keep in the store: the console's sessions, the ids that `planward run` gave, and consumers' cursors."""

import math

from planward.contracts.values import Digest
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection

CURSOR_OF_A_GONE_PLAN = 3600  # seconds
_STRANGERS_DRAFTS = 5_000_000  # bytes


def begin_session(connection: Connection, name: str, signer: str, seconds: int) -> None:
    """Allowed even when the store is full, which is when people most need to look."""
    connection.execute_urgent(("SET", keys.session(name), signer, "EX", seconds))


def session_signer(connection: Connection, name: str) -> str | None:
    return connection.execute_text("GET", keys.session(name))


def end_session(connection: Connection, name: str) -> None:
    connection.execute("DEL", keys.session(name))


def failed_sign_ins(connection: Connection, counter: str, window: int, add: bool) -> tuple[int, int]:
    """The count, and the seconds until it is forgotten. A store that is away or full counts none."""
    key = keys.failed_sign_ins(counter)
    counting = [("SET", key, 0, "EX", window, "NX"), ("INCR", key)] if add else []
    *_, count, left = connection.execute_unless_away(*counting, ("GET", key), ("PTTL", key)) or (0, 0)
    return int(count or 0), max(1, math.ceil(left / 1000))


def keep_name(connection: Connection, account: str, name: str) -> str | None:
    """The name that the account first had. None if it has none yet, and this one is another's."""
    own, owner = keys.account_name(account), keys.name_account(name.lower())  # rules ignore a name's case
    while True:
        kept, taken_by = connection.execute_many(("GET", own), ("GET", owner))
        if kept or taken_by:
            return str(kept) if kept else None
        batch = Batch(writes=[("SET", own, name), ("SET", owner, account)], urgent=True)
        batch.expect(None, "GET", own)
        batch.expect(None, "GET", owner)
        connection.execute_batch(batch)


def keep_draft(connection: Connection, name: str, text: str, seconds: int, is_signed_in: bool) -> bool:
    """Anybody can send a form, so those who are not signed in share a small allowance. False if it is used up."""
    batch = Batch(writes=[("SET", keys.draft(name), text, "EX", seconds)], urgent=True)
    if not is_signed_in:
        size = max(len(text), 1000)
        if int(connection.execute("GET", keys.DRAFT_BYTES) or 0) + size > _STRANGERS_DRAFTS:
            return False
        batch.write("SET", keys.DRAFT_BYTES, 0, "NX", "EX", seconds)
        batch.write("INCRBY", keys.DRAFT_BYTES, size)
    return connection.execute_batch(batch)


def draft(connection: Connection, name: str) -> str | None:
    return connection.execute_text("GET", keys.draft(name))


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
        batch.write("EXPIRE", keys.cursors(plan_id), CURSOR_OF_A_GONE_PLAN)
    connection.execute_batch(batch)
