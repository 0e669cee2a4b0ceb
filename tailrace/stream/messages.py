"""The messages of a source's ordered stream, which the capture produces and the apply side consumes.

Sinks never see these messages. They read the tables' change feeds instead.
"""

from collections.abc import Mapping, Sequence
from typing import Final, Literal

import numpy as np
import pyarrow as pa
from msgspec import field
from numpy.typing import NDArray

from tailrace.stream.conditions import Condition
from tailrace.stream.positions import Position, TransactionId
from tailrace.stream.reasons import Cause
from tailrace.stream.source_commits import SourceCommit, SourceCommits
from tailrace.stream.wire import WireRecord

# A `tag` and a field's `name=` are the names under which a message is stored in Kafka. Some differ from the Python
# names because release 0.1.0 wrote them that way, and its messages must still be read. Never change them.

# The values of `RowChanges.operations`. They are plain integers, because kernels use them.
INSERT: Final = 0
UPDATE: Final = 1
"""The row after an update. Unless an UPDATE_BEFORE row comes directly before it, its key did not change."""
UPDATE_BEFORE: Final = 2
DELETE: Final = 3

Equality = Literal["exact", "padded", "folded"]
"""How a source compares text: exactly, ignoring trailing spaces, or also ignoring letter case and accents."""


class Partitioning(WireRecord, frozen=True, tag="Partitioning"):
    """How the source divides a table. It is remembered because a dropped partition takes its bounds with it."""

    columns: tuple[str, ...]
    bounds: str
    """In a form that only the connector reads. It is empty if one of the columns is hidden. Holds row values."""


class StalePart(WireRecord, frozen=True, tag="StalePart"):
    """A part of a table that must be read again, while the rest of the table goes on following the log."""

    rows: Condition
    """The copy's rows that may be wrong. The log's changes to such rows are not applied."""
    partitions: tuple[str, ...]
    """Where the source has exactly those rows, in a form that only the connector reads."""
    reason: str
    is_unvalidated: bool = False
    """Whether the source took rows into these partitions without checking that they lie within the bounds."""


class SourceTable(WireRecord, frozen=True, tag="SourceTable"):
    name: str
    """The table's name in the warehouse."""
    schema: pa.Schema
    """Types as in docs/reference/types.md; every field is nullable."""
    key: tuple[str, ...]
    """Columns that are unique after every single row change. If there are none, equal rows are told apart by count."""
    definition: str = ""
    """Whatever else the connector must remember to notice that the table changed. Stored in clear."""
    changelog_prefix: str = field(default="", name="own_log")
    """Set only for a changelog-only table, whose source has a log of its changes but no rows to read.

    The origins of the table's transactions start with this text, and those of other tables do not. Such a log may lack
    its start or repeat itself, so an UPDATE is an upsert, and a DELETE may find no row.
    """
    partitioning: Partitioning | None = None
    stale: StalePart | None = None
    """These two hold row values, and are stored encrypted."""

    def own_part(self, position: Position) -> Position:
        return Position(tuple(span for span in position.spans if span.origin.startswith(self.changelog_prefix)))


class RowChanges(WireRecord, frozen=True, tag="RowChanges"):
    """Row images of one table, in log order and in the schema of its last snapshot or schema change."""

    table: str
    rows: pa.RecordBatch
    operations: NDArray[np.uint8]
    origin: str
    transactions: NDArray[np.int64]
    """For each row, its transaction's number within `origin`."""
    whole_before: bool
    """True if every UPDATE has its UPDATE_BEFORE, and all old images hold every column rather than only the key.

    It is always true for a table without a key.
    """
    unchanged: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """By column, the UPDATE rows whose value was left out because it stayed the same. Never a key column."""
    adjusted: Mapping[str, int] = field(default_factory=dict)
    """By column, how many values were clamped or made NULL to fit their type."""
    sequence: NDArray[np.int64] | None = None
    """Each image's place in the log's order, among the batch's changes of all tables. The numbers rise, with gaps.

    It may be missing from a batch that has no `commits`.
    """
    has_parents: bool = True
    """False if no foreign-key action can reach the table, so that a commit need not keep the rows' `sequence`."""
    are_upserts: bool = False
    """Set if a `where` could not tell which of these rows the table has. A DELETE may then find no row.

    An UPDATE with `unchanged` values is skipped if the table lacks its row. An INSERT may have `unchanged` values too.
    It holds what the source had for them a little later, which is used only if the table lacks the row.
    """


class ForeignKeyLink(WireRecord, frozen=True, tag="Link"):
    """A foreign key whose actions the log leaves out. Its columns have the same types on both sides."""

    parent: str
    """Empty for a table that is not mirrored."""
    referenced: tuple[str, ...]
    child: str
    columns: tuple[str, ...]
    on_delete: str
    on_update: str
    """The two rules, as SQL spells them. Only CASCADE and SET NULL change rows."""
    equality: Equality = "exact"
    labels: int = 0
    """How many of the first columns name a shard of a merged table. They match exactly, and no action changes them."""


class Cascade(WireRecord, frozen=True, tag="Cascade"):
    """Parent rows were deleted, or their referenced values changed, so the link's action ran on their child rows."""

    link: ForeignKeyLink
    onward: tuple[ForeignKeyLink, ...]
    """The links that this action may set off in turn. They form no cycle, except for a table that refers to itself."""
    old: pa.RecordBatch
    new: pa.RecordBatch | None
    """The parents' new values, row for row with `old`. None if the parents were deleted."""
    origin: str
    transactions: NDArray[np.int64]
    sequence: NDArray[np.int64]
    """For each parent row, the number in `RowChanges.sequence` of the row after which its action ran."""

    @property
    def table(self) -> str:
        return self.link.child


class Truncate(WireRecord, frozen=True, tag="Truncate"):
    table: str
    transaction: TransactionId
    part: Condition | None = None
    """Set if only the rows that meet this condition are gone."""
    sequence: int = 0
    """Its place among the numbers of `RowChanges.sequence`."""


class UnloggedChange(WireRecord, frozen=True, tag="Unexplained"):
    """The transaction changed the table in a way that the log's rows do not show, so it must be re-read."""

    table: str
    transaction: TransactionId
    reason: str
    committed_at: int | None = None
    """In microseconds since 1970. It is needed only if the batch's `commits` may lack the transaction."""


class ChangeBatch(WireRecord, frozen=True, tag="ChangeBatch"):
    """A stretch of the log. Without events it is a heartbeat."""

    events: Sequence[RowChanges | Truncate | UnloggedChange | Cascade]
    """The cascades come first. The other events follow, in log order for each table."""
    position: Position | None
    """The position after this batch. None if its last transaction is so large that it goes on in the next batch."""
    timestamp: float | None = None
    """The source's time up to which `position` is complete, in seconds since 1970, where known."""
    commits: SourceCommits | None = None
    """The transactions of the events. A heartbeat may lack them, as do the messages of release 0.1.0."""


class SnapshotStart(WireRecord, frozen=True, tag="SnapshotStart"):
    """A blocking snapshot reads a table in one transaction. Batches of the log may come between its rows."""

    table: SourceTable
    estimated_rows: int | None = None
    reason: str = ""
    position: Position = field(default_factory=Position)
    """The snapshot's low watermark, which `SnapshotEnd` repeats. It covers all that the stream has carried so far."""
    cause: Cause = Cause.OTHER
    logs_old_rows: bool = False
    """Whether the table's changes are expected to come with whole old rows, so that it needs no row cache."""
    read_at: int | None = None
    """The rows show nothing that the source committed after this time, in microseconds since 1970 by its clock."""
    keeps: Condition | None = None
    """Set for a snapshot without rows, which leaves the stored rows that meet this condition. Those are read later."""


class SnapshotRows(WireRecord, frozen=True, tag="SnapshotRows"):
    table: str
    rows: pa.RecordBatch
    adjusted: Mapping[str, int] = field(default_factory=dict)
    filtered_out: int = 0
    """How many more rows were read, but did not match the table's `where`."""


class SnapshotEnd(WireRecord, frozen=True, tag="SnapshotEnd"):
    """Ends a blocking snapshot. Its rows hold every transaction of `position`, and none outside `high_watermark`.

    The transactions between the two are replayed over the rows. The two positions are equal for an exact snapshot,
    which a table without a key needs.
    """

    table: str
    position: Position
    high_watermark: Position = field(name="ceiling")


class WholeTable(WireRecord, frozen=True, tag="WholeTable"):
    """A blocking snapshot that is small enough to be held in memory."""

    start: SnapshotStart
    rows: Sequence[SnapshotRows]
    end: SnapshotEnd

    @property
    def size(self) -> int:
        return sum(part.rows.nbytes for part in self.rows)


class SmallTables(WireRecord, frozen=True, tag="SmallTables"):
    """The first snapshots of several tables. They come in one message, so that they can be committed side by side."""

    tables: Sequence[WholeTable]
    waiting: int = 0
    """How many other tables wait for their first snapshot."""


class IncrementalStart(WireRecord, frozen=True, tag="ScanStart"):
    """An incremental snapshot reads a keyed table in chunks. The table follows the log after `position` meanwhile.

    `table` describes it as of `position`, which covers all that the stream has carried so far.
    """

    table: SourceTable
    position: Position
    estimated_rows: int | None = None
    reason: str = ""
    cause: Cause = Cause.OTHER
    logs_old_rows: bool = False


class ChunkEnd(WireRecord, frozen=True, tag="ChunkEnd"):
    """Ends the SnapshotRows of one chunk. They hold every transaction before them in the stream, and none outside
    `high_watermark`; those between are replayed over them."""

    table: str
    cursor: str | None
    """Where the next chunk starts, in a form that only the connector reads. None after the last. Holds row values."""
    high_watermark: Position = field(name="ceiling")
    read_at: int | None = None
    """As in `SnapshotStart`."""


class IncrementalEnd(WireRecord, frozen=True, tag="ScanEnd"):
    """Ends an incremental snapshot, after its last high watermark. Rows that no chunk or change showed are deleted."""

    table: str


class VerifyPart(WireRecord, frozen=True, tag="Check"):
    """Part of a snapshot that is only compared with the table. A blocking one also ends with an IncrementalEnd."""

    part: SnapshotStart | IncrementalStart | SnapshotRows | SnapshotEnd | ChunkEnd | IncrementalEnd
    shards: Condition | None = None
    """A merged table is compared in several blocking snapshots. Each end says here which shards it has read."""
    goes_on: bool = False
    """Set on the start of each of those snapshots but the first."""


class PartRead(WireRecord, frozen=True, tag="PartRead"):
    """A message of a blocking snapshot of only the table's stale part. The rest of the table streams meanwhile.

    The end comes once the stream has passed its high watermark. A SchemaChange then ends the part's staleness.
    """

    message: SnapshotStart | SnapshotRows | SnapshotEnd
    shards: Condition | None = None
    """At the end of a read of a merged table, the shards that were read whole. The others stay stale."""


class SignalAck(WireRecord, frozen=True, tag="Receipt"):
    """The capture has done its part for this signal, and all the messages for it came before this one."""

    signal: str = field(name="errand")


class RereadRequired(WireRecord, frozen=True, tag="Outdated"):
    """The table stops following the log, and waits for a re-read."""

    table: str
    reason: str
    cause: Cause = Cause.OTHER


class SchemaChange(WireRecord, frozen=True, tag="Alteration"):
    """The table has another definition or name from here on, and its stored rows can be converted without a re-read.

    This message comes between transactions. The key consists of the same columns as before.
    """

    earlier: SourceTable
    table: SourceTable
    """The new definition. It has a new name only if the source no longer has a table of the earlier name."""
    columns: Mapping[str, str]
    """For each column that keeps its values, its earlier name; `conversions.keeps_values` holds for the two types.
    Any other column is new. The apply side hashes the values of one that `table` newly hashes, and drops those of one
    that it no longer hashes."""
    position: Position = field(default_factory=Position)
    """The stream's position just after the DDL statement. It is empty if the source does not log DDL."""
    defaults: pa.RecordBatch | None = None
    """One row, with the value that new columns have in all existing rows, under their names and types in `table`.

    A new column that it lacks is NULL in those rows. These are row values, so they must never be stored in clear.
    """
    removed: Condition | None = None
    """The rows that left the table with their partitions, by the columns of `earlier`."""
    keeps_columns: bool = False
    """Whether the name and the columns stay just as they were, so that an incremental snapshot can go on."""
    commit: SourceCommit | None = None
    """The DDL statement's own commit, if the source logs DDL."""


class Resume(WireRecord, frozen=True, tag="Resume"):
    """Replaces the snapshot of a changelog-only table.

    The table keeps its rows, and follows its log from `position`.
    """

    table: SourceTable
    position: Position

    def rewind(self, stream: Position) -> Position:
        """Return the stream's position with this table's part set back to where the table stopped.

        The stream may have moved past that point while the table was not following its log.
        """
        return Position.of({*stream.spans} - {*self.table.own_part(stream).spans}) | self.position


class SchemaWidening(WireRecord, frozen=True, tag="Redefinition"):
    """A changelog-only table keeps its rows, and has this definition from now on. Columns are only added or widened."""

    table: SourceTable


class Blocked(WireRecord, frozen=True, tag="Blocked"):
    """The table cannot be mirrored until a person acts. Ends its snapshot, if one is under way."""

    table: str
    reason: str
    remedy: str


class StreamStart(WireRecord, frozen=True, tag="StreamStart"):
    """The stream starts afresh in the server's log. Positions from before this message no longer mean anything."""

    identity: str
    """Tells this database from any other, in a form that only the connector reads."""
    position: Position
    reason: str = "the log was joined afresh"


class IdentityChange(WireRecord, frozen=True, tag="IdentityChange"):
    """The stream goes on under another identity, as after a failover. Its positions keep their meaning."""

    identity: str


class CapturedTables(WireRecord, frozen=True, tag="Inventory"):
    """The selected tables that the source has now. Any other table has left the stream."""

    tables: tuple[str, ...]
    dropped: tuple[str, ...] = ()
    """The tables that are still selected, but have left the stream because the source no longer has them."""
    unselected: tuple[str, ...] = ()
    """The tables that the capture's config or the source leaves out. A processor's config may still select them."""


SnapshotMessage = SnapshotStart | SnapshotRows | SnapshotEnd | Resume | Blocked
ChunkMessage = SnapshotRows | ChunkEnd | Blocked
LogMessage = ChangeBatch | SchemaChange | SchemaWidening | Blocked
IncrementalMessage = IncrementalStart | ChunkEnd | IncrementalEnd
Message = (
    StreamStart
    | IdentityChange
    | CapturedTables
    | RereadRequired
    | SnapshotMessage
    | SmallTables
    | IncrementalMessage
    | VerifyPart
    | PartRead
    | SignalAck
    | LogMessage
)
