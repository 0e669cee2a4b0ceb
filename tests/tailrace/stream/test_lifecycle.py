"""The transition function, and the state that users see."""

import itertools
from typing import get_args

import pyarrow as pa
import pytest

from tailrace.catalog.source_progress import TableStatus
from tailrace.stream.lifecycle import (
    BlockedByError,
    Event,
    InBlockingSnapshot,
    IncrementalProgress,
    InIncrementalSnapshot,
    MissedChanges,
    NeedsSnapshot,
    PausedByRestore,
    Pending,
    Phase,
    Preparing,
    Restarted,
    Restored,
    State,
    Status,
    Streaming,
    effective_status,
    follows_log,
    transition,
)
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
    SourceTable,
    StreamStart,
)
from tailrace.stream.positions import Position
from tailrace.stream.reasons import ALTERED_DURING_SNAPSHOT, Cause, Reason

TABLE = SourceTable("t", pa.schema({"id": pa.int64()}), ("id",))
AT = Position.before("log", 5)
FIRST = Reason("first", Cause.RESYNC)
LATER = Reason("later")

PENDING = Pending(FIRST)
BLOCKING = InBlockingSnapshot(FIRST)
OUTDATED = InBlockingSnapshot(FIRST, LATER)
INCREMENTAL = InIncrementalSnapshot(FIRST)
STREAMING = Streaming()
BLOCKED = BlockedByError("error", "fix")
RESTORED = PausedByRestore(Reason("restored"), "resync")
PHASES = [PENDING, BLOCKING, OUTDATED, INCREMENTAL, STREAMING, BLOCKED, RESTORED]

BLOCK = Blocked("t", "error", "fix")
END = SnapshotEnd("t", AT, AT)
ALTER = SchemaChange(TABLE, TABLE, {name: name for name in TABLE.schema.names})
REREAD = RereadRequired("t", "later")
STARTS = [SnapshotStart(TABLE), IncrementalStart(TABLE, AT), Resume(TABLE, AT), Preparing(LATER)]
EVENTS = [
    *STARTS,
    *(END, ChunkEnd("t", "1", AT), IncrementalEnd("t"), BLOCK, ALTER, REREAD, StreamStart("server", AT)),
    *(MissedChanges(LATER), NeedsSnapshot(LATER), Restarted(), Restored(LATER, "resync")),
]
PAIRS = list(itertools.product(PHASES, EVENTS))


def test_the_samples_cover_every_phase_and_event():
    assert (set(map(type, PHASES)), set(map(type, EVENTS))) == (set(get_args(Phase)), set(get_args(Event)))


@pytest.mark.parametrize(
    ("phase", "event", "expected"),
    [
        (PENDING, SnapshotStart(TABLE, reason="first", cause=Cause.RESYNC), BLOCKING),
        (STREAMING, IncrementalStart(TABLE, AT, reason="first", cause=Cause.RESYNC), INCREMENTAL),
        (BLOCKING, MissedChanges(LATER), OUTDATED),
        (OUTDATED, END, Pending(LATER)),
        (OUTDATED, Restarted(), PENDING),
        (BLOCKING, REREAD, PENDING),
        (BLOCKING, ALTER, PENDING),
        (BLOCKING, NeedsSnapshot(LATER), Pending(LATER)),
        (OUTDATED, BLOCK, BlockedByError("error", "fix", FIRST)),
        (PENDING, BLOCK, BlockedByError("error", "fix", FIRST)),
        (INCREMENTAL, BLOCK, BLOCKED),
        (INCREMENTAL, ChunkEnd("t", "1", AT), InIncrementalSnapshot(FIRST, IncrementalProgress("1", False, AT))),
        (INCREMENTAL, ChunkEnd("t", None, AT), InIncrementalSnapshot(FIRST, IncrementalProgress(None, True, AT))),
        (INCREMENTAL, ALTER, Pending(ALTERED_DURING_SNAPSHOT)),
        (STREAMING, MissedChanges(LATER), Pending(LATER)),
        (BLOCKED, REREAD, Pending(LATER)),
        (BLOCKED, StreamStart("server", AT, "later"), Pending(LATER)),
    ],
)
def test_transitions(phase, event, expected):
    assert transition(phase, event) == expected


@pytest.mark.parametrize(
    ("event", "phases"),
    [
        (MissedChanges(Reason("last")), [PENDING, OUTDATED, BLOCKED]),
        (ALTER, [PENDING, STREAMING, BLOCKED]),
        (Restarted(), [PENDING, INCREMENTAL, STREAMING, BLOCKED]),
    ],
)
def test_an_event_that_does_not_concern_a_phase_returns_that_very_object(event, phases):
    """The apply side then saves nothing, which keeps its request for a re-read."""
    assert all(transition(phase, event) is phase for phase in phases)


def test_a_table_starts_streaming_only_at_the_end_of_its_own_snapshot():
    ways = [(phase, type(event)) for phase, event in PAIRS if phase != transition(phase, event) == STREAMING]
    assert [way for way in ways if way[1] is not Resume] == [(BLOCKING, SnapshotEnd), (INCREMENTAL, IncrementalEnd)]


def test_a_table_that_has_left_the_log_comes_back_only_by_a_snapshot():
    returns = [event for phase, event in PAIRS if not follows_log(phase) and follows_log(transition(phase, event))]
    assert set(map(type, returns)) == set(map(type, STARTS))


def test_a_restored_table_stays_paused_unless_it_is_read_or_blocked():
    ends = [event for event in EVENTS if not isinstance(transition(RESTORED, event), PausedByRestore)]
    assert ends == [*STARTS, BLOCK]


@pytest.mark.parametrize("phase", [phase for phase in PHASES if phase is not OUTDATED])
def test_a_phase_comes_back_from_its_stored_form(phase):
    assert TableStatus.of(phase, None, incremental={"id": "1"} if phase is INCREMENTAL else None).phase == phase


@pytest.mark.parametrize(
    ("phase", "facts", "state"),
    [
        (STREAMING, {}, State.STREAMING),
        (STREAMING, {"is_ahead": True}, State.SNAPSHOTTING),
        (STREAMING, {"source": State.RETRYING}, State.RETRYING),
        (INCREMENTAL, {"source": State.BLOCKED}, State.NOT_RUNNING),
        (PENDING, {"source": State.NOT_RUNNING, "is_ahead": True}, State.PENDING),
        (BLOCKED, {"source": State.NOT_RUNNING}, State.BLOCKED),
        (BLOCKED, {"pause": Status(State.PAUSED)}, State.PAUSED),
        (RESTORED, {}, State.PAUSED),
        (RESTORED, {"is_resync_asked": True}, State.PENDING),
    ],
)
def test_the_state_that_users_see(phase, facts, state):
    assert effective_status(phase, **facts).state is state
