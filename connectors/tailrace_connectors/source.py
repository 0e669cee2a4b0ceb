"""What the pipeline needs from a database. Each connector implements `Source` and `LogReader`.

docs/internals/extending.md says how to add one, and tests/connectors/test_contract.py holds each to this contract.
"""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from tailrace.config.kafka import KafkaConfig
from tailrace.config.sources import SourceConfig
from tailrace.errors import TailraceError
from tailrace.stream.messages import (
    Blocked,
    ChunkMessage,
    IdentityChange,
    IncrementalStart,
    LogMessage,
    RereadRequired,
    RowChanges,
    SchemaChange,
    SnapshotMessage,
    SourceTable,
    StreamStart,
    WholeTable,
)
from tailrace.stream.positions import Position
from tailrace.stream.state import KnownTable, StreamState

BATCH_BYTES = 4 * 2**20
"""About how much of the wire a connector decodes into one message; a larger row still arrives whole."""
CHUNK_BYTES = 32 * 2**20
"""About how much of a table is read in one transaction."""


@dataclass
class TlsHistory:
    """Whether the source was ever reached over TLS. If so, a url that names no TLS mode must not do without."""

    was_used: bool = False
    save: Callable[[], None] = lambda: None

    def note_use(self) -> None:
        """Call it after each login over TLS."""
        if not self.was_used:
            self.save()
            self.was_used = True


@dataclass
class TableGroups:
    """The tables whose changes a connector may pass on together, as `SharedChanges`. It may change between reads."""

    by_table: dict[str, Hashable] = field(default_factory=dict)
    revision: int = 0


class SharedChanges(RowChanges, frozen=True, kw_only=True, tag="SharedChanges"):
    """The changes of several tables of one group, which have the same columns. `table` is any one of them.

    Those tables have no other event in the batch. It never leaves the capture. Whatever works on its rows must keep
    their `sequence`, and must not take `table` for the table of any one row.
    """

    tables: Sequence[str]
    decoded: NDArray[np.int64]
    """The `sequence` of the rows as they were decoded, since some may be filtered out later."""
    owners: NDArray[np.int64]
    """For each of those rows, the place of its table in `tables`."""

    @classmethod
    def of(cls, changes: RowChanges, tables: Sequence[str], owners: NDArray[np.int64]) -> Self:
        assert changes.sequence is not None
        return cls(**asdict(replace(changes, table=tables[0])), tables=tables, decoded=changes.sequence, owners=owners)

    def owners_of_rows(self) -> NDArray[np.int64]:
        assert self.sequence is not None
        return self.owners if self.sequence is self.decoded else self.owners[self.decoded.searchsorted(self.sequence)]


@dataclass(frozen=True)
class SourceSettings:
    """What a connector is made from."""

    name: str
    url: str = field(repr=False)
    """Empty for a source that is chosen by its `type`."""
    selects: Callable[[str], bool]
    """Whether the table with this warehouse name is mirrored."""
    warehouse_id: str | None
    """32 hex digits that tell this warehouse from others on the same server; None before it is made."""
    tls: TlsHistory = field(default_factory=TlsHistory)
    section: SourceConfig = field(default_factory=SourceConfig)
    """The source's whole section of the config, as an instance of the class that the registry names."""
    kafka: KafkaConfig | None = None
    """The shared `[kafka]` section."""
    stored_table: Callable[[str], KnownTable | None] = lambda _: None
    """Reads a table's definition and position from its own commits, for a source that cannot be snapshotted."""
    groups: TableGroups = field(default_factory=TableGroups)


class SlotRetention(NamedTuple):
    is_lost: bool
    retained_bytes: int | None = None
    headroom_bytes: int | None = None
    """None where the server sets no limit."""


class BinlogRetention(NamedTuple):
    seconds: float | None
    """None where the server purges nothing by age."""
    now: float
    """The current time by the server's clock."""
    problem: TailraceError | None = None
    """Set if a hosted service keeps no binlogs, or hides for how long it does."""


Retention = SlotRetention | BinlogRetention


class LogReader(Protocol):
    def read(self, timeout: float) -> LogMessage:
        """Return what has arrived, waiting about `timeout` seconds at most for it; a heartbeat if nothing has.

        A batch ends between transactions whenever it can, so only a transaction over BATCH_BYTES is ever split.
        A SchemaChange comes only after a batch that ended between transactions, and the reader then goes on with the
        new definition. SchemaWidening and Blocked are only for changelog-only tables.
        """

    def acknowledge(self, position: Position) -> None:
        """Let the server forget its log up to here. Also keeps the connection alive while nothing is read."""

    def close(self) -> None:
        """Hang up, once the last acknowledgement has reached the server."""


class Source(Protocol):
    """Used by one thread at a time. Connects on first use, and raises only TailraceError."""

    def check(self) -> list[TailraceError]:
        """Return every problem with the login, grants and server settings that stops the whole source.

        Changes nothing.
        """

    def start_stream(self) -> StreamStart:
        """Begin to follow the log from now, replacing whatever an earlier stream left on the server."""

    def verify_stream(self, identity: str, position: Position) -> None:
        """Raise DifferentServer or PositionLost unless the stream can go on from `position`."""

    def head(self) -> Position:
        """Return a position that covers every transaction committed so far, and that a reader will reach unaided."""

    def discover(self, known: Mapping[str, SourceTable]) -> Sequence[SourceTable | SchemaChange | Blocked]:
        """Describe each selected table. Changes nothing, and is cheap enough to call every few seconds.

        A table in `known` comes back as that very value for as long as its copy can go on without a re-read, or as a
        SchemaChange that may be applied at once, wherever the stream is. A known table that is left out has been
        dropped. The source's catalog is ahead of its log, so the capture acts on a drop or any other difference only
        if the log has not explained it by the time that the stream reaches the present.
        """

    def follow(self, tables: Sequence[SourceTable]) -> list[Blocked]:
        """Make the log carry exactly these discovered tables, and return those for which that cannot be done."""

    def snapshot(self, tables: Sequence[SourceTable]) -> Generator[SnapshotMessage]:
        """Read followed tables one after another: a start, rows and an end for each, or Blocked at any point.

        The start describes the table as it was read, which may differ from what was discovered.
        A changelog-only table cannot be read, and gets only a Resume or Blocked.
        """

    def begin_incremental_snapshot(self, table: SourceTable, rows: int) -> IncrementalStart | Blocked | None:
        """Prepare to read a followed table in chunks. The start describes the table as it is now.

        None for a table that needs a blocking snapshot: it has no usable key, or fits in one chunk of `rows`.
        """

    def chunk(self, table: SourceTable, after: str | None, rows: int) -> Generator[ChunkMessage]:
        """Read on from a cursor, in one short transaction: at most `rows` rows or about CHUNK_BYTES, then an end.

        The log's reader stays open meanwhile, and will reach the end's high watermark unaided. Yields nothing if the
        table is locked just now or is no longer as described; the log or `discover` must then bring the change to
        light. The snapshot may have been begun by another process.
        """

    def tail(
        self, position: Position, tables: Sequence[SourceTable], copied: Mapping[str, Position] | None = None
    ) -> LogReader:
        """Read the log after `position`. Rows that do not fit their entry in `tables` become an UnloggedChange.

        `copied` has, by table, transactions that its copy and its definition already reflect.
        """

    def retention(self) -> Retention | None:
        """Return the limit on how long the server keeps its log for us, where it can tell. Changes nothing."""

    def teardown(self, identity: str | None = None) -> list[str]:
        """Remove what this warehouse made on the server, and name each thing removed.

        `identity` is that of the last stream, which may have been started under another config.
        """

    def close(self) -> None:
        """Hang up. It is safe to call this on a source that never connected."""


@runtime_checkable
class Forking(Protocol):
    """A source whose log can fork, after which the same position means other transactions on each branch."""

    def rejoin(self, state: StreamState) -> Sequence[RereadRequired | IdentityChange]:
        """Take the stream up on the server that `verify_stream` has just accepted. Only the capture calls this.

        Return the messages that must come before any other, or raise PositionLost if a table is past the fork.
        """


@runtime_checkable
class Partitioned(Protocol):
    """A source that may describe a table with a `stale` part."""

    def snapshot_part(self, table: SourceTable) -> Generator[SnapshotMessage]:
        """Read only the stale part: a start, rows and an end, as in `snapshot`. It may be left open between messages.

        Yields nothing if the part cannot be read just now, or the table is no longer as described.
        """


@runtime_checkable
class FindsRows(Protocol):
    """A source whose rows can be looked up. Without this, a `where` that needs left-out values causes a re-read."""

    def rows_by_key(self, table: SourceTable, keys: pa.RecordBatch, size: int) -> list[pa.RecordBatch] | None:
        """Read the rows that have these keys now, which is no earlier than all that the log's reader has returned.

        It stops once it has more than `size` bytes. Return None if the table cannot be read just now, or if it has
        changed by more than new columns at its end.
        """


@runtime_checkable
class AwaitsLog(Protocol):
    """A source whose `discover` holds something back until the log has had the chance to explain it."""

    @property
    def awaited(self) -> Set[Position]:
        """Schema discovery must run again when the stream has passed any of these."""


@runtime_checkable
class Selecting(Protocol):
    """A source that leaves out tables which the config's patterns match. Their copies are kept, as with `exclude`."""

    @property
    def unselected(self) -> Set[str]:
        """Those tables, as of the last `discover`."""


@runtime_checkable
class ShowsLoad(Protocol):
    def is_busy(self, seconds: float) -> bool:
        """Watch the server for about this long, and return whether another client ran a statement."""


class PassedOver(NamedTuple):
    """A table that needs a snapshot of its own, because it is not small or something is in the way."""

    table: str


@runtime_checkable
class ReadsSideBySide(Protocol):
    """A source that can read rows over several connections at once. If the server refuses some, it uses fewer."""

    def small_tables(
        self, tables: Sequence[SourceTable], rows: int, connections: int
    ) -> Generator[WholeTable | PassedOver]:
        """Take blocking snapshots of those followed tables that fit in one chunk, in few round trips for each.

        The log's reader is closed until the generator is. It yields something for at least one table, and the capture
        asks again for those that it leaves out.
        """

    def split_chunk(
        self, table: SourceTable, after: str | None, rows: int, connections: int
    ) -> Generator[ChunkMessage]:
        """Like `Source.chunk`, but read the chunk as adjoining ranges of the key, each of at most `rows` rows."""

    def release_connections(self) -> None:
        """Close the connections that `split_chunk` has kept for the next chunk."""
