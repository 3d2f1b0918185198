"""Where the store is, as its URL says, and how to connect to it."""

from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from planward.contracts.errors import PlanwardError

SOCKET_TIMEOUT = 5.0


class Address:
    """`?prefix=acme:` in the URL goes before every key, so that installations can share a server."""

    def __init__(self, url: str) -> None:
        self.parts = urlsplit(url)
        self.options = dict(parse_qsl(self.parts.query))
        self.prefix = self.options.pop("prefix", "")
        self._url = f"{url.partition('?')[0]}?{urlencode(self.options)}"

    def __str__(self) -> str:
        """With no password."""
        return self.parts.path if self.parts.scheme == "unix" else self.parts.netloc.rpartition("@")[2]

    def connect(self) -> redis.Redis:
        try:
            return redis.Redis.from_url(
                self._url,
                decode_responses=True,
                protocol=2,
                socket_timeout=SOCKET_TIMEOUT,
                socket_connect_timeout=SOCKET_TIMEOUT,
                max_connections=10_000,
                retry=Retry(NoBackoff(), 0),  # only `persist` repeats a command, and only one that is safe to repeat
            )
        except ValueError:
            raise PlanwardError(
                "invalid_config", "The Redis URL must look like redis://host:6379/0, rediss://… or unix:///path."
            ) from None
