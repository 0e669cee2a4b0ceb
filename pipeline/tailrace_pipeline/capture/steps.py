"""What the capture can do next. The scheduler picks one of these, and the capture carries it out."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.base.timers import Deadline
from tailrace.stream.lifecycle import IncrementalProgress, InIncrementalSnapshot
from tailrace.stream.messages import SourceTable
from tailrace.stream.state import KnownTable
from tailrace.warehouse.signals import Signal


@dataclass(frozen=True)
class Discover:
    """Compare the source's catalog with what the stream knows."""


@dataclass(frozen=True)
class Snapshot:
    """Start the snapshots of these tables. It always comes directly after `Discover`."""

    tables: Sequence[SourceTable]
    may_start_incremental: bool
    """False while an incremental snapshot is under way, as there is one at a time."""


@dataclass(frozen=True)
class Chunk:
    """Read the next chunk of an incremental snapshot, or end it."""

    known: KnownTable
    phase: InIncrementalSnapshot


@dataclass(frozen=True)
class ReadPart:
    """Go on with the read of a table's stale part, or begin one."""


@dataclass(frozen=True)
class Verify:
    """Read the next part of a table, for the apply side to compare with its copy."""

    signal: Signal
    known: KnownTable
    """The table as it was when the comparison began. Any change to it cancels the comparison."""
    progress: IncrementalProgress | None = None
    """How far the table has been read. None until the reading starts."""
    deadline: Deadline | None = None
    """When to give up on the next chunk, if the table stays locked."""
    unread: Sequence[str] = ()
    """Of a merged table, the shards that have yet to be read."""


@dataclass(frozen=True)
class Tail:
    """Read the log."""

    timeout: float


@dataclass(frozen=True)
class Flush:
    """Wait until all that was sent is durable.

    A catch-up does this before it finishes, because a commit may reveal that a table needs a re-read.
    """


@dataclass(frozen=True)
class Finish:
    """The capture has caught up."""


Step = Discover | Snapshot | Chunk | ReadPart | Verify | Tail | Flush | Finish
