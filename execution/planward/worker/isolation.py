"""Keeping one run of the user's code from the next, although the worker's threads serve many plans."""

import asyncio
import inspect
import logging
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from functools import cache, wraps
from importlib import import_module
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Run a function with no context variable set, and so with a decimal context of its own, as a new thread would."""
    with clean_thread():
        return Context().run(function, *arguments)


def isolated_once(function: Callable[[], None]) -> None:
    """For a thread that ends afterwards, and would leave its connections open."""
    try:
        isolated(function)
    finally:
        close_connections()


@contextmanager
def clean_thread() -> Iterator[None]:
    """Celery and Django keep their state by thread, where a new context does not reach it."""
    _use_the_users_app()
    _close_stale_connections()
    try:
        yield
    finally:
        _close_stale_connections()


async def awaited(reply: Awaitable[T]) -> T:
    """The part of an isolated run that is on an event loop. Django's queries get a thread, as an async view's do."""
    _use_the_users_app()
    if not _django_db():
        return await reply
    asgiref = import_module("asgiref.sync")
    async with asgiref.ThreadSensitiveContext():
        try:
            return await reply
        finally:
            await asgiref.sync_to_async(close_connections)()


def isolated_listener(listener: Callable[[Any], Any]) -> Callable[[Any], Any]:
    async def in_a_new_task(reply: Awaitable[Any]) -> None:
        await asyncio.create_task(awaited(reply), context=Context())

    @wraps(listener)
    def listen(message: Any) -> Any:
        result = isolated(listener, message)
        return in_a_new_task(result) if inspect.isawaitable(result) else result

    return listen


def close_connections() -> None:
    """All that Django has opened on this thread."""
    if db := _django_db():
        with _failure_logged():
            db.connections.close_all()


def _use_the_users_app() -> None:
    if "celery" in sys.modules:  # a rehearsal is spared the import
        _users_app().make_current()


@cache
def _users_app() -> Any:
    return import_module("planward.worker.celery.users_app")


def _django_db() -> Any:
    db = sys.modules.get("django.db")
    return db if hasattr(db, "close_old_connections") else None  # another thread may be halfway through importing it


def _close_stale_connections() -> None:
    """As Django does around a request: those that are broken, left in a transaction or older than CONN_MAX_AGE."""
    if db := _django_db():
        with _failure_logged():
            db.close_old_connections()


@contextmanager
def _failure_logged() -> Iterator[None]:
    """Trouble in tidying up must not replace a call's outcome."""
    try:
        yield
    except Exception as error:
        if type(error).__name__ != "ImproperlyConfigured":  # Django is imported, but has no settings and no connection
            log.warning("Django's database connections could not be closed: %s.", type(error).__name__)
