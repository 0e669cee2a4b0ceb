"""A table's lifecycle: its phases, the one function that moves it between them, and the state that users see.

The capture and the apply side each keep a phase for every table. Both get the next one from `transition`, so the same
messages lead them to the same phase. docs/internals/lifecycle.md has the overview.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from msgspec import field

from tailrace.stream.differences import differences
from tailrace.stream.messages import (
    Blocked,
    ChunkEnd,
    IncrementalEnd,
    IncrementalStart,
    RereadRequired,
    Resume,
    SchemaChange,
    SnapshotEnd,
    SnapshotStart,
    StreamStart,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import ALTERED_DURING_SNAPSHOT, WAS_BLOCKED, Reason
from tailrace.stream.wire import WireRecord


class IncrementalProgress(WireRecord, frozen=True, tag="Scan"):
    """How far an incremental snapshot has got."""

    cursor: str | None = None
    is_read: bool = False
    high_watermark: Position = field(default_factory=Position, name="ceiling")
    """The high watermark of all its chunks so far."""

    def after(self, end: ChunkEnd) -> "IncrementalProgress":
        return IncrementalProgress(end.cursor, end.cursor is None, self.high_watermark | end.high_watermark)


class Pending(WireRecord, frozen=True, tag="Pending"):
    """The table waits for a first snapshot or a re-read."""

    reason: Reason


class InBlockingSnapshot(WireRecord, frozen=True, tag="InBlockingSnapshot"):
    """The table is read in one transaction. Its changes in the log wait, and nothing is committed before the end."""

    reason: Reason
    outdated_by: Reason | None = None
    """Set once the log has missed a later change. The snapshot is still committed, but another must follow."""


class InIncrementalSnapshot(WireRecord, frozen=True, tag="InIncrementalSnapshot"):
    """The table is read in chunks, and its changes in the log are committed between them."""

    reason: Reason
    progress: IncrementalProgress = field(default_factory=IncrementalProgress)


class Streaming(WireRecord, frozen=True, tag="Streaming"):
    """The table is complete, and follows the log."""


class BlockedByError(WireRecord, frozen=True, tag="BlockedByError"):
    """The table cannot be mirrored until a person acts."""

    error: str
    remedy: str
    reason: Reason = WAS_BLOCKED
    """The reason that is given for the snapshot after the fix."""


class PausedByRestore(WireRecord, frozen=True, tag="PausedByRestore"):
    """RESTORE has put the table back, and only `resync` lets it follow its source again."""

    reason: Reason
    remedy: str


Phase = Pending | InBlockingSnapshot | InIncrementalSnapshot | Streaming | BlockedByError | PausedByRestore


@dataclass(frozen=True)
class MissedChanges:
    """The log does not show all that happened to the table, as after an `UnloggedChange`."""

    reason: Reason


@dataclass(frozen=True)
class Restarted:
    """A new capture starts, so a blocking snapshot that the last one began will never end."""


@dataclass(frozen=True)
class Preparing:
    """The apply side alters the table for an `IncrementalStart` or a `Resume`. After a crash, that must start anew."""

    reason: Reason


@dataclass(frozen=True)
class NeedsSnapshot:
    """The apply side has found that its copy cannot follow the log."""

    reason: Reason


@dataclass(frozen=True)
class Restored:
    """The apply side has come across the commit of a RESTORE."""

    reason: Reason
    remedy: str


_SnapshotEvent = SnapshotStart | SnapshotEnd | IncrementalStart | ChunkEnd | IncrementalEnd | Resume | Preparing
_Interruption = StreamStart | RereadRequired | SchemaChange | Blocked | MissedChanges | NeedsSnapshot
Event = _SnapshotEvent | _Interruption | Restarted | Restored
"""A message of the stream, or something that one side finds out by itself."""


def transition(phase: Phase, event: Event) -> Phase:
    """Return the table's next phase, which is the very same object if the event does not concern this one.

    The first case that fits decides. A table gets to `Streaming` only by the end of its own snapshot, or by a `Resume`.
    """
    match phase, event:
        case _, SnapshotStart(reason=text, cause=cause):
            return InBlockingSnapshot(Reason(text, cause))
        case _, Preparing(reason):
            return InBlockingSnapshot(reason)
        case _, IncrementalStart(reason=text, cause=cause):
            return InIncrementalSnapshot(Reason(text, cause))
        case _, Resume():
            return Streaming()
        case _, Restored(reason, remedy):
            return PausedByRestore(reason, remedy)
        case InBlockingSnapshot(reason), Blocked(_, error, remedy):
            return BlockedByError(error, remedy, reason)
        case _, Blocked(_, error, remedy):
            return BlockedByError(error, remedy, reason_to_reread(phase) or WAS_BLOCKED)

        case PausedByRestore(), _:
            return phase
        case _, StreamStart(reason=text):
            return Pending(Reason(text))
        case _, NeedsSnapshot(reason):
            return Pending(reason)

        case InBlockingSnapshot(_, outdated_by), SnapshotEnd():
            return Pending(outdated_by) if outdated_by else Streaming()
        case InBlockingSnapshot(reason, None), MissedChanges(missed):
            return InBlockingSnapshot(reason, missed)
        case InBlockingSnapshot(reason), RereadRequired() | SchemaChange() | Restarted():
            return Pending(reason)  # The snapshot has committed nothing, so its reason still applies.

        case InIncrementalSnapshot(reason, progress), ChunkEnd() as end:
            return InIncrementalSnapshot(reason, progress.after(end))
        case InIncrementalSnapshot(), IncrementalEnd():
            return Streaming()
        case InIncrementalSnapshot(), SchemaChange(earlier, table, columns, keeps_columns=False):
            text = ": ".join(filter(None, [ALTERED_DURING_SNAPSHOT.text, differences(earlier, table, columns)]))
            return Pending(Reason(text, ALTERED_DURING_SNAPSHOT.cause))

        case Streaming() | InIncrementalSnapshot(), MissedChanges(reason):
            return Pending(reason)
        case _, RereadRequired(reason=text, cause=cause):
            return Pending(Reason(text, cause))
    return phase


def reason_to_reread(phase: Phase) -> Reason | None:
    """Return why the table needs a snapshot that has yet to start, or None if it follows the log."""
    if isinstance(phase, (Streaming, InIncrementalSnapshot)):
        return None
    return phase.outdated_by if isinstance(phase, InBlockingSnapshot) else phase.reason


def follows_log(phase: Phase) -> bool:
    """Whether the stream must carry the table's changes."""
    return reason_to_reread(phase) is None


class State(StrEnum):
    """The word that users see for a table, a source or a sink."""

    PENDING = "pending"
    SNAPSHOTTING = "snapshotting"
    STREAMING = "streaming"
    BLOCKED = "blocked"
    PAUSED = "paused"
    """Stored only for the pause that RESTORE makes. A person's pause is a row of its own in the catalog."""
    RETRYING = "retrying"
    NOT_RUNNING = "not running"
    """These two describe the process that does the work. They are shown, and never stored for a table."""


class Status(NamedTuple):
    state: State
    reason: str = ""
    remedy: str = ""


def effective_status(
    phase: Phase,
    *,
    source: State = State.STREAMING,
    pause: Status | None = None,
    is_resync_asked: bool = False,
    is_ahead: bool = False,
) -> Status:
    """Return what users are shown for a table. With the phase alone, it is also what the catalog stores.

    `source` is the state of the table's source, and `pause` a person's pause of either. A table `is_ahead` until the
    stream has passed the high watermark of its snapshot.
    """
    if pause:
        return pause
    match phase:
        case Pending(reason):
            return Status(State.PENDING, reason.text)
        case BlockedByError(error, remedy):
            return Status(State.BLOCKED, error, remedy)
        case PausedByRestore() if is_resync_asked:
            return Status(State.PENDING, "it was resumed")
        case PausedByRestore(reason, remedy):
            return Status(State.PAUSED, reason.text, remedy)
        case InBlockingSnapshot(reason) | InIncrementalSnapshot(reason):
            working = Status(State.SNAPSHOTTING, reason.text)
        case Streaming() if is_ahead:
            working = Status(State.SNAPSHOTTING, "the log has yet to pass the end of its snapshot")
        case Streaming():
            working = Status(State.STREAMING)
    if source is State.STREAMING:
        return working
    unfinished = "Its snapshot is unfinished, so a query may see it at another position than the other tables."
    state = State.RETRYING if source is State.RETRYING else State.NOT_RUNNING
    return Status(state, unfinished if working.state is State.SNAPSHOTTING else "")
