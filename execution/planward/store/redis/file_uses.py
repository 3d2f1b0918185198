"""Which plans name which files. A use is recorded by the commit that stores the handle, so none can be missed."""

from collections.abc import Iterable, Iterator, Mapping

from planward.contracts.files import DIGEST
from planward.contracts.values import Json, encode
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection

_PAGE = 500


def write(batch: Batch, plan_id: str, texts: Iterable[str]) -> None:
    """Any digest counts, since a plan may put a handle together later."""
    for digest in {found for text in texts for found in DIGEST.findall(text)}:
        batch.write("ZADD", keys.FILE_USES, 0, f"{digest} {plan_id}")


def add(connection: Connection, plan_id: str, digest: str) -> None:
    """For a file that a call is saving. No commit names it yet, and after a crash none will."""
    write(batch := Batch(urgent=True), plan_id, [digest])
    connection.execute_batch(batch)


def write_shared(batch: Batch, values: Mapping[str, Json]) -> None:
    """For a commit that is no plan's. A write that is put back after a rewind may have lost its plan for good."""
    for name, value in values.items():
        if DIGEST.search(encode(value)):
            batch.write("SADD", keys.SHARED_WITH_FILES, name)


def in_shared_values(connection: Connection) -> Iterator[str]:
    """The digests that those values still have. It forgets the values that have none."""
    for name in connection.execute("SMEMBERS", keys.SHARED_WITH_FILES):
        text = connection.execute("GET", keys.shared(name))
        yield from (digests := DIGEST.findall(text or ""))
        if not digests:
            batch = Batch(writes=[("SREM", keys.SHARED_WITH_FILES, name)], urgent=True)
            batch.expect(text, "GET", keys.shared(name))
            connection.execute_batch(batch)


def plans_naming(connection: Connection, digest: str) -> Iterator[str]:
    return (plan_id for _, plan_id in _uses(connection, f"[{digest} ", f"({digest}!"))


def forget_gone_plans(connection: Connection) -> None:
    for digest, plan_id in _uses(connection, "-", "+"):
        batch = Batch(writes=[("ZREM", keys.FILE_USES, f"{digest} {plan_id}")], urgent=True)
        batch.expect(0, "EXISTS", keys.journal(plan_id))
        batch.expect(0, "EXISTS", keys.tombstone(plan_id))
        connection.execute_batch(batch)


def unneeded(connection: Connection) -> dict[str, float]:
    """The files that sweeps have found no use for, each with since when."""
    pairs = connection.execute("ZRANGE", keys.UNNEEDED_FILES, 0, -1, "WITHSCORES")
    return dict(zip(pairs[::2], map(float, pairs[1::2]), strict=True))


def set_unneeded(connection: Connection, file: str, since: float | None) -> None:
    command = ("ZREM", keys.UNNEEDED_FILES, file) if since is None else ("ZADD", keys.UNNEEDED_FILES, since, file)
    connection.execute_urgent(command)


def last_erasure(connection: Connection) -> list[str]:
    """It changes whenever a plan is erased."""
    return list(connection.execute("ZRANGE", keys.ERASED, -1, -1, "WITHSCORES"))


def _uses(connection: Connection, start: str, end: str) -> Iterator[tuple[str, str]]:
    while page := connection.execute("ZRANGE", keys.FILE_USES, start, end, "BYLEX", "LIMIT", 0, _PAGE):
        for digest, _, plan_id in (member.partition(" ") for member in page):
            yield digest, plan_id
        start = f"({page[-1]}"
