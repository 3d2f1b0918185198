"""A Celery app on the store's Redis, and on no other broker."""

import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import celery
from celery.backends.base import DisabledBackend

from planward.store import keys
from planward.store.address import SOCKET_TIMEOUT


class BrokerApp(celery.Celery):
    """It ignores CELERY_BROKER_URL, which may belong to another app in the same environment."""

    def __init__(self, store_url: str, transport: str = "redis") -> None:
        super().__init__("planward", set_as_current=False, fixups=[])
        url = urlsplit(store_url)
        query = dict(parse_qsl(url.query))
        if url.scheme == "unix":
            database = urlencode({"virtual_host": query.get("db", 0)})
            self.broker_address = f"{transport}+socket://{url.netloc}{url.path}?{database}"
        else:
            self.broker_address = f"redis://{url.netloc}/{query.get('db') or url.path.strip('/') or 0}"
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED} | {k: v for k, v in query.items() if k.startswith("ssl_")}
        self.conf.update(
            broker_url=self.broker_address,
            broker_transport=transport,
            broker_use_ssl=url.scheme == "rediss" and tls,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_transport_options={
                "socket_timeout": SOCKET_TIMEOUT,
                "socket_connect_timeout": SOCKET_TIMEOUT,
                "max_connections": 10_000,
                # Under kombu's usual names, these would mix with those of other apps on the same database.
                "unacked_key": keys.UNACKED,
                "unacked_index_key": f"{keys.UNACKED}:index",
                "unacked_mutex_key": f"{keys.UNACKED}:mutex",
            },
            task_default_queue=keys.STEPS_QUEUE,
        )

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self.broker_address, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self.broker_address, **options)

    def _get_backend(self) -> Any:
        return DisabledBackend(self)  # whatever CELERY_RESULT_BACKEND says
