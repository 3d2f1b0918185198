"""One call's transaction: its time limit, and what a failure says about its effect."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, CursorResult, Engine, text
from sqlalchemy.exc import StatementError

import planward
from planward_adapters.sql.backends import Backend

_LONGEST = 24 * 86400  # both databases count a timeout in milliseconds, in 32 bits


class CommitError(Exception):
    """The write may have been committed, and its output is not known."""


@dataclass
class Transaction:
    backend: Backend
    connection: Connection
    deadline: float
    read_only: bool
    committing: bool = False

    def time_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise planward.Unavailable("The time ran out, and nothing was committed.")
        return seconds

    def execute(self, sql: str, values: Mapping[str, Any] | None = None, *, stream: bool = False) -> CursorResult[Any]:
        self.backend.limit(self.connection, self.time_left())
        return self.connection.execute(text(sql), values, execution_options={"stream_results": stream})

    def commit(self) -> None:
        self.backend.limit(self.connection, self.time_left())
        self.committing = True
        try:
            self.connection.commit()
        except Exception:
            self.connection.invalidate()  # closing it ends a transaction that a refused COMMIT has left open
            raise


class Transactions:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._engine: Engine | None = None
        self._lock = threading.Lock()

    @contextmanager
    def begin(self, seconds: float, values: Mapping[str, Any], *, read_only: bool) -> Iterator[Transaction]:
        """A transaction that is rolled back unless it is committed. No error that leaves it quotes the `values`."""
        # It stops a little early: past the timeout, the worker would no longer hear that nothing happened.
        seconds = min(max(seconds * 0.9, seconds - 0.5), _LONGEST)
        deadline, transaction = time.monotonic() + seconds, None
        try:
            connection = self._backend.connect(self._get_engine(), seconds)
            transaction = Transaction(self._backend, connection, deadline, read_only)
            self._backend.begin(connection, transaction.time_left(), read_only)
            yield transaction
        except (planward.Unavailable, planward.Rejected, planward.NotFound, planward.InvalidArgs, CommitError):
            raise
        except Exception as error:
            raise self._judge(error, values, read_only, bool(transaction and transaction.committing)) from None
        finally:
            if transaction:
                with suppress(Exception):  # a connection that is gone has rolled back too
                    transaction.connection.close()

    def reconnect(self) -> None:
        """Drop the pooled connections. After a failover they still reach the old primary, which lacks newer writes."""
        if self._engine:
            self._engine.dispose()

    def _get_engine(self) -> Engine:
        """Made on first use, so that the children of a prefork worker share no connection."""
        with self._lock:
            self._engine = self._engine or self._backend.make_engine()
            return self._engine

    def _judge(self, error: BaseException, values: Mapping[str, Any], read_only: bool, committing: bool) -> Exception:
        if isinstance(error, StatementError) and error.orig:
            error = error.orig
        failure = self._backend.explain(error)
        message = _without([*values.values(), *self._backend.passwords()], failure.message)
        if committing and not failure.refuses_commit:
            return CommitError(f"The COMMIT was not confirmed: {message}")
        if failure.read_only and not read_only:
            self.reconnect()
            return planward.Unavailable(f"The server takes no writes, as after a failover: {message}")
        return failure.kind(message)


def _without(values: list[Any], message: str) -> str:
    """Word by word, because a database may quote part of a value, or change its case."""
    hidden = {word for value in values if value is not None for word in re.findall(r"\w+", str(value).lower())}
    return re.sub(r"\w+", lambda word: "***" if word[0].lower() in hidden else word[0], " ".join(message.split()))
