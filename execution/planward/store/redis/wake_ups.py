"""Taking wake-ups off the steps queues. Maintenance sends again one that is taken and then lost."""

from collections.abc import Sequence

from planward.contracts.errors import PlanwardError
from planward.store.redis import keys
from planward.store.redis.connection import Batch, Connection


class WakeUps:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._has_blmpop = connection, True

    def take(self, queues: Sequence[str], most: int, timeout: float) -> list[tuple[str, bytes]]:
        """The oldest on the first of these queues that has any, each with the queue's name."""
        names = [keys.Key(queue) for queue in queues]
        if self._has_blmpop:
            try:
                popped = self._connection.execute_raw("BLMPOP", timeout, len(names), *names, "RIGHT", "COUNT", most)
            except PlanwardError as error:
                if "unknown command" not in str(error).lower():
                    raise
                self._has_blmpop = False  # it came with Redis 7.0
                return []
        else:
            popped = (one := self._connection.execute_raw("BRPOP", *names, timeout)) and (one[0], [one[1]])
        if not popped:
            return []
        queue = popped[0].decode().removeprefix(self._connection.address.key_prefix)
        return [(queue, raw) for raw in popped[1]]

    def give_back(self, queue: str, raw: bytes) -> None:
        """To the front."""
        self._put("RPUSH", keys.Key(queue), raw)

    def divert(self, raw: bytes) -> None:
        """What is no wake-up goes to the intake, which makes a plan or a dead letter of it."""
        self._put("LPUSH", keys.INTAKE, raw)

    def _put(self, *command: object) -> None:
        """Even into a full Redis, since the message only gets back the room that it had."""
        self._connection.execute_batch(Batch(writes=[command], urgent=True))
