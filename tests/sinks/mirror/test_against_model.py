"""Seeded streams through the Mirror, against a plain model and against other Delta readers."""

import polars
import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder

from tailrace.stream.lifecycle import State
from tailrace.stream.messages import ChangeBatch
from testbed.compare import assert_feed_replays, bag, rows_of
from tests.sinks.mirror.model import SCHEMA, MirrorRig, Model, after, rows_as_bag
from tests.sinks.mirror.variants import KEYS, LAYOUTS, assert_feed_is_net, shrink_limits


def batches_of(model, events, number):
    """A transaction, sometimes split."""
    cut = model.random.randint(0, len(events)) if model.random.random() < 0.4 else 0
    return [*([ChangeBatch(events[:cut], None)] if cut else []), ChangeBatch(events[cut:], after(number))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(32))
@pytest.mark.sample(0, 3, 18, 21)
def test_table_and_feed_follow_the_model_through_crashes(seed, tmp_path, monkeypatch):
    model = Model(seed, KEYS[seed % 4], whole_before=bool(seed & 16))
    if model.random.random() < 0.6:
        shrink_limits(monkeypatch)
    rig = MirrorRig(tmp_path, LAYOUTS[seed // 4 % 4])
    log = {}
    states = [rows_as_bag([])]
    for _ in range(30):
        if model.last == 8:
            rig.send(*model.snapshot())
        events = model.transaction()
        log[model.last] = events
        states.append(rows_as_bag(model.rows))
        roll = model.random.random()
        first = model.last
        if roll < 0.15:
            # Also from before the checkpoint, as when a crash came between a table's commit and the checkpoint.
            rig.restart()
            first = model.random.randint(1, max(rig.mirror.checkpoint.position.next_offset("log"), 1))
        elif roll < 0.25:
            rig.send(ChangeBatch(events, None))
            rig.mirror.drop_unfinished()
        for number in range(first, model.last + 1):
            rig.send(*batches_of(model, log[number], number))
        if model.random.random() < 0.3:
            rig.commit()
    rig.commit()
    assert rig.state.state is State.STREAMING
    rig.assert_holds(model.rows)
    assert_feed_is_net(rig.changes("shop.t"), model.key)
    for version in rig.delta.log.versions():
        assert bag(rows_of(rig.sql(f"SELECT * FROM shop.t VERSION AS OF {version}"))) in states, "a split transaction"


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample(0, 1, 2)
def test_a_snapshot_that_overlaps_the_log_converges(seed, tmp_path):
    model = Model(seed, KEYS[seed % 2])
    rig = MirrorRig(tmp_path)
    log = [ChangeBatch(model.transaction(), after(model.last)) for _ in range(20)]
    rig.send(*model.snapshot(position=after(8)))
    log += [ChangeBatch(model.transaction(), after(model.last)) for _ in range(8)]
    for batch in log:
        rig.commit(batch)
    assert rig.state.state is State.STREAMING
    rig.assert_holds(model.rows)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sample(0, 1, 2, 3)
def test_a_reread_commits_only_the_difference(seed, tmp_path, monkeypatch):
    shrink_limits(monkeypatch)
    model = Model(seed, KEYS[seed % 4])
    rig = MirrorRig(tmp_path, LAYOUTS[seed // 4 * 3])
    for _ in range(3):
        for _ in range(10):
            model.transaction(truncates=0)
        rig.send(*model.snapshot())
        rig.assert_holds(model.rows)
    assert_feed_is_net(rig.changes("shop.t"), model.key)
    assert rig.last_commit().info["userMetadata"] == "Re-read: of a test"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_delta_readers_agree(layout, tmp_path):
    model = Model(7)
    rig = MirrorRig(tmp_path, layout, encryption=False)
    rig.send(*model.snapshot())
    for number in range(24):
        rig.commit(ChangeBatch(model.transaction(truncates=0.5 * (number == 12)), after(model.last)))
    location = rig.location("shop.t")
    feed = pa.table(DeltaTable(location).load_cdf(starting_version=0).read_all())
    assert feed.num_rows == rig.changes("shop.t").num_rows
    assert_feed_replays(feed, rig.table("t"))

    # Without the early commits, only the checkpoint can tell the state.
    for version in range(20):
        (location / f"_delta_log/{version:020}.json").unlink()
    query = QueryBuilder().register("t", DeltaTable(location))
    for table in (pa.table(query.execute("SELECT * FROM t").read_all()), polars.read_delta(str(location)).to_arrow()):
        assert bag(rows_of(table.select(SCHEMA.names))) == rows_as_bag(model.rows)
    assert bag(rows_of(rig.table("t"))) == rows_as_bag(model.rows)
    for condition in ("id > 10", "code >= 'x'", "at > '2026-01-01T00:00:00Z'", "amount > 0", "day IS NULL"):
        select = f"SELECT id FROM t WHERE {condition.replace('at ', 't.at ')} ORDER BY id"
        assert rows_of(pa.table(query.execute(select).read_all())) == rig.rows(select)
