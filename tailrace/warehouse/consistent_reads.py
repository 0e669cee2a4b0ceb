"""Which version of a table a query reads, so that it sees the tables of a source at one position of its log.

A source's tables commit each by itself, in a round. Only then does the source's checkpoint name the new versions,
as its consistent point. A query reads that point once, and stops each table there. A table that is not in the point,
because it does not stream, is read at its latest version.

The commits of a round share a timestamp, so `TIMESTAMP AS OF` takes all of a round or none of it. Two cases need more:

- Upkeep committed to a table during the round, and timestamps only rise. The table's commit then has a later timestamp,
  and names that of its round in a `txn` action.
- A crash cut the round short. The catalog then records the versions that queries saw until the other tables caught up.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache

from tailrace.catalog.catalog import Catalog, TableEntry, TableKind
from tailrace.catalog.source_progress import ConsistentPoint, SourceProgress
from tailrace.delta.log.log import Commit, Log
from tailrace.delta.log.retention import first_retained_version
from tailrace.delta.log.snapshot import Snapshot
from tailrace.warehouse.restore_pause import is_paused

ROUND_APPLICATION = "tailrace-round"
"""The id of a `txn` action, whose version is the timestamp of the commit's round."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class ConsistentReads:
    """Chooses the versions that one statement reads."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._point_of: Callable[[str], ConsistentPoint | None] = cache(self._read_point)

    def version_in_point(self, entry: TableEntry) -> int | None:
        point = self._point_of(entry.source_name) if entry.kind == TableKind.BINLOG else None
        return point.versions.get(entry.id) if point else None

    def latest(self, entry: TableEntry, log: Log) -> Snapshot:
        limit = self.version_in_point(entry)
        return _limited(log, log.snapshot(), limit)

    def first_hidden_version(self, entry: TableEntry, log: Log, since: float) -> int | None:
        """Return the first version that queries do not see now or as of a time after `since`.

        Vacuum keeps the one before.
        """
        if (limit := self._limit(entry, int(since * 1000))) is None:
            return None
        latest = log.snapshot()
        seen = _limited(log, latest, limit).version
        return seen + 1 if seen < latest.version else None

    def as_of(self, entry: TableEntry, log: Log, at: datetime) -> Snapshot:
        if entry.kind != TableKind.BINLOG:
            return log.snapshot(log.version_at(at))
        timestamp = (at - _EPOCH) // timedelta(milliseconds=1)
        limit = self._limit(entry, timestamp)
        return _limited(log, log.snapshot(_with_whole_rounds(log, log.version_at(at), timestamp)), limit)

    def _limit(self, entry: TableEntry, timestamp: int) -> int | None:
        # Read in this order, as a held version is recorded before the point moves past it.
        in_point = self.version_in_point(entry)
        held = SourceProgress(self._catalog, entry.source_name).held_version(entry.id, timestamp)
        return min((version for version in (in_point, held) if version is not None), default=None)

    def _read_point(self, source: str) -> ConsistentPoint | None:
        checkpoint = SourceProgress(self._catalog, source).checkpoint()
        return checkpoint.point if checkpoint else None


def last_version_alike(log: Log, first: int, last: int) -> int:
    """The last version up to `last` that only upkeep separates from `first`, so that it has the same rows."""
    for version in range(first + 1, last + 1):
        # Without a commit that has been cleaned up, the versions before it cannot be read either.
        if (commit := log.find_commit(version)) and not commit.is_upkeep:
            return version - 1
    return last


def _limited(log: Log, snapshot: Snapshot, limit: int | None) -> Snapshot:
    """A RESTORE takes its table out of the point at once, whether or not a mirror is running to notice it."""
    if limit is None or snapshot.version <= limit or is_paused(snapshot.metadata):
        return snapshot
    version = last_version_alike(log, limit, snapshot.version)
    # A catalog that was put back from a backup can name a version that has been vacuumed since.
    return log.snapshot(version) if first_retained_version(snapshot) <= version < snapshot.version else snapshot


def _with_whole_rounds(log: Log, version: int, timestamp: int) -> int:
    """Move on to the later commits whose round was not after `timestamp`."""
    commit = log.find_commit(version + 1)
    while commit and (commit.is_upkeep or _round_of(commit) <= timestamp):
        if not commit.is_upkeep:
            version = commit.version
        commit = log.find_commit(commit.version + 1)
    return version


def _round_of(commit: Commit) -> int:
    named = (body["version"] for body in commit.bodies("txn") if body["appId"] == ROUND_APPLICATION)
    return int(next(named, commit.timestamp))
