"""The capture's state and the real apply side, fed the same random messages, agree on the table's phase."""

import random

import pytest
from msgspec.structs import replace

from tailrace.catalog.source_progress import TableStatus
from tailrace.stream.lifecycle import InBlockingSnapshot, InIncrementalSnapshot, PausedByRestore, Phase, follows_log
from tailrace.stream.messages import (
    Blocked,
    ChangeBatch,
    ChunkEnd,
    IncrementalEnd,
    IncrementalStart,
    RereadRequired,
    SchemaChange,
    SnapshotEnd,
    SnapshotStart,
    StreamStart,
    UnloggedChange,
)
from tailrace.stream.positions import TransactionId
from tailrace.stream.reasons import Cause
from tests.sinks.mirror.model import MirrorRig, Model, after

TABLE = Model(0).table


def next_message(dice, state, number):
    """Any that a capture could send in this state."""
    phase = state.phase_of("t")
    position = state.position
    why = {"reason": f"reason {number}", "cause": dice.choice(list(Cause))}
    choices = [
        ChangeBatch([UnloggedChange("t", TransactionId("log", number), why["reason"])], after(number)),
        Blocked("t", why["reason"], "fix"),
        SchemaChange(TABLE, TABLE, {name: name for name in TABLE.schema.names}),
        RereadRequired("t", **why),
        StreamStart("identity", position, why["reason"]),
    ]
    if isinstance(phase, InBlockingSnapshot):
        start = state.tables["t"].position
        choices += [SnapshotEnd("t", start, start), choices[0]] * 3
    elif isinstance(phase, InIncrementalSnapshot):
        end = ChunkEnd("t", dice.choice([None, str(number)]), position)
        choices += [IncrementalEnd("t") if phase.progress.is_read else end] * 10
    else:
        starts = [SnapshotStart(TABLE, position=position, **why), IncrementalStart(TABLE, position, **why)]
        choices += starts * (1 if follows_log(phase) else 4)
    return dice.choice(choices)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sample(0)
def test_both_sides_reach_the_same_phase(seed, tmp_path):
    dice = random.Random(seed)
    rig = MirrorRig(tmp_path)
    rig.send(*Model(0).snapshot())
    state = rig.mirror.stream_state()
    seen = set()
    for number in range(1, 120):
        message = next_message(dice, state, number)
        state.observe(message)
        rig.commit(message)
        phase = state.phase_of("t")
        seen.add(type(phase))
        assert rig.state == TableStatus.of(phase, rig.state.complete_at, None, rig.state.incremental), message
        # What a new capture would go on from, whether it asks Kafka's state topic or the tables.
        restarted = replace(state, tables=dict(state.tables))
        restarted.restart()
        assert rig.mirror.stream_state().phase_of("t") == restarted.phase_of("t"), message
    assert seen == set(Phase.__args__) - {PausedByRestore}
