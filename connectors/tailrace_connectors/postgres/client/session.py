"""A connection whose settings are pinned, and that raises only our errors."""

import contextlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Final, Self

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.types.json import set_json_loads

from tailrace.base import liveness
from tailrace.errors import SourceUnreachable, TailraceError
from tailrace.postgres.silence import AT_WORK, cut_when_silent
from tailrace_connectors.postgres.client.failures import SourceBusy, StatementFailed, server_changed, statement_failure
from tailrace_connectors.postgres.client.login import Login, Server

SILENCE_SECONDS = 60.0
"""How long the server may take over something that it normally answers at once."""
INVALID_BYTE: Final = "\N{REPLACEMENT CHARACTER}"

_PINNED: Final = {
    # These change how values are printed or read.
    "DateStyle": "ISO, MDY",
    "TimeZone": "UTC",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "lc_monetary": "C",
    "search_path": "pg_catalog",
    "quote_all_identifiers": "off",
    "standard_conforming_strings": "on",
    "array_nulls": "on",
    "xmloption": "content",
    # Raise an error where row security would silently return fewer rows.
    "row_security": "off",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "transaction_timeout": "0",
    # A change to the publication must not keep its lock on a table while a synchronous standby is away.
    "synchronous_commit": "local",
    "wal_sender_timeout": "60s",
    # Compiling the catalog query takes far longer than running it.
    "jit": "off",
}
# The settings are made through pg_settings, because not every version has every one.
_PIN: Final = (
    "SELECT pg_catalog.set_config(name, wanted, false) FROM pg_catalog.pg_settings JOIN (VALUES "
    + ", ".join(f"('{name}', '{value}')" for name, value in _PINNED.items())
    + ") pinned (name, wanted) USING (name)"
)
_SERVER: Final = """
SELECT pg_postmaster_start_time()::text, oid, pg_is_in_recovery() FROM pg_database WHERE datname = current_database()
"""


class Session:
    def __init__(self, login: Login, *, replication: bool = False) -> None:
        self._connection = login.connect(replication=replication)
        self.pgconn = self._connection.pgconn
        try:
            self.login = login
            """From the end of this method on, it leads only to this session's server."""
            self.rows(_PIN)  # Before 14.2, a replication connection takes only one statement at a time.
            server = Server(*self.rows(_SERVER)[0])
            if login.server not in (None, server):
                raise server_changed(login.address, "has restarted, has been promoted or is now another server")
        except BaseException:
            self.close()
            raise
        place = {"host": self.pgconn.host, "hostaddr": self.pgconn.hostaddr, "port": self.pgconn.port}
        self.login = replace(login, place={name: value.decode() for name, value in place.items()}, server=server)
        self.is_standby = server.is_standby

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._connection.closed

    @property
    def is_sql_ascii(self) -> bool:
        return self.pgconn.parameter_status(b"server_encoding") == b"SQL_ASCII"

    @property
    def is_copying(self) -> bool:
        return not self.closed and self.pgconn.transaction_status == TransactionStatus.ACTIVE

    def close(self) -> None:
        self._connection.close()

    def is_unchanged(self) -> bool:
        """Whether the server still answers, and has not been promoted since the login."""
        try:
            return not self.closed and Server(*self.rows(_SERVER)[0]) == self.login.server
        except TailraceError:
            return False

    def cancel(self) -> None:
        """Cancel the statement that another thread is running."""
        with contextlib.suppress(psycopg.Error):
            self._connection.cancel_safe()

    def rows(self, statement: str, *parameters: object, may_take_long: bool = False) -> Sequence[Any]:
        """Run a statement, or several without parameters, and return the last one's rows.

        With `may_take_long`, it gets any time for as long as the server is working on it.
        """
        with translated(), self.deadline(may_take_long=may_take_long):
            cursor = self._connection.execute(statement, parameters or None)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def rows_with_names(self, query: str, *parameters: object) -> Sequence[Any]:
        """Like `rows`, but in a SQL_ASCII database a byte that is not UTF-8 becomes INVALID_BYTE, not an error."""
        if not self.is_sql_ascii:
            return self.rows(query, *parameters)
        set_json_loads(lambda raw: json.loads(_decoded(raw)), self._connection)
        self.stop_converting()
        try:
            return [tuple(map(_decoded, row)) for row in self.rows(query, *parameters)]
        finally:
            # The rollback of a failed transaction undoes the setting.
            if not self.closed and self.pgconn.transaction_status != TransactionStatus.INERROR:
                self.rows("SET client_encoding = 'UTF8'")

    def stop_converting(self) -> None:
        """Have the server send text in the database's own encoding, unchecked."""
        self.rows("SET client_encoding = 'SQL_ASCII'")

    def printed(self, query: str, *parameters: object) -> list[bytes | None]:
        """Return the first column, as the server prints it."""
        with translated(), self.deadline():
            result = self._connection.execute(query, parameters).pgresult
        assert result is not None
        return [result.get_value(row, 0) for row in range(result.ntuples)]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.rows("BEGIN")
        try:
            yield
        except BaseException:
            if not self.closed:
                self.rows("ROLLBACK")
            raise
        self.rows("COMMIT")

    @contextlib.contextmanager
    def deadline(self, *, may_take_long: bool = False) -> Iterator[None]:
        """Cut the connection if the block takes too long: libpq has no timeout for an answer.

        With `may_take_long`, the connection is kept for as long as a second one finds the server at work on it.
        """
        process = self.pgconn.backend_pid
        with (
            cut_when_silent(self.pgconn, SILENCE_SECONDS, lambda: may_take_long and self._is_at_work(process)) as cut,
            liveness.waiting(math.inf if may_take_long else SILENCE_SECONDS),
        ):
            try:
                yield
            except (psycopg.Error, SourceUnreachable):
                if cut.is_set():
                    raise silence() from None
                raise

    def _is_at_work(self, process: int) -> bool:
        try:
            with Session(self.login) as other:
                return bool(other.rows(AT_WORK, process))
        except (SourceBusy, StatementFailed):
            return True  # The server answers, but has no connection to spare or does not show its sessions.
        except TailraceError:
            return False


def _decoded(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def silence() -> SourceUnreachable:
    return SourceUnreachable(f"Postgres has not answered for {SILENCE_SECONDS:g} seconds.")


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise statement_failure(error) from None
