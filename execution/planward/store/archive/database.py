"""The connection to the archive's database: its migrations, its transactions and its errors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect, make_url, select, text, update
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from planward.contracts.errors import PlanwardError
from planward.store.archive.location import Location
from planward.store.archive.tables import REVISION, VERSIONS, identity

_PATIENCE = 10  # seconds, for a connection or a lock
_MIGRATING = threading.Lock()  # Alembic keeps its context in a module
_ADVISORY_LOCK = 0x706C616E77617264  # "planward"


class Database:
    """Opening one migrates it. Threads may share one."""

    def __init__(self, location: Location) -> None:
        self._file = location.file and location.file.resolve()
        self.is_sqlite = self._file is not None
        self._engine = _sqlite(self._file) if self._file else postgres_engine(location.url, "PLANWARD_ARCHIVE_URL")
        url = self._engine.url
        self.address = str(self._file or URL.create("postgresql", None, None, url.host, url.port, url.database))
        with self.reading() as connection:
            if _revision(connection) != REVISION:
                self._migrate(connection)
            self.id: str = connection.execute(select(identity.c.id)).scalar_one()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            if self._file and not self._file.exists():
                self._file.touch(mode=0o600)
            with self._engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, OSError) as error:
            # Only the first line, since later ones may quote a plan's data.
            reason = str(getattr(error, "orig", error)).partition("\n")[0]
            message = f"The archive at {self.address} is unavailable: {reason}"
            raise PlanwardError("store_unavailable", message) from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One writer at a time, so that a copy and an erasure never overlap."""
        with self.reading() as connection:
            self._prepare(connection)
            if not connection.execute(update(identity).where(identity.c.id == self.id).values(id=self.id)).rowcount:
                raise PlanwardError("store_unavailable", f"The archive at {self.address} has been replaced.")
            yield connection
            connection.commit()

    def scrub(self) -> None:
        """Rewrite SQLite's file. `secure_delete` misses what was left behind when a row moved between pages."""
        if self.is_sqlite:
            with self.reading() as connection:
                connection.exec_driver_sql("VACUUM")

    def _prepare(self, connection: Connection) -> None:
        if self.is_sqlite:
            connection.exec_driver_sql("PRAGMA secure_delete = ON")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:  # a frozen worker must not keep the lock
            connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{3 * _PATIENCE}s'")
            connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_PATIENCE}s'")

    def _migrate(self, connection: Connection) -> None:
        """In one transaction, under a lock, so that a crash leaves nothing and of several processes one does it."""
        from alembic import command
        from alembic.config import Config
        from alembic.script import ScriptDirectory

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "planward.store.archive:migrations")
        with _MIGRATING:
            self._prepare(connection)
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
            known = (script.revision for script in ScriptDirectory.from_config(config).walk_revisions())
            if _revision(connection) not in (None, *known):
                message = f"A newer version of Planward wrote the archive at {self.address}. Upgrade to use it."
                raise PlanwardError("newer_format", message)
            command.upgrade(config, "head")
            connection.commit()


def _revision(connection: Connection) -> str | None:
    has_one = inspect(connection).has_table(VERSIONS)
    return connection.scalar(text(f"SELECT version_num FROM {VERSIONS}")) if has_one else None


def _sqlite(file: Path) -> Engine:
    url = URL.create("sqlite", database=str(file))
    return create_engine(url, poolclass=NullPool, connect_args={"timeout": _PATIENCE}, hide_parameters=True)


def postgres_engine(written: str, setting: str) -> Engine:
    try:
        url = make_url(written).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        url = None
    if not url or "@" in (url.host or ""):  # the rest of a password, which an error would show
        raise PlanwardError("invalid_config", f"{setting} cannot be read. Percent-encode its password.")
    timeouts = {"connect_timeout": _PATIENCE, "keepalives_idle": _PATIENCE, "tcp_user_timeout": 3000 * _PATIENCE}
    options = {name: value for name, value in timeouts.items() if name not in url.query}
    # A prepared statement may get one query plan for rare and common values alike, and poolers refuse it.
    arguments = options | {"prepare_threshold": None}
    return create_engine(
        url, connect_args=arguments, isolation_level="READ COMMITTED", pool_pre_ping=True, hide_parameters=True
    )
