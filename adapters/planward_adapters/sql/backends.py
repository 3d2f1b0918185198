"""What SQLite and PostgreSQL each do in their own way: connecting, read-only mode, time limits and error codes."""

import math
import re
import sqlite3
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sqlalchemy import Connection, CursorResult, Engine, NullPool, create_engine, event, make_url

import planward


class Failure(NamedTuple):
    kind: type[Exception]
    """What to raise if nothing was committed."""
    message: str
    refuses_commit: bool = False
    """Whether this, as the answer to a COMMIT, proves that there was none."""
    read_only: bool = False
    """Whether a write was refused because the transaction or the whole server only reads."""


class Backend(Protocol):
    def make_engine(self) -> Engine: ...

    def connect(self, engine: Engine, seconds: float) -> Connection: ...

    def begin(self, connection: Connection, seconds: float, read_only: bool) -> None: ...

    def limit(self, connection: Connection, seconds: float) -> None:
        """Have the database stop the next statement after this long, whether it runs or waits for a lock."""

    def changed(self, result: CursorResult[Any]) -> int: ...

    def explain(self, error: BaseException) -> Failure: ...

    def passwords(self) -> list[object]: ...


class Sqlite:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def make_engine(self) -> Engine:
        uri = f"{self._path.as_uri()}?mode=rw"  # a mistyped path must not become an empty database
        return create_engine(
            "sqlite://",
            creator=lambda: sqlite3.connect(uri, uri=True, isolation_level=None),
            poolclass=NullPool,
            hide_parameters=True,
        )

    def connect(self, engine: Engine, seconds: float) -> Connection:
        return engine.connect()

    def begin(self, connection: Connection, seconds: float, read_only: bool) -> None:
        self.limit(connection, seconds)
        connection.exec_driver_sql("PRAGMA foreign_keys = ON")
        connection.exec_driver_sql("PRAGMA query_only = ON" if read_only else "BEGIN IMMEDIATE")

    def limit(self, connection: Connection, seconds: float) -> None:
        driver, deadline = connection.connection.driver_connection, time.monotonic() + seconds
        assert driver
        driver.execute(f"PRAGMA busy_timeout = {math.ceil(seconds * 1000)}")
        driver.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)

    def changed(self, result: CursorResult[Any]) -> int:
        # The driver does not count for a statement that starts with WITH.
        return int(result.connection.exec_driver_sql("SELECT changes()").scalar_one())

    def explain(self, error: BaseException) -> Failure:
        if not isinstance(error, sqlite3.Error) or not hasattr(error, "sqlite_errorcode"):
            return _unexpected(error)
        match error.sqlite_errorcode & 0xFF:
            case sqlite3.SQLITE_CONSTRAINT:
                return Failure(planward.Rejected, str(error), refuses_commit=True)
            case sqlite3.SQLITE_BUSY:
                return Failure(planward.Unavailable, str(error), refuses_commit=True)
            case sqlite3.SQLITE_MISMATCH | sqlite3.SQLITE_TOOBIG:
                return Failure(planward.InvalidArgs, str(error))
            case sqlite3.SQLITE_ERROR | sqlite3.SQLITE_READONLY:
                return Failure(planward.Rejected, str(error))
            case sqlite3.SQLITE_INTERRUPT:
                return Failure(planward.Unavailable, "The statement was stopped at its timeout.")
            case _:
                return Failure(planward.Unavailable, f"{self._path}: {error}")

    def passwords(self) -> list[object]:
        return []


class Postgres:
    def __init__(self, url: str) -> None:
        self._url = url
        self._caller = threading.local()

    def make_engine(self) -> Engine:
        from planward_adapters.sql.postgres_types import read_exactly  # it imports psycopg

        engine = create_engine(
            make_url(self._url).set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            max_overflow=-1,  # the worker's threads are the bound
            hide_parameters=True,
            connect_args={
                "prepare_threshold": None,  # a prepared statement breaks when its table is altered
                "autocommit": False,  # the URL's query reaches psycopg, where any text turns this on
            },
        )

        @event.listens_for(engine, "do_connect")
        def connect_in_time(dialect: object, record: object, args: object, options: dict[str, Any]) -> Any:
            return engine.dialect.connect(**{"connect_timeout": max(1, int(self._caller.seconds))} | options)

        event.listen(engine, "connect", lambda driver, record: read_exactly(driver))
        return engine

    def connect(self, engine: Engine, seconds: float) -> Connection:
        self._caller.seconds = seconds
        return engine.connect()

    def begin(self, connection: Connection, seconds: float, read_only: bool) -> None:
        if read_only:
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")

    def limit(self, connection: Connection, seconds: float) -> None:
        # The second frees the locks of a worker that has frozen, or whose machine has vanished.
        limit = math.ceil(seconds * 1000)
        connection.exec_driver_sql(
            f"SET LOCAL statement_timeout = {limit}; SET LOCAL idle_in_transaction_session_timeout = {limit}"
        )

    def changed(self, result: CursorResult[Any]) -> int:
        return max(result.rowcount, 0)

    def explain(self, error: BaseException) -> Failure:
        import psycopg  # an extra that SQLite does without

        if not isinstance(error, psycopg.Error):
            return _unexpected(error)
        if isinstance(error, psycopg.DataError):  # its message is mostly the value
            return Failure(planward.InvalidArgs, f"The database cannot use a value: {type(error).__name__}.")
        if not (state := error.sqlstate):  # the connection failed, and libpq gives only text
            if "number of parameters must be" in str(error):
                return Failure(planward.InvalidArgs, "A list is too long for IN. Write = ANY(:name) in its place.")
            refused = re.search("authentication failed|no password supplied|pg_hba.conf", str(error))
            return Failure(planward.Unauthorized if refused else planward.Unavailable, str(error))
        message = f"{error.diag.message_primary} (SQLSTATE {state})"  # the detail and the context quote whole rows
        if state.startswith(("28", "42501")):
            return Failure(planward.Unauthorized, message)
        if state.startswith(("08", "25P03", "25P04", "40", "53", "55P03", "57", "58", "XX")):
            return Failure(planward.Unavailable, message, refuses_commit=state in ("40001", "40P01"))
        return Failure(
            planward.Rejected, message, refuses_commit=state.startswith(("23", "P0")), read_only=state == "25006"
        )

    def passwords(self) -> list[object]:
        url = make_url(self._url)
        return [url.password, url.query.get("password")]


def _unexpected(error: BaseException) -> Failure:
    """Not the database's own error, so nothing is known about what its message holds."""
    if isinstance(error, OverflowError):
        return Failure(planward.InvalidArgs, "A number is too large for the database.")
    return Failure(planward.Rejected, f"The driver raised {type(error).__name__}.")
