"""What a webhook has yet to be sent. A message stays where it is while it is posted, so a crash only repeats it."""

import json
from dataclasses import dataclass

from planward.contracts.values import Json, encode
from planward.store.redis import keys, outbox
from planward.store.redis.connection import Batch, Connection, millis


@dataclass(frozen=True)
class Post:
    entry: str  # as it lies in Redis
    id: str
    topic: str
    data: dict[str, Json]
    failures: int

    @classmethod
    def read(cls, entry: str) -> "Post":
        fields = json.loads(entry)
        return cls(entry, fields["id"], fields["topic"], fields["data"], fields.get("failures", 0))

    def body(self) -> bytes:
        detail = self.data["reason" if self.topic == "escalations" else "status"]
        kind = f"{self.topic.removesuffix('s')}.{detail}"
        return encode({"type": kind, "timestamp": self.data["timestamp"], "data": self.data}).encode()


class Posts:
    def __init__(self, connection: Connection, webhook: str) -> None:
        self._connection = connection
        self._untried, self._failed = keys.webhook(webhook), keys.webhook_retries(webhook)

    def oldest(self, count: int) -> list[Post]:
        """Of the untried, and only the first of each plan, so that a plan's messages go in order."""
        firsts: dict[str, Post] = {}
        for post in map(Post.read, reversed(self._connection.call("LRANGE", self._untried, -2 * count, -1))):
            firsts.setdefault(post.data["plan_id"], post)
        return list(firsts.values())[:count]

    def newest(self) -> list[Post]:
        return list(map(Post.read, self._connection.call("LRANGE", self._untried, 0, 0)))

    def due(self, count: int) -> list[Post]:
        now = millis(self._connection.now())
        return list(map(Post.read, self._connection.call("ZRANGE", self._failed, 0, now, "BYSCORE", "LIMIT", 0, count)))

    def remove(self, post: Post, *, retry_in: float | None = None) -> None:
        batch = Batch()
        if post.failures:
            batch.write("ZREM", self._failed, post.entry)
        else:
            batch.write("LREM", self._untried, -1, post.entry)
        if retry_in is not None:
            again = encode(json.loads(post.entry) | {"failures": post.failures + 1})
            batch.write("ZADD", self._failed, millis(self._connection.now() + retry_in), again)
        self._connection.apply(batch)

    def give_up(self, post: Post) -> None:
        outbox.count_dropped(self._connection, self._untried, 1)
        self.remove(post)

    def cap_failed(self, most: int) -> int:
        """Past the cap, drop those with the longest wait, which have failed most often. Returns how many."""
        dropped = int(self._connection.call("ZREMRANGEBYRANK", self._failed, most, -1))
        outbox.count_dropped(self._connection, self._untried, dropped)
        return dropped
