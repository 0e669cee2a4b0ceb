"""Writes that bypass the binlog when a dump is restored.

A dump first announces its transactions by setting gtid_purged, which the binlog does not show. It then loads its rows
with sql_log_bin = 0, for as long as that takes. So the tables are re-read when the announcement is noticed, and for
some hours the server's times of last change tell which of them were written to afterwards.
"""

import hashlib
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from operator import ge
from typing import NamedTuple

from msgspec import structs

from tailrace.errors import PositionLost
from tailrace.stream.messages import Cascade, ChangeBatch, SchemaChange, Truncate, UnloggedChange
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.mysql.client.session import Session, StatementFailed
from tailrace_connectors.mysql.schema.scope import Scope
from tailrace_connectors.mysql.server import commit_visibility, positions, server_identity
from tailrace_connectors.mysql.server.server_identity import Identity
from tailrace_connectors.mysql.snapshot.locking import COMMIT_WAIT_SECONDS
from tailrace_connectors.source import SharedChanges

WATCH_SECONDS = 6 * 3600
"""How long after the last sign of a restore it may still go on."""
_FIRST_PAUSE_SECONDS = 10
"""The pause between a table's first two re-reads. Each further pause is four times as long."""
_UNLOGGED = TransactionId("unlogged", 0)
"""A made-up transaction that no position covers, so that the re-read is never skipped."""
_CHANGED = "it was written to without the binlog, as by a dump that is being restored"
_REMEDY = "Nothing, if a dump was restored."


class _Times(NamedTuple):
    """When a table was created and last changed, in whole seconds by the server's clock. 0 is unknown."""

    created: int
    updated: int


class _Sample(NamedTuple):
    head: Position
    purged: Position
    times: dict[str, _Times]


class _Pause(NamedTuple):
    since: float
    seconds: float


class RestoreWatch:
    """Notices writes that bypassed the binlog.

    Each round of schema discovery takes a sample: the server's head, its gtid_purged, and each table's times of
    creation and last change. The sample is judged once the log has been read up to that head. A purged transaction that
    the log never brought is the announcement of a restore. A time that no event or snapshot accounts for is an unlogged
    write.
    """

    def __init__(self, session: Session, selects: Callable[[str], bool], stream: Identity) -> None:
        self._selects = selects
        self._began_at = session.now()
        self._clock_offset = self._began_at - time.monotonic()
        is_same_server = stream.server_uuid == Identity.of(session).server_uuid
        self._ends_at: float = stream.restored_at + WATCH_SECONDS if is_same_server else 0
        self._explained_before: dict[str, _Times] = {}
        """By table, the times before which its creation and its writes are explained by a snapshot or the log."""
        self._sample: _Sample | None = None
        self._changed: set[str] = set()
        """The tables that changed outside the log and have yet to be reported."""
        self._pauses: dict[str, _Pause] = {}

    def sample(self, session: Session, tables: Collection[str]) -> None:
        if self._sample:
            return
        times = _times(session, self._selects) if self._now() < self._ends_at else {}
        purged = server_identity.purged(session)
        head = commit_visibility.high_watermark(session, timeout=COMMIT_WAIT_SECONDS if times else 0)
        self._changed.intersection_update(tables)
        self._sample = _Sample(head, purged, {name: times[name] for name in tables if name in times})

    def note_snapshot(self, table: str) -> None:
        self._changed.discard(table)
        self._explain(table, _Times(int(self._now()), int(self._now())))

    def note_schema_change(self, change: SchemaChange) -> None:
        if change.earlier.name in self._changed:
            self._changed.add(change.table.name)
        self._explain(change.table.name, _Times(self._logged_before(), self._logged_before()))

    def reviewed(self, batch: ChangeBatch, *, is_at_end: bool) -> ChangeBatch:
        """Return the batch, plus the tables that changed outside the log. Raises PositionLost after an announcement."""
        if self._now() < self._ends_at:
            self._note_batch(batch)
        sample = self._sample
        if not sample or batch.position is None:
            return batch
        # A file can be purged while its end is still on its way here, so first wait for all that was sent by then.
        if not (is_at_end or (batch.position | sample.purged).includes(sample.head)):
            return batch
        if not batch.position.includes(sample.purged):
            if is_at_end or not sample.head.includes(batch.position):
                raise PositionLost("The server's gtid_purged gained transactions that its binlog never had.", _REMEDY)
            return batch
        self._sample = None
        if not batch.position.includes(sample.head):
            return batch
        self._changed |= {name for name, at in sample.times.items() if any(map(ge, at, self._unexplained_from(name)))}
        if not (due := self._take_due()):
            return batch
        return structs.replace(
            batch, events=[*batch.events, *(UnloggedChange(name, _UNLOGGED, _CHANGED) for name in due)]
        )

    def _take_due(self) -> list[str]:
        """Pick the changed tables whose re-read is due.

        A write that changes no row, such as an INSERT IGNORE, also moves a table's time and is not logged. So the
        re-reads of a table get rarer, and only its first makes the watch longer. None is put off beyond the end of the
        watch.
        """
        now = self._now()
        due = []
        for name in sorted(self._changed):
            pause = self._pauses.get(name)
            if not pause:
                self._ends_at = now + WATCH_SECONDS
            elif now < min(pause.since + pause.seconds, self._ends_at):
                continue
            self._pauses[name] = _Pause(now, 4 * pause.seconds if pause else _FIRST_PAUSE_SECONDS)
            due.append(name)
        self._changed.difference_update(due)
        return due

    def _note_batch(self, batch: ChangeBatch) -> None:
        before = self._logged_before()
        for event in batch.events:
            onward = [link.child for link in event.onward] if isinstance(event, Cascade) else []
            for table in event.tables if isinstance(event, SharedChanges) else (event.table, *onward):
                self._explain(table, _Times(created=before if isinstance(event, Truncate) else 0, updated=before))

    def _logged_before(self) -> int:
        """Return a time past all writes logged so far. InnoDB notes a write's time just after the binlog sends it."""
        return int(self._now()) + 2

    def _explain(self, table: str, before: _Times) -> None:
        self._explained_before[table] = _Times(*map(max, before, self._unexplained_from(table)))

    def _unexplained_from(self, table: str) -> _Times:
        return self._explained_before.get(table, _Times(int(self._began_at), int(self._began_at)))

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset


def marked_if_restoring(session: Session, stream: Identity) -> Identity:
    """Mark the identity of a new stream if a restore may be running. The stream replaces one that was lost."""
    if not _may_have_been_announced(session):
        return stream
    # The server's times are in whole seconds, so only a new second tells later writes from earlier ones.
    now = session.now()
    time.sleep(1 - now % 1)
    return replace(stream, restored_at=int(now) + 1, restored_head=_head_digest(session))


def require_restore_ended(session: Session, selects: Callable[[str], bool], stream: Identity) -> None:
    """Raise PositionLost if the restore that began this stream went on, perhaps while nobody watched."""
    if not stream.restored_at:
        return
    period = range(stream.restored_at, stream.restored_at + WATCH_SECONDS)
    tables = _times(session, selects).values()
    has_logged_nothing = _head_digest(session) == stream.restored_head
    if any(table.created in period or (has_logged_nothing and table.updated in period) for table in tables):
        raise PositionLost("A dump may still have been loading when the tables were last read.", _REMEDY)


def _may_have_been_announced(session: Session) -> bool:
    try:
        found = session.rows(
            "SELECT set_time > NOW() - INTERVAL %s SECOND FROM performance_schema.variables_info"
            " WHERE variable_name = 'gtid_purged'",
            WATCH_SECONDS,
        )
    except StatementFailed:
        return True
    return not found or bool(found[0][0])  # There is no row if the Performance Schema is off.


def _times(session: Session, selects: Callable[[str], bool]) -> dict[str, _Times]:
    session.rows("SET information_schema_stats_expiry = 0")  # By default the times are cached for a day.
    try:
        columns = "UNIX_TIMESTAMP(create_time), UNIX_TIMESTAMP(update_time)"
        found = Scope.followed(session).rows(session, "tables", columns, "AND table_type = 'BASE TABLE'")
    finally:
        if session.is_open:
            session.rows("SET information_schema_stats_expiry = DEFAULT")
    times = {
        session.stream_name(name): _Times(int(created or 0), int(updated or 0)) for name, created, updated in found
    }
    return {name: at for name, at in times.items() if selects(name)}


def _head_digest(session: Session) -> str:
    return hashlib.sha256(repr(positions.head(session).to_json()).encode()).hexdigest()[:16]
