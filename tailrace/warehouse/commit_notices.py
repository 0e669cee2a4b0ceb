"""The catalog's note of each table's latest commit, which spares sinks, upkeep and `status` a look at every log.

Whoever commits records the new version afterwards. On object storage it first claims that version too, so a crash in
between leaves an open claim, and readers then look at the log. On a local disk they can afford to look anyway.

The log stays the truth. A table may have no notice, and another engine's commit gets none until upkeep has seen it.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from tailrace.catalog.catalog import Catalog, TableEntry
from tailrace.catalog.change_counters import COMMITS, count_change
from tailrace.catalog.schema.notices import COMMIT_NOTICES
from tailrace.delta.log.folder import FOLDER, commit_name
from tailrace.delta.log.snapshot import Snapshot
from tailrace.errors import DamagedData, StorageError
from tailrace.warehouse.restore_pause import is_paused

logger = logging.getLogger(__name__)

ABANDONED_SECONDS = 3600
"""Upkeep withdraws an open claim of this age, once it has seen that the log lacks the commit."""
UNDER_WAY_SECONDS = 5.0
"""A younger open claim most likely belongs to a commit that is still being made."""


class Notice(NamedTuple):
    version: int = -1
    """The latest version that was recorded, or -1 if none was."""
    committed_at: int = 0
    """That commit's timestamp, in milliseconds."""
    row_count: int | None = None
    is_paused: bool = False
    claimed: int = -1
    """The highest version that a writer has set out to commit."""
    claimed_at: float = 0.0
    log_start: int = 0
    """No clean-up has deleted this version or a later one, since the catalog was made."""

    @property
    def has_open_claim(self) -> bool:
        return self.claimed > self.version


Edit = Callable[[Notice], Notice]
_NOTICES = sa.select(COMMIT_NOTICES.c.table_id, *(COMMIT_NOTICES.c[name] for name in Notice._fields))
_SINCE = _NOTICES.where(COMMIT_NOTICES.c.sequence > sa.bindparam("after"))
_OF_TABLES = _NOTICES.where(COMMIT_NOTICES.c.table_id.in_(sa.bindparam("ids", expanding=True)))
_INSERT = COMMIT_NOTICES.insert()
_UPDATE = COMMIT_NOTICES.update().where(COMMIT_NOTICES.c.table_id == sa.bindparam("id"))


@dataclass
class _Batch:
    edits: list[tuple[str, Edit]] = field(default_factory=list)
    outcome: Future[dict[str, Notice]] = field(default_factory=Future)


class CommitNotices:
    """Safe to share between threads. The edits that wait while one is saved share the next transaction."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._next = _Batch()
        self._joining = threading.Lock()
        self._saving = threading.Lock()

    def of(self, table_id: str) -> "TableNotices":
        return TableNotices(self, table_id, makes_claims=self._catalog.storage.is_remote)

    def read(self, after: int = 0) -> dict[str, Notice]:
        """Return by table id the notices that have changed since the counter of commits stood at `after`."""
        with self._catalog.transaction() as connection:
            return {id_: Notice(*values) for id_, *values in connection.execute(_SINCE, {"after": after})}

    def current(self, entries: Iterable[TableEntry], *, may_lag: bool = False) -> dict[str, Notice]:
        """Return by table id the notices that name their table's latest version. For other tables, read the log.

        With `may_lag`, a notice also counts while the next commit is under way.
        """
        notices = self.read()
        storage = self._catalog.storage
        recent = time.time() - UNDER_WAY_SECONDS

        def is_current(entry: TableEntry, notice: Notice) -> bool:
            if storage.is_remote:
                return not notice.has_open_claim or (may_lag and notice.claimed_at > recent)
            names = [f"{entry.folder}/{FOLDER}/{commit_name(notice.version + step)}" for step in (0, 1)]
            with contextlib.suppress(StorageError):  # Reading the log reports it, for this table alone.
                return storage.existing(names) == names[:1]
            return False

        found = ((entry, notices.get(entry.id)) for entry in entries)
        return {entry.id: it for entry, it in found if it and it.version >= 0 and is_current(entry, it)}

    def edit(self, table_id: str, edit: Edit) -> Notice:
        """Change a table's notice durably, and return it."""
        with self._joining:
            batch = self._next
            batch.edits.append((table_id, edit))
        with self._saving:
            if batch is self._next:
                with self._joining:
                    self._next = _Batch()
                try:
                    batch.outcome.set_result(self._save(batch.edits))
                except BaseException as error:
                    batch.outcome.set_exception(error)
        return batch.outcome.result()[table_id]

    def forget_versions(self) -> None:
        """Have every reader look at the logs again. A catalog from a backup has missed the commits since."""

        def forget(notice: Notice) -> Notice:
            return notice._replace(version=-1, committed_at=0, claimed=notice.claimed if notice.has_open_claim else -1)

        if table_ids := self.read().keys():
            self._save([(table_id, forget) for table_id in table_ids])

    def _save(self, edits: list[tuple[str, Edit]]) -> dict[str, Notice]:
        with self._catalog.transaction() as connection:
            sequence = count_change(connection, COMMITS)  # This comes first, as it keeps other writers out.
            found = connection.execute(_OF_TABLES, {"ids": [id_ for id_, _ in edits]})
            notices = {id_: Notice(*values) for id_, *values in found}
            stored = set(notices)
            for id_, edit in edits:
                notices[id_] = edit(notices.get(id_, Notice()))
            rows = {id_: notice._asdict() | {"sequence": sequence} for id_, notice in notices.items()}
            if stored:
                connection.execute(_UPDATE, [rows[id_] | {"id": id_} for id_ in stored])
            if new := rows.keys() - stored:
                connection.execute(_INSERT, [rows[id_] | {"table_id": id_} for id_ in new])
        return notices


class TableNotices:
    """One table's notice, as its log writes it. See `delta.log.entry_writer.Notices`."""

    def __init__(self, notices: CommitNotices, table_id: str, *, makes_claims: bool) -> None:
        self._notices = notices
        self._id = table_id
        self._makes_claims = makes_claims

    def claim(self, version: int) -> None:
        if self._makes_claims:
            self._notices.edit(
                self._id, lambda notice: notice._replace(claimed=max(notice.claimed, version), claimed_at=time.time())
            )

    def record(self, snapshot: Snapshot) -> int | None:
        try:
            return self._notices.edit(self._id, lambda notice: _with_version(notice, snapshot)).log_start
        except (StorageError, DamagedData) as error:  # The commit stands, and its claim stays open.
            logger.debug("Version %s of %s has no notice: %s", snapshot.version, snapshot.metadata.name, error.cause)
            return None

    def announce_start(self, version: int) -> None:
        self._notices.edit(self._id, lambda notice: notice._replace(log_start=max(notice.log_start, version)))

    def correct(self, seen: Notice, latest: Snapshot) -> None:
        """Make the notice agree with the log. `seen` must have been read before the log was."""
        is_abandoned = seen.has_open_claim and time.time() - seen.claimed_at > ABANDONED_SECONDS
        if not is_abandoned and (seen.version, seen.committed_at) == (latest.version, latest.timestamp):
            return

        def edit(notice: Notice) -> Notice:
            if notice == seen:  # Nobody has written since, so the log is right even if it is behind the notice.
                start = min(notice.log_start, latest.version)
                notice = notice._replace(committed_at=0, log_start=start, claimed=-1 if is_abandoned else seen.claimed)
            return _with_version(notice, latest)

        self._notices.edit(self._id, edit)


def _with_version(notice: Notice, snapshot: Snapshot) -> Notice:
    """Notices can arrive out of order, and a stale writer's entry before the log's start is no commit.

    They are ordered by time, because a table that is put back from a backup repeats its version numbers.
    """
    if snapshot.version < notice.log_start or snapshot.timestamp < notice.committed_at:
        return notice
    row_count = None
    with contextlib.suppress(DamagedData):  # Another engine's file may have no count.
        row_count = snapshot.row_count
    return notice._replace(
        version=snapshot.version,
        committed_at=snapshot.timestamp,
        row_count=row_count,
        is_paused=is_paused(snapshot.metadata),
    )
