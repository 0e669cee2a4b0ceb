"""A connection whose settings are pinned, and that raises only our errors."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Final, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from connectors.postgres.failures import SourceBusy, login_failure, statement_failure
from tailrace.errors import ConfigError, SourceUnreachable, TailraceError

SILENCE_SECONDS = 60.0
"""How long the server may take over something that it normally answers at once."""

_DEFAULT_OPTIONS: Final = {
    "connect_timeout": "10",
    "fallback_application_name": "tailrace",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}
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
    # An error, instead of fewer rows.
    "row_security": "off",
    "default_transaction_isolation": "read committed",
    "default_transaction_read_only": "off",
    "lock_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "transaction_timeout": "0",
    "wal_sender_timeout": "60s",
    # Compiling the catalog query takes far longer than running it.
    "jit": "off",
}
# Through pg_settings, because not every version has every setting.
_PIN: Final = (
    "SELECT pg_catalog.set_config(name, wanted, false) FROM pg_catalog.pg_settings JOIN (VALUES "
    + ", ".join(f"('{name}', '{value}')" for name, value in _PINNED.items())
    + ") pinned (name, wanted) USING (name)"
)
_AT_WORK: Final = (
    "SELECT 1 FROM pg_stat_activity WHERE pid = $1 AND NOT starts_with(state, 'idle')"
    " AND wait_event_type IS DISTINCT FROM 'Client'"
)


def parse_url(url: str) -> dict[str, str]:
    """libpq's options. Its own complaints are dropped, because they quote the url."""
    try:
        options = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        options = {}
    # A bare @ or / in a password puts the rest of it into these.
    spilt = "@" in options.get("host", "") or "@" in url.partition("://")[2].partition("?")[0].partition("/")[2]
    if not options or spilt or options.get("port", "").strip("0123456789,"):
        raise ConfigError(
            "The source's url is not a valid Postgres url, or has an option that libpq does not know.",
            "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=..., and percent-encode any @ / % in a part.",
        )
    return options


class Session:
    def __init__(self, url: str, *, replication: bool = False) -> None:
        options = _DEFAULT_OPTIONS | parse_url(url)
        options["client_encoding"] = "UTF8"
        options["replication"] = "database" if replication else "false"
        # At login already, or a role's timeout could cancel the statement that pins the rest.
        options["options"] = options.get("options", "") + " -c statement_timeout=0"
        try:
            self._connection = psycopg.connect(
                make_conninfo("", **options), autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
            )
        except psycopg.Error as error:
            raise login_failure(error, options) from None
        self.pgconn, self._url = self._connection.pgconn, url
        try:
            self.rows(_PIN)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._connection.closed

    def close(self) -> None:
        self._connection.close()

    def rows(self, statement: str, *parameters: object, patient: bool = False) -> Sequence[Any]:
        """`patient` is for statements that may take any time."""
        with translated(), self.deadline(patient=patient):
            cursor = self._connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def printed(self, query: str, *parameters: object) -> list[bytes | None]:
        """The first column, as the server prints it."""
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
    def deadline(self, *, patient: bool = False) -> Iterator[None]:
        """Cut the connection if the block takes too long: libpq has no timeout for an answer.

        If `patient`, not for as long as another connection finds the server at work on it.
        """
        done, expired, process = threading.Event(), threading.Event(), self.pgconn.backend_pid

        def watch(line: socket.socket) -> None:
            with line:
                while not done.wait(SILENCE_SECONDS):
                    if not (patient and self._is_at_work(process)) and not done.is_set():
                        expired.set()
                        with contextlib.suppress(OSError):
                            line.shutdown(socket.SHUT_RDWR)
                        return

        threading.Thread(target=watch, args=[socket.socket(fileno=os.dup(self.pgconn.socket))], daemon=True).start()
        try:
            yield
        except (psycopg.Error, SourceUnreachable):
            if expired.is_set():
                raise silence() from None
            raise
        finally:
            done.set()

    def _is_at_work(self, process: int) -> bool:
        try:
            with Session(self._url) as other:
                return bool(other.rows(_AT_WORK, process))
        except SourceBusy:
            return True  # The server answers, but has no connection to spare.
        except TailraceError:
            return False


def silence() -> SourceUnreachable:
    return SourceUnreachable(f"Postgres has not answered for {SILENCE_SECONDS:g} seconds.")


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise statement_failure(error) from None
