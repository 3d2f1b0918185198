"""What `store/witness.py` needs of Redis: the epochs, the roster of witnesses, and the plans erased lately."""

from planward.store.interface import Epoch
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection, millis

_EPOCHS_KEPT = 100
_GONE_KEPT = 20  # witnesses. It only matters when the last one went that cannot report.
_ERASURES_KEPT = 86400  # seconds


def read(connection: Connection) -> tuple[str, dict[str, Epoch]]:
    """The present epoch, and all that the store knows, oldest first."""
    present, latest = None, ""
    while not (present and latest.startswith(f"{present} ")):  # the store may go backwards between the two
        connection.execute_batch(look := Batch(urgent=True, counts=0))
        assert look.mark
        text, fields = connection.execute_many(("GET", keys.EPOCH), ("HGETALL", keys.EPOCHS))
        present, latest = look.mark.epoch, text or ""
    _, fields[present], fields[f"{present}:last"], _ = latest.split()
    found = {
        name: Epoch(int(count), int(fields[f"{name}:began"]) / 1000, int(fields.get(f"{name}:last", 0)) / 1000)
        for name, count in fields.items()
        if f"{name}:began" in fields
    }
    names = sorted(found, key=lambda name: (name == present, found[name].began))
    if old := [name + part for name in names[:-_EPOCHS_KEPT] for part in ("", ":began", ":last")]:
        connection.execute("HDEL", keys.EPOCHS, *old)
    return present, {name: found[name] for name in names}


def attend(connection: Connection, witness: str, until: float) -> dict[str, float]:
    batch = Batch(urgent=True)
    batch.write("ZADD", keys.WITNESSES, millis(until), witness)
    if (surplus := connection.execute("ZCOUNT", keys.WITNESSES, 0, millis(connection.now())) - _GONE_KEPT) > 0:
        batch.write("ZREMRANGEBYRANK", keys.WITNESSES, 0, surplus - 1)
    connection.execute_batch(batch)
    scored = connection.execute("ZRANGE", keys.WITNESSES, 0, -1, "WITHSCORES")
    return {name: float(score) / 1000 for name, score in zip(scored[::2], scored[1::2], strict=True)}


def write_erasure(batch: Batch, plan_id: str, now: float) -> None:
    batch.write("ZADD", keys.ERASED, millis(now), plan_id)
    batch.write("ZREMRANGEBYSCORE", keys.ERASED, 0, millis(now - _ERASURES_KEPT))


def erased_since(connection: Connection, since: float) -> list[str]:
    return list(connection.execute("ZRANGE", keys.ERASED, millis(since), "+inf", "BYSCORE"))
