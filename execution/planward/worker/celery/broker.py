"""A Celery app on the store's Redis, and on no other broker."""

from typing import Any

import celery
from celery.backends.base import DisabledBackend
from celery.loaders.app import AppLoader

from planward.store.redis import keys
from planward.store.redis.url import Address
from planward.worker.celery import transport


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> None:
        """Celery's would import the module that CELERY_CONFIG_MODULE names."""


class BrokerApp(celery.Celery):
    """It ignores CELERY_BROKER_URL and CELERY_CONFIG_MODULE, which may belong to another app in the same environment.

    Celery logs its settings and sends them to Flower, so they hold no URL but an Address, which shows no password.
    """

    def __init__(self, store_url: str, transport_name: str = transport.NAME) -> None:
        super().__init__("planward", loader=_Loader, set_as_current=False, fixups=[])
        self._store_url, self._broker_url = store_url, f"{transport_name}://store"
        address = Address(store_url)
        self.conf.update(
            broker_url=self._broker_url,
            broker_transport=transport_name,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
            broker_transport_options={
                "address": address,
                "global_keyprefix": address.prefix,
                # kombu would note each wake-up in hand in Redis, to deliver it again an hour after a crash. The commit
                # that sent it has noted it already, and the sweeper sends it again within seconds.
                "ack_emulation": False,
            },
            task_default_queue=keys.STEPS_QUEUE,
        )

    def start(self, argv: list[str] | None = None) -> Any:
        """Run one of Celery's commands."""
        if argv and argv[0] == "flower":
            from planward.worker.celery import flower

            flower.prepare(self._store_url)
        return super().start(argv)

    def set_current(self) -> None:
        """Celery's worker asks for this and for `set_default`. The user's shared tasks would then be sent here."""

    def set_default(self) -> None:
        pass

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self._broker_url, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self._broker_url, **options)

    def connection(self, hostname: str | None = None, **options: Any) -> Any:
        return self.connection_for_write(**options)

    def _get_backend(self) -> Any:
        return DisabledBackend(self)  # whatever CELERY_RESULT_BACKEND says
