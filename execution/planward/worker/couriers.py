"""The chores that carry messages between the store and the outside: another broker, and webhooks."""

from collections.abc import Callable

from planward.settings import Configuration
from planward.store.connection import Connection


def broker_address() -> str | None:
    return None


def chores(connection: Connection, configuration: Configuration, worker: str) -> dict[str, Callable[[], float | None]]:
    return {}
