"""A catalog in Postgres, which several machines can share. Its locks are advisory locks."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from tailrace.catalog.database import LOCK_SECONDS, CatalogDatabase
from tailrace.errors import ConfigError, StorageError, TailraceError

SCHEMA = "tailrace"
_PING_SECONDS = 0.5
# We give up on a silent network after about 15 s and the server after 45, so we know before our lock is freed.
_CLIENT_DEFAULTS = {
    "application_name": "tailrace catalog",
    "client_encoding": "UTF8",
    "connect_timeout": 10,
    "keepalives_idle": 6,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_SESSION_SETTINGS = f"""
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 45000;
    SET search_path = {SCHEMA};
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '{LOCK_SECONDS}s';
    SET idle_in_transaction_session_timeout = '{2 * LOCK_SECONDS}s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class PostgresDatabase(CatalogDatabase):
    can_lose_locks = True

    def __init__(self, url: str, used_tls_before: Callable[[], bool]) -> None:
        """A catalog that was once reached over TLS is not reached without, unless the user names an sslmode."""
        try:
            options: dict[str, Any] = _CLIENT_DEFAULTS | conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            # Its message quotes the part at fault, which may be the password.
            raise ConfigError(
                "warehouse.catalog is not a valid Postgres URL.", "Check its options, and write % as %25."
            ) from None
        self._options = options
        self._used_tls_before = used_tls_before
        self.place = "postgresql://" + url.partition("://")[2].partition("?")[0].rpartition("@")[2]
        self._engine = sa.create_engine(
            "postgresql+psycopg://", creator=self._connect, pool_pre_ping=True, max_overflow=-1, hide_parameters=True
        )
        sa.event.listen(self._engine, "before_execute", self._before_execute)

    def make_room(self, connection: sa.Connection) -> None:
        # IF NOT EXISTS would need the right to make it even if an administrator already has.
        if not sa.inspect(connection).has_schema(SCHEMA):
            connection.execute(sa.schema.CreateSchema(SCHEMA))

    def has_table(self, name: str) -> bool:
        with self.transaction() as connection:
            return sa.inspect(connection).has_table(name, SCHEMA)

    @contextlib.contextmanager
    def lock(self, name: str, on_loss: Callable[[], None], *, shared: bool) -> Iterator[bool]:
        call = f"{'_shared' if shared else ''}({_number(f'lease {name}')})"
        with self._reporting():
            connection = self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        with connection:
            with self._reporting():
                acquired = connection.exec_driver_sql(f"SELECT pg_try_advisory_lock{call}").scalar_one()
            if not acquired:
                yield False
                return
            done = threading.Event()
            watch = threading.Thread(target=_watch, args=[connection, done, on_loss], name=name, daemon=True)
            watch.start()
            try:
                yield True
            finally:
                done.set()
                watch.join()
                # Closing the connection frees the lock too, but only some time later.
                with contextlib.suppress(sa.exc.SQLAlchemyError):
                    connection.exec_driver_sql(f"SELECT pg_advisory_unlock{call}")
                connection.invalidate()

    def is_locked(self, name: str) -> bool:
        # pg_locks shows a 64-bit key in two halves.
        query = sa.text(
            "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted"
            " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            " AND (classid::int8 << 32 | objid::int8) = :key"
        )
        with self.transaction() as connection:
            return connection.execute(query, {"key": _number(f"lease {name}")}).first() is not None

    def _connect(self) -> psycopg.Connection[Any]:
        refusal = None if _may_name_sslmode(self._options) else self._refusal_of_plain_text()
        options: dict[str, Any] = self._options | ({"sslmode": "require"} if refusal else {})
        try:
            connection = psycopg.connect(**options)
        except psycopg.OperationalError as error:
            if refusal and "SSL was required" in str(error):
                raise refusal from None
            raise
        self.was_reached_over_tls |= connection.pgconn.ssl_in_use
        connection.execute(_SESSION_SETTINGS)
        connection.commit()
        return connection

    def _refusal_of_plain_text(self) -> StorageError | None:
        """Return the error to raise if the server offers no TLS.

        While storage cannot say what was used, TLS is required.
        """
        try:
            if not (self.was_reached_over_tls or self._used_tls_before()):
                return None
        except StorageError as error:
            return error
        return StorageError(
            f"The catalog {self.place} was reached over TLS before, and its server now offers none.",
            "Check that warehouse.catalog leads to the right server, and that it has ssl = on."
            " To connect without TLS, add sslmode=disable to that URL.",
        )

    def _before_execute(self, connection: sa.Connection, statement: Any, *_: Any) -> None:
        """Writers take turns, as in SQLite: a check that follows a write stays true until the commit."""
        if getattr(statement, "is_dml", False):
            self._keep_writers_out(connection)

    def _keep_writers_out(self, connection: sa.Connection) -> None:
        """The lock lasts until the transaction ends, so only its first write asks for it."""
        transaction = connection.get_transaction()
        if transaction is None or connection.info.get("locked_by") is not transaction:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_number('writer')})")
            connection.info["locked_by"] = transaction

    def _explained(self, error: BaseException | None) -> TailraceError:
        # Later lines may quote a row.
        cause = (
            f"Cannot use the catalog {self.place}: {' '.join(str(error).partition(chr(10))[0].split()).rstrip('.')}."
        )
        if isinstance(error, psycopg.errors.InsufficientPrivilege):
            return StorageError(cause, f"Make its user the owner of the database, or of a schema {SCHEMA} in it.")
        return StorageError(cause, "Check that the server runs, and the host, database and login in warehouse.catalog.")


def _may_name_sslmode(options: dict[str, Any]) -> bool:
    """A service file or sslrootcert=system may choose a stricter mode, which `require` must not replace."""
    variable = os.environ.get
    is_named = "sslmode" in options or "service" in options or variable("PGSSLMODE") or variable("PGSERVICE")
    return bool(is_named) or options.get("sslrootcert", variable("PGSSLROOTCERT")) == "system"


def _watch(connection: sa.Connection, done: threading.Event, on_loss: Callable[[], None]) -> None:
    """Watch a lock's connection, as the lock lasts only as long as that does."""
    try:
        while not done.wait(_PING_SECONDS):
            connection.exec_driver_sql("SELECT 1")
    except sa.exc.SQLAlchemyError:
        on_loss()


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"tailrace {name}".encode()).digest()[:8]) >> 1
