"""A connection to the target that raises only our errors. Each transaction pins the settings that it needs."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.sql import Identifier

from tailrace.base import liveness
from tailrace.base.failpoints import failpoint
from tailrace.config.passwords import read_password, two_passwords
from tailrace.errors import TailraceError
from tailrace.postgres.login import connect
from tailrace.postgres.login_failures import LoginBusy, LoginFailed, LoginRefused
from tailrace.postgres.silence import AT_WORK, cut_when_silent
from tailrace.postgres.url import parse_url
from tailrace_sinks.feed.postgres.config import PostgresSinkConfig
from tailrace_sinks.feed.postgres.failures import statement_failure
from tailrace_sinks.feed.sink import SinkRefused, SinkUnreachable

SILENCE_SECONDS = 60.0
LOCK_SECONDS = 2.0
"""Readers queue behind a statement that waits for a lock, so it gives up soon. Autovacuum yields after one second."""

_PINNED = {
    # These change how values are read or printed.
    "DateStyle": "ISO, MDY",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "array_nulls": "on",
    "search_path": "pg_catalog",
    "row_security": "off",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "10min",
    # Rows are found by an index, whatever the statistics of a table that was just loaded say.
    "enable_seqscan": "off",
    "jit": "off",
}
_PINNED_SINCE_17 = {"transaction_timeout": "0"}


def quoted(*names: str) -> str:
    return Identifier(*names).as_string()


class Session:
    def __init__(self, config: PostgresSinkConfig, *, used_tls_before: bool) -> None:
        options = {"target_session_attrs": "primary"} | parse_url(config.url, "sink")
        password = read_password(config.password_file, SinkRefused) if config.password_file else config.password
        if password is not None:
            if "password" in options:
                raise two_passwords("sink")
            options["password"] = password
        self._connect = partial(connect, options, "sink", used_tls_before=used_tls_before)
        try:
            self._connection = self._connect()
        except LoginFailed as failure:
            kind = SinkRefused if isinstance(failure, LoginRefused) else SinkUnreachable
            raise kind(failure.cause, failure.remedy) from None
        self.uses_tls = self._connection.pgconn.ssl_in_use
        self.version = self._connection.info.server_version
        self._subject = "the sink's progress"
        self._process = 0
        pinned = _PINNED | {"lock_timeout": f"{LOCK_SECONDS}s"} | (_PINNED_SINCE_17 if self.version >= 170000 else {})
        settings = "".join(f"SET LOCAL {name} = '{value}'; " for name, value in pinned.items())
        self._begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}SELECT pg_backend_pid()"

    def close(self) -> None:
        self._connection.close()

    @contextlib.contextmanager
    def transaction(self, subject: str | None = None) -> Iterator[None]:
        """`subject` is the table that the block writes, as errors name it."""
        earlier = self._subject
        self._subject = subject or earlier
        try:
            ((self._process,),) = self.rows(self._begin)
            yield
            if subject:
                failpoint("postgres-sink-rows")
            self.run("COMMIT")
        except Exception:
            if not self._connection.closed:
                self.run("ROLLBACK")
            raise
        finally:
            self._subject = earlier

    def run(self, statement: str, *parameters: object) -> int:
        """Run a statement, or several without parameters. Return how many rows the first has changed."""
        with self._waiting():
            return self._connection.execute(statement, parameters or None).rowcount

    def rows(self, statement: str, *parameters: object) -> Sequence[Any]:
        """The same as `run`, but return the last statement's rows."""
        with self._waiting():
            cursor = self._connection.execute(statement, parameters or None)
            while cursor.nextset():
                pass
            return cursor.fetchall()

    def copy(self, statement: str, content: pa.Buffer) -> None:
        with self._waiting(), self._connection.cursor().copy(statement) as stream:
            stream.write(memoryview(content))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """A statement gets any time for as long as the server is working on it."""
        cut = None
        try:
            with (
                cut_when_silent(self._connection.pgconn, SILENCE_SECONDS, self._is_at_work) as cut,
                liveness.waiting(math.inf),
            ):
                yield
        except psycopg.Error as error:
            silence = SinkUnreachable(f"Postgres has not answered for {SILENCE_SECONDS:g} seconds.")
            failure: TailraceError = silence if cut and cut.is_set() else statement_failure(error, self._subject)
            raise failure from None

    def _is_at_work(self) -> bool:
        try:
            with self._connect() as other, cut_when_silent(other.pgconn, SILENCE_SECONDS, lambda: False):
                return bool(other.execute(AT_WORK, [self._process]).fetchall())
        except (LoginBusy, psycopg.errors.InsufficientPrivilege):
            return True  # The server answers, but has no connection to spare or does not show its sessions.
        except (LoginFailed, psycopg.Error):
            return False
