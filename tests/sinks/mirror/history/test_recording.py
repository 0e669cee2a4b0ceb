"""Seeded streams through a Mirror that keeps a history, against the changes that the model made."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from tailrace.base import failpoints
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import DELETE, INSERT, ChangeBatch, Truncate
from tailrace.stream.source_commits import SourceCommits
from tailrace.warehouse.history import replay
from tailrace_sinks.mirror.merge import row_buffer, stored_rows
from tailrace_sinks.mirror.merge.history import logged_rows, truncates
from tests.sinks.mirror.history.replay import Stored
from tests.sinks.mirror.model import COLUMNS, OF_A_TEST, MirrorRig, Model, after, rows_as_bag
from tests.sinks.mirror.simulation import Crash, Simulation
from tests.sinks.mirror.variants import KEYS, LAYOUTS, shrink_limits

ON = "history = true\n"
SECOND = 10**6
START = 1_800_000_000 * SECOND


def shrink_all(monkeypatch):
    shrink_limits(monkeypatch)
    monkeypatch.setattr(row_buffer, "_SMALL_BYTES", 1000)
    monkeypatch.setattr(truncates, "_SPILL_BYTES", 1000)
    monkeypatch.setattr(stored_rows, "_SPILL_BYTES", 1000)
    monkeypatch.setattr(logged_rows, "_WORTH_A_THREAD_BYTES", 500)
    monkeypatch.setattr(replay, "_BATCH_ROWS", 3)


def stamped(events, number, time=None, is_whole=True):
    """A batch of transaction `number`, which commits that many seconds after START unless `time` says otherwise."""
    numbered = []
    end = 0
    for event in events:
        size = 1 if isinstance(event, Truncate) else len(event.rows)
        numbered.append(replace(event, sequence=end if isinstance(event, Truncate) else np.arange(end, end + size)))
        end += size
    zero = np.zeros(1, np.int64)
    time = START + SECOND * (number if time is None else time)
    commits = SourceCommits(zero, end, zero + time, ["log:"], zero, zero + number, "decimal")
    return ChangeBatch(numbered, after(number) if is_whole else None, time / SECOND, commits)


def snapshot_of(model):
    start, *rest = model.snapshot()
    return replace(start, read_at=START + SECOND * model.last), *rest


def row(id_, code=None):
    return dict.fromkeys(COLUMNS) | {"id": id_, "code": code}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(32))
@pytest.mark.sample(0, 7, 18)
def test_each_change_is_kept_once_through_crashes(seed, tmp_path, monkeypatch):
    model = Model(seed, KEYS[seed % 4], whole_before=bool(seed & 16))
    if seed % 3 != 1:
        shrink_all(monkeypatch)
    rig = MirrorRig(tmp_path, ON + LAYOUTS[seed // 4 % 4])
    rig.send(*snapshot_of(model))
    log = {}
    states = {0: rows_as_bag([])}

    def crash(name):
        if name in ("log-entry", "all-files", "table-commit", "source-checkpoint") and model.random.random() < 0.15:
            raise Crash

    def catch_up():
        for number in range(rig.mirror.checkpoint.position.next_offset("log"), model.last + 1):
            cut = model.random.randint(0, len(log[number]))
            rig.send(stamped(log[number][:cut], number, is_whole=False), stamped(log[number][cut:], number))
        rig.commit()

    for _ in range(8):
        for _ in range(model.random.randint(1, 6)):
            events = model.transaction(truncates=0.04)
            log[model.last] = events
            states[model.last] = rows_as_bag(model.rows)
        with monkeypatch.context() as patch:
            patch.setattr(failpoints, "observer", crash)
            for attempt in itertools.count():
                try:
                    if attempt:
                        rig.restart(may_have_zombie=bool(seed & 2))
                    catch_up()
                    break
                except Crash:
                    pass

    rig.assert_holds(model.rows)
    stored = Stored(rig)
    stored.assert_replays()
    for number, rows in states.items():
        assert stored.replayed(until=START + number * SECOND) == rows, f"after transaction {number}"
    changes = stored.changes("_transaction", "_is_snapshot")
    assert not any(is_snapshot for _, _, is_snapshot in changes)
    for number, events in log.items():
        new_images = [event for event in events if not isinstance(event, Truncate) and event.operations[-1] != DELETE]
        assert sum(op in "cu" and name == f"log:{number}" for op, name, _ in changes) == len(new_images)
    assert stored.history.periods == [(START, None)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.sample(10)
def test_it_replays_to_the_table_through_snapshots_under_writes(seed, tmp_path, monkeypatch):
    model = Model(seed, KEYS[[0, 1, 0, 3][seed % 4]], whole_before=bool(seed & 4))
    while len(model.rows) < 12:
        model.transaction(truncates=0)
    if seed % 5 == 0:
        shrink_all(monkeypatch)
    rig = Simulation(tmp_path, model, monkeypatch, ON + LAYOUTS[seed % 3], replays=bool(seed & 8))
    for _ in range(2):
        rig.sync(writes=10, crash_rate=0.1)
        rig.sync()
        assert rig.state.state is State.STREAMING
        rig.assert_holds(model.rows)
        stored = Stored(rig)
        stored.assert_replays()
        assert stored.history.state.is_complete
        for _ in range(5):
            model.transaction(truncates=0)
        rig.signals.ask(["t"], OF_A_TEST)


@pytest.mark.parametrize("key", KEYS[::3])
def test_after_a_time_without_it_only_the_difference_is_recorded(key, tmp_path, monkeypatch):
    shrink_all(monkeypatch)
    model = Model(3, key)
    rig = MirrorRig(tmp_path, ON)
    rig.send(*snapshot_of(model))
    for options in ("", ON):
        rig.commit(*(stamped(model.transaction(truncates=0), model.last) for _ in range(12)))
        if not options:
            left_at = rows_as_bag(model.rows)
            count = len(Stored(rig).rows)
        rig = MirrorRig(tmp_path, options)
    stored = Stored(rig)
    stored.assert_replays()
    now = rows_as_bag(model.rows)
    assert len(stored.rows) - count == (left_at - now).total() + (now - left_at).total() > 0
    assert set(stored.rows["_is_snapshot"][count:].to_pylist()) == {True}
    assert stored.history.periods == [(START, START + 12 * SECOND), (START + 24 * SECOND, None)]


def test_a_commit_time_that_goes_back_keeps_its_place(tmp_path):
    model = Model(0)
    rig = MirrorRig(tmp_path, ON)
    rig.send(*snapshot_of(model))
    for number, time in enumerate([5, 9, 7, 9, 10], 1):
        model.last = number
        rig.commit(stamped([model.changes((INSERT, row(number), ()))], number, time))
        rig.restart()
    rows = Stored(rig).changes("id", "_source_time", "_tailrace_clock")
    seconds = [(id_, *(it.timestamp() - START / SECOND for it in times)) for _, id_, *times in rows]
    assert seconds == [(1, 5, 5), (2, 9, 9), (3, 7, 9), (4, 9, 9), (5, 10, 10)]


def test_the_order_across_tables_survives_a_crash_between_their_commits(tmp_path, monkeypatch):
    model = Model(0)
    rig = MirrorRig(tmp_path, ON)
    for name in "tu":
        start, end = snapshot_of(model)
        rig.send(replace(start, table=replace(model.table, name=name)), replace(end, table=name))
    batches = []
    for number, name in enumerate("tututu", 1):
        model.last = number
        batches.append(stamped([replace(model.changes((INSERT, row(number), ())), table=name)], number))

    def crash(name):
        if name == "table-commit":
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr("tailrace_sinks.mirror.side_by_side._MAX_TABLES", 1)
        patch.setattr(failpoints, "observer", crash)
        with pytest.raises(Crash):
            rig.commit(*batches)
    assert (len(Stored(rig, "t").rows), len(Stored(rig, "u").rows)) == (3, 0)
    rig.restart()
    rig.commit(*batches)
    changes = [change for name in "tu" for change in Stored(rig, name).changes("_sequence", "id")]
    assert [id_ for _, _, id_ in sorted(changes)] == [1, 2, 3, 4, 5, 6]
