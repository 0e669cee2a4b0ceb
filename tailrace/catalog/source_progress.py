"""What the catalog remembers of each source: how far it is complete, and the state of each of its tables."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sqlalchemy as sa

from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.base.waits import Wait
from tailrace.catalog.catalog import Catalog
from tailrace.catalog.pauses import PauseKind, Pauses
from tailrace.catalog.schema.pipelines import (
    CHECKPOINTS,
    HELD_VERSIONS,
    IS_WAITING,
    SNAPSHOT_PROGRESS,
    SOURCE_FAULTS,
    STATES,
)
from tailrace.errors import TailraceError
from tailrace.stream.earlier_formats import stored_cause
from tailrace.stream.lifecycle import (
    BlockedByError,
    InBlockingSnapshot,
    InIncrementalSnapshot,
    PausedByRestore,
    Pending,
    Phase,
    State,
    Streaming,
    effective_status,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Cause, Reason


@stored_as("versions", "timestamp", "is_held")
@dataclass(frozen=True)
class ConsistentPoint:
    """The versions at which a source's streaming tables all stand at one position of its log. Queries read these."""

    versions: Mapping[str, int]
    """The versions, by table id."""
    timestamp: int = 0
    """The time of the last commits that led to this point, in milliseconds."""
    is_held: bool = False
    """Whether the point stays behind the checkpoint, because a crash left some of its tables ahead of the others."""


@stored_as("stream", "identity", "position", "complete_at", "cursor", "versions", "point", "sequence", "clock")
@dataclass(frozen=True)
class SourceCheckpoint:
    stream: str
    """The stream generation, which changes whenever the log is joined afresh. Positions compare only within one."""
    identity: str
    position: Position
    """Every table that follows the log is complete to here, whether or not it had anything to commit."""
    complete_at: float | None = None
    """The source's time at that position."""
    cursor: Any = None
    """Where the transport goes on from, as JSON, if it keeps messages of its own."""
    versions: Mapping[str, int] = field(default_factory=dict)
    """Each table's version at this checkpoint. A table that was put back to an earlier version lacks changes."""
    point: ConsistentPoint | None = None
    sequence: int | None = None
    clock: int | None = None
    """If a table keeps a history: the number of the next change, and the latest commit time so far in microseconds."""


@stored_as("state", "reason", "remedy", "complete_at", "requested_at", "cause", incremental="scan")
@dataclass(frozen=True)
class TableStatus:
    """A table's phase as the catalog stores it."""

    state: State
    reason: str = ""
    remedy: str = ""
    complete_at: float | None = None
    """The source time at which a table stopped streaming. A streaming table is as fresh as the checkpoint."""
    requested_at: float | None = None
    """Set to ask the capture for a re-read that it would not start by itself."""
    incremental: Mapping[str, Any] | None = None
    """The apply side's document of an incremental snapshot under way. Its cursor is encrypted with the table's key."""
    cause: Cause = Cause.OTHER

    @classmethod
    def of(
        cls,
        phase: Phase,
        complete_at: float | None,
        requested_at: float | None = None,
        incremental: Mapping[str, Any] | None = None,
    ) -> "TableStatus":
        cause = Cause.OTHER if isinstance(phase, Streaming | BlockedByError) else phase.reason.cause
        return cls(*effective_status(phase), complete_at, requested_at, incremental, cause)

    @property
    def phase(self) -> Phase:
        """The status as a lifecycle phase. The phase of an incremental snapshot lacks its progress."""
        reason = Reason(self.reason, self.cause)
        match self.state:
            case State.STREAMING:
                return Streaming()
            case State.SNAPSHOTTING:
                return InIncrementalSnapshot(reason) if self.incremental else InBlockingSnapshot(reason)
            case State.BLOCKED:
                return BlockedByError(self.reason, self.remedy)
            case State.PAUSED:
                return PausedByRestore(reason, self.remedy)
        return Pending(reason)

    def fresh_as_of(self, checkpoint: SourceCheckpoint | None) -> float | None:
        streamed_to = checkpoint.complete_at if checkpoint and self.state is State.STREAMING else None
        return streamed_to or self.complete_at


@stored_as("reason", "remedy", "is_retried", "is_passing")
class SourceFault(NamedTuple):
    """What last stopped a whole source."""

    reason: str
    remedy: str
    is_retried: bool
    """Whether the process that met it goes on trying."""
    is_passing: bool
    """Whether it is expected to end without a person's help."""

    def error(self) -> TailraceError:
        return TailraceError(self.reason, self.remedy)


@stored_as("rows_read", "rows_estimated")
class SnapshotProgress(NamedTuple):
    """How far the capture has got with a table's latest snapshot or re-read."""

    rows_read: int
    rows_estimated: int | None


def _statuses_of(rows: Iterable[Any]) -> dict[str, TableStatus]:
    return {
        row.name: from_stored(
            TableStatus, row._mapping, state=State(row.state), cause=stored_cause(row.cause, row.reason)
        )
        for row in rows
    }


def sources_with_progress(catalog: Catalog) -> list[str]:
    with catalog.transaction() as connection:
        return sorted(connection.scalars(sa.select(CHECKPOINTS.c.source)))


class SourceProgress:
    def __init__(
        self, catalog: Catalog, source: str, check_token: Callable[[sa.Connection], None] = lambda _: None
    ) -> None:
        """`check_token` runs inside each write, and raises to refuse it. See `tailrace.ownership.fencing`."""
        self._catalog = catalog
        self.source = source
        self._check_token = check_token
        self._processor_key = f"{source}/process"
        """The key for the fault of a processor behind Kafka, which stops and starts apart from the capture."""
        self._wait_key = f"{source}/wait"

    def require_token(self) -> None:
        with self._catalog.transaction() as connection:
            self._check_token(connection)

    def position_only(self) -> SourceCheckpoint | None:
        """Return the checkpoint without its versions and its point, which grow with the number of tables."""
        columns = (column for column in CHECKPOINTS.c if column.name not in ("versions", "point"))
        with self._catalog.transaction() as connection:
            row = connection.execute(sa.select(*columns).filter_by(source=self.source)).first()
        return from_stored(SourceCheckpoint, row._mapping, position=Position.from_json(row.position)) if row else None

    def checkpoint(self) -> SourceCheckpoint | None:
        for row in self._rows(CHECKPOINTS):
            position = Position.from_json(row.position)
            point = from_stored(ConsistentPoint, row.point) if row.point else None
            return from_stored(SourceCheckpoint, row._mapping, position=position, point=point)
        return None

    def save_checkpoint(self, checkpoint: SourceCheckpoint | None) -> None:
        if checkpoint is None:
            self._replace(CHECKPOINTS, None)
            return
        point = to_stored(checkpoint.point) if checkpoint.point else None
        self._replace(CHECKPOINTS, to_stored(checkpoint) | {"position": checkpoint.position.to_json(), "point": point})

    def save_position(self, checkpoint: SourceCheckpoint) -> None:
        """Save a checkpoint that has the same versions and point as the stored one."""
        values = to_stored(checkpoint) | {"position": checkpoint.position.to_json()}
        del values["versions"], values["point"]
        with self._catalog.transaction() as connection:
            connection.execute(CHECKPOINTS.update().filter_by(source=self.source).values(values))
            self._check_token(connection)

    def save_held_versions(self, versions: Mapping[str, int], until: int) -> None:
        """Record that queries saw these tables, given by id, at no later version before a time in milliseconds."""
        with self._catalog.transaction() as connection:
            for table_id, version in versions.items():
                connection.execute(HELD_VERSIONS.delete().filter_by(table_id=table_id, until=until))
                connection.execute(HELD_VERSIONS.insert().values(table_id=table_id, until=until, version=version))
            self._check_token(connection)

    def held_version(self, table_id: str, timestamp: int) -> int | None:
        """The latest version that queries could see at that time, if a crash had left the table ahead of others."""
        query = sa.select(sa.func.min(HELD_VERSIONS.c.version)).filter_by(table_id=table_id)
        with self._catalog.transaction() as connection:
            version: int | None = connection.scalar(query.where(HELD_VERSIONS.c.until > timestamp))
        return version

    def statuses(self) -> dict[str, TableStatus]:
        return _statuses_of(self._rows(STATES))

    def waiting_statuses(self) -> dict[str, TableStatus]:
        """Return the statuses that concern the capture: those of tables that are pending, paused or ask for a read."""
        with self._catalog.transaction() as connection:
            return _statuses_of(connection.execute(STATES.select().filter_by(source=self.source).where(IS_WAITING)))

    def unpaused_statuses(self) -> dict[str, TableStatus]:
        """Return the statuses of the tables that nobody has paused, either singly or with their source."""
        paused = self.pauses.on_tables(self.source)
        statuses = {} if self.pauses.on(PauseKind.SOURCE, self.source) else self.statuses()
        return {name: status for name, status in statuses.items() if name not in paused}

    def save_status(self, table: str, status: TableStatus | None) -> None:
        self._replace(STATES, to_stored(status) if status else None, name=table)

    def save_statuses(self, statuses: Mapping[str, TableStatus]) -> None:
        """Save them in one transaction."""
        rows = [to_stored(status) | {"source": self.source, "name": name} for name, status in statuses.items()]
        with self._catalog.transaction() as connection:
            earlier = STATES.delete().filter_by(source=self.source, name=sa.bindparam("table"))
            connection.execute(earlier, [{"table": name} for name in statuses])
            self._check_token(connection)
            connection.execute(STATES.insert(), rows)

    def note_pause(self, table: str, pause: TailraceError) -> None:
        """Show a RESTORE's pause at once.

        Its real record is the Delta log, where the mirror finds it at its next commit.
        """
        status = self.statuses().get(table)
        if status and status.state is State.STREAMING:
            complete_at = status.fresh_as_of(self.checkpoint())
            self.save_status(table, TableStatus(State.PAUSED, pause.cause, pause.remedy, complete_at))

    def snapshots(self) -> dict[str, SnapshotProgress]:
        return {row.name: SnapshotProgress(row.rows_read, row.rows_estimated) for row in self._rows(SNAPSHOT_PROGRESS)}

    def save_snapshot(self, table: str, progress: SnapshotProgress | None) -> None:
        self._replace(SNAPSHOT_PROGRESS, to_stored(progress) if progress else None, name=table)

    @property
    def pauses(self) -> Pauses:
        return Pauses(self._catalog)

    def own_fault(self) -> SourceFault | None:
        """Return the source's fault, leaving out that of a processor behind Kafka."""
        return self._fault(self.source)

    def processor_fault(self) -> SourceFault | None:
        return self._fault(self._processor_key)

    def fault(self) -> SourceFault | None:
        """What last stopped the whole source, unless it has made progress since."""
        return self.own_fault() or self.processor_fault()

    def save_fault(self, error: TailraceError | None, *, is_retried: bool = False, is_lasting: bool = False) -> None:
        """An error that `is_lasting` needs a person, even though it is retried."""
        fault = SourceFault(error.cause, error.remedy, is_retried, is_retried and not is_lasting) if error else None
        self._replace(SOURCE_FAULTS, to_stored(fault) if fault else None)

    def save_processor_fault(self, error: TailraceError | None, *, is_retried: bool = False) -> None:
        fault = SourceFault(error.cause, error.remedy, is_retried, is_retried) if error else None
        self._replace(SOURCE_FAULTS, to_stored(fault) if fault else None, source=self._processor_key)

    def wait(self) -> SourceFault | None:
        """What the capture is waiting for. A capture that was killed leaves this behind."""
        return self._fault(self._wait_key)

    def save_wait(self, wait: Wait | None) -> None:
        stored = to_stored(SourceFault(wait.reason, wait.remedy, is_retried=True, is_passing=True)) if wait else None
        self._replace(SOURCE_FAULTS, stored, source=self._wait_key)

    def _fault(self, key: str) -> SourceFault | None:
        for row in self._rows(SOURCE_FAULTS, key):
            return SourceFault(row.reason, row.remedy, bool(row.is_retried), bool(row.is_passing))
        return None

    def _rows(self, table: sa.Table, key: str | None = None) -> list[Any]:
        with self._catalog.transaction() as connection:
            return list(connection.execute(table.select().filter_by(source=key or self.source)))

    def _replace(self, table: sa.Table, values: dict[str, Any] | None, **key: str) -> None:
        key = {"source": self.source} | key
        with self._catalog.transaction() as connection:
            connection.execute(table.delete().filter_by(**key))
            self._check_token(connection)  # Check after the delete, whose lock keeps a takeover waiting.
            if values is not None:
                connection.execute(table.insert().values(**key, **values))
