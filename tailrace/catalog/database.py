"""The database under the catalog: SQLite inside a local warehouse, or Postgres. Both behave as SQLite does."""

import contextlib
import fcntl
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tailrace.base.failpoints import failpoint, is_observed
from tailrace.base.file_modes import make_private, private_file_mode
from tailrace.errors import DamagedData, StorageError, TailraceError
from tailrace.storage.local import LocalStorage

LOCK_SECONDS = 60
RECOVERY_REMEDY = "If it is lost, restore a backup or run `tailrace catalog recover`."


class CatalogDatabase(ABC):
    place: str
    """Where the database is, for messages. It holds no password."""
    can_lose_locks: bool
    was_reached_over_tls = False
    """Whether this process has reached it over TLS."""
    _engine: sa.Engine

    @contextlib.contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[sa.Connection]:
        """From its first write on, or if `exclusive` from the start, no other transaction writes."""
        with self._reporting(), self._engine.begin() as connection:
            writes = _watch_writes(connection) if is_observed() else None
            if exclusive:
                self._keep_writers_out(connection)
            yield connection
        if writes:
            failpoint("catalog-transaction")

    def has_table(self, name: str) -> bool:
        with self.transaction() as connection:
            return sa.inspect(connection).has_table(name)

    def close(self) -> None:
        self._engine.dispose()

    @abstractmethod
    def make_room(self, connection: sa.Connection) -> None:
        """Create whatever must exist before a new catalog's tables can be made."""

    @abstractmethod
    def lock(self, name: str, on_loss: Callable[[], None], *, shared: bool) -> contextlib.AbstractContextManager[bool]:
        """Try a named lock without waiting, and yield whether it was taken. It is freed however the process ends."""

    @abstractmethod
    def is_locked(self, name: str) -> bool:
        """Whether anyone holds that lock, alone or shared. It needs no right to write."""

    @abstractmethod
    def _keep_writers_out(self, connection: sa.Connection) -> None: ...

    @abstractmethod
    def _explained(self, error: BaseException | None) -> TailraceError: ...

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.DBAPIError as error:
            raise self._explained(error.orig) from error


class SqliteDatabase(CatalogDatabase):
    can_lose_locks = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.place = str(path)
        url = sa.URL.create("sqlite", database=str(path))
        self._engine = sa.create_engine(url, connect_args={"timeout": LOCK_SECONDS}, hide_parameters=True)
        sa.event.listen(self._engine, "do_connect", self._keep_private)
        sa.event.listen(self._engine, "connect", _configure)

    def has_table(self, name: str) -> bool:
        """Look for the file first, since connecting would create it."""
        return self._path.exists() and super().has_table(name)

    def make_room(self, connection: sa.Connection) -> None:
        """Do nothing, as SQLite needs only its file."""

    @contextlib.contextmanager
    def lock(self, name: str, on_loss: Callable[[], None], *, shared: bool) -> Iterator[bool]:
        path = self._lock_path(name)
        try:
            file = path.open("a")
        except OSError as error:
            raise StorageError(f"Cannot open {path}: {error.strerror}.") from error
        with file:
            try:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                acquired = True
            except BlockingIOError:
                acquired = False
            yield acquired

    def is_locked(self, name: str) -> bool:
        """Only taking a lock tells whether it is free.

        Callers take turns, so that none mistakes another for a holder.
        """
        path = self._lock_path(name)
        try:
            with contextlib.ExitStack() as stack:
                for place, mode in ((path.parent, fcntl.LOCK_EX), (path, fcntl.LOCK_EX | fcntl.LOCK_NB)):
                    descriptor = os.open(place, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, mode)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        except OSError as error:
            raise StorageError(f"Cannot open {path}: {error.strerror}.") from error
        return False

    def _lock_path(self, name: str) -> Path:
        return self._path.with_name(f"{name}.lock")

    def _keep_private(self, *_: Any) -> None:
        """Make the file private, as SQLite would make it readable by all. It gives each journal the file's mode."""
        folder = self._path.parent
        if os.path.isdir(folder) and not os.path.exists(self._path):  # noqa: PTH110, PTH112 - these never raise
            # The file is not opened under its name, as closing it would free this process's locks on it.
            LocalStorage(folder, private_file_mode(folder)).put_if_absent(self._path.name, b"")
        make_private(self._path)
        make_private(folder / f"{self._path.name}-journal")

    def _keep_writers_out(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def _explained(self, error: BaseException | None) -> TailraceError:
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return DamagedData(
                f"The catalog {self.place} is damaged: {error}.", f"Move the file away. {RECOVERY_REMEDY}"
            )
        return StorageError(f"Cannot use the catalog {self.place}: {error}.")


def _watch_writes(connection: sa.Connection) -> list[str]:
    """The list gains each statement that changes something."""
    writes: list[str] = []

    def note(_: sa.Connection, cursor: Any, statement: str, __: Any, context: Any, ___: object) -> None:
        if context.isddl or (context.is_crud and cursor.rowcount != 0):
            writes.append(statement)

    sa.event.listen(connection, "after_cursor_execute", note)
    return writes


def _configure(connection: sqlite3.Connection, _: Any) -> None:
    # EXTRA also syncs the folder once the journal is deleted, which is the moment of commit.
    connection.executescript("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON")
