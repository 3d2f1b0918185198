"""The records of a plan's snapshots, as members of one sorted set: `<name> <position> <text>`, all with the score 0.

Redis keeps such members in alphabetical order, so one command finds a name's newest version up to some position.
"""

from planward.store.interface import Record
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection

_AT_ONCE = 500  # Lua can pass a command only so many words


def newest(connection: Connection, plan_id: str, names: list[str], position: int) -> list[Record | None]:
    ranges = [(f"({name} {position:09}!", f"[{name} ") for name in names]  # ! comes right after the space
    found = connection.execute_many(
        *(("ZREVRANGEBYLEX", keys.snapshots(plan_id), *one, "LIMIT", 0, 1) for one in ranges)
    )
    return [_record(members[0]) if members else None for members in found]


def under(connection: Connection, plan_id: str, prefix: str) -> list[Record]:
    return list(
        map(_record, connection.execute("ZRANGEBYLEX", keys.snapshots(plan_id), f"[{prefix}", f"({prefix}\x7f"))
    )


def add(
    connection: Connection, plan_id: str, entry: str, records: list[Record], follows: Record | None, *, afresh: bool
) -> bool:
    batch, key, (name, position, _) = Batch(), keys.snapshots(plan_id), records[-1]
    batch.expect(entry, "LINDEX", keys.journal(plan_id), position - 1)
    batch.expect(0, "ZLEXCOUNT", key, f"({_member(follows) if follows else name}", f"({name}!")
    if follows:
        batch.expect(1, "ZLEXCOUNT", key, *[f"[{_member(follows)}"] * 2)
    if afresh:
        batch.write("UNLINK", key)
    for start in range(0, len(records), _AT_ONCE):
        batch.write("ZADD", key, *(word for one in records[start : start + _AT_ONCE] for word in (0, _member(one))))
    return connection.try_batch(batch)  # the plan's next commit waits for this, and may be one that a full Redis takes


def _member(record: Record) -> str:
    return f"{record.name} {record.position:09} {record.text}"


def _record(member: str) -> Record:
    name, position, text = member.split(" ", 2)
    return Record(name, int(position), text)
