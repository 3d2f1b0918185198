"""The console's sessions. Each maps a name to the fingerprint of the token that signed in."""

from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection


def begin(connection: Connection, name: str, signer: str, seconds: int) -> None:
    batch = Batch(urgent=True)  # allowed even when the store is full, which is when people most need to look
    batch.write("SET", keys.session(name), signer, "EX", seconds)
    connection.apply(batch)


def signer_of(connection: Connection, name: str) -> str | None:
    signer: str | None = connection.call("GET", keys.session(name))
    return signer


def end(connection: Connection, name: str) -> None:
    connection.call("DEL", keys.session(name))
