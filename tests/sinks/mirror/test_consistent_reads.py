"""A query sees the streaming tables of a source at one position, whatever happens between their commits."""

import contextlib
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from msgspec import structs

import tailrace
from tailrace.sql.engine.context import message_of
from tailrace.stream.messages import (
    INSERT,
    ChangeBatch,
    RereadRequired,
    RowChanges,
    SchemaChange,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
)
from tailrace_pipeline.status.report import status_rows
from tailrace_pipeline.status.sources import is_ahead
from tailrace_sinks.mirror.table_writer import TableWriter
from tests.sinks.mirror.model import MirrorRig, after
from tests.sinks.mirror.simulation import Crash
from tests.tailrace.upkeep.rig import DAY, Clock, make_round

NAMES = ("a", "b", "c")
SCHEMA = pa.schema({"id": pa.int64()})
MILLISECOND = timedelta(milliseconds=1)


def snapshot(name, last):
    """Transaction n inserts row n into every table."""
    rows = pa.record_batch([list(range(last + 1))], SCHEMA)
    start = SnapshotStart(SourceTable(name, SCHEMA, ("id",)), position=after(last))
    return start, SnapshotRows(name, rows), SnapshotEnd(name, after(last), after(last))


def transaction(number):
    rows = pa.record_batch([[number]], SCHEMA)
    operations = np.array([INSERT], np.uint8)
    return ChangeBatch(
        [RowChanges(name, rows, operations, "log", np.array([number]), True) for name in NAMES], after(number)
    )


@pytest.fixture
def rig(tmp_path):
    rig = MirrorRig(tmp_path)
    for name in NAMES:
        rig.send(*snapshot(name, 0))
    return rig


@pytest.fixture
def before_commit(monkeypatch):
    """By table, something to do once, right before its next commit."""
    actions = {}
    commit = TableWriter.commit

    def act_and_commit(table, *arguments, **options):
        actions.pop(table.name, lambda: None)()
        commit(table, *arguments, **options)

    monkeypatch.setattr(TableWriter, "commit", act_and_commit)
    return actions


def crash():
    raise Crash


def positions(connection, moment=None):
    clause = f"TIMESTAMP AS OF '{moment.isoformat()}'" if moment else ""
    query = "SELECT " + ", ".join(f"(SELECT max(id) FROM shop.{name} {clause}) AS {name}" for name in NAMES)
    return tuple(connection.sql(query).to_pylist()[0].values())


def commit_times(connection, name):
    """After the first snapshot, in ascending order."""
    return sorted(connection.sql(f"DESCRIBE HISTORY shop.{name}")["timestamp"].to_pylist())[2:]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sample(0)
def test_tables_agree_now_and_at_every_past_moment(rig, before_commit, seed):
    chance = random.Random(seed)
    seen = []

    def look():
        found = positions(rig)
        assert len(set(found)) == 1, found
        seen.append(found[0])

    while (done := rig.mirror.checkpoint.position.next_offset("log")) <= 12:
        name = chance.choice(NAMES)
        before_commit[name] = chance.choice([look, crash, crash, lambda name=name: rig.sql(f"OPTIMIZE shop.{name}")])
        try:
            rig.commit(*map(transaction, range(done, done + chance.randint(1, 4))))
        except Crash:
            rig.restart()
        look()
    before_commit.clear()
    rig.commit(*map(transaction, range(done, 20)))
    look()
    assert seen == sorted(seen)
    assert seen[-1] == 19
    with tailrace.connect(rig.config) as connection:
        moments = sorted({moment for name in NAMES for moment in commit_times(connection, name)})
        past = [positions(connection, moment) for moment in moments]
    assert all(len(set(found)) == 1 for found in past), past
    assert {found[0] for found in past} | {0} == {*seen, 0}


def test_a_commit_shows_from_its_own_timestamp_on(rig):
    for number in (1, 2):
        rig.commit(transaction(number))
    for number, moment in enumerate(commit_times(rig, "b"), 1):
        assert positions(rig, moment) == (number,) * 3
        assert positions(rig, moment - MILLISECOND) == (number - 1,) * 3


def test_upkeep_during_a_round_does_not_split_it(rig, before_commit):
    rig.commit(transaction(1))
    before_commit["b"] = lambda: rig.sql("OPTIMIZE shop.b")
    rig.commit(transaction(2))
    assert commit_times(rig, "b")[-1] > commit_times(rig, "a")[-1]
    assert positions(rig, commit_times(rig, "a")[-1]) == (2, 2, 2)


def test_a_crash_hides_the_round_from_writes_and_from_the_future_too(rig, before_commit):
    rig.commit(transaction(1))
    before_commit["c"] = crash
    with contextlib.suppress(Crash):
        rig.commit(transaction(2))
    assert rig.rows("SELECT max(id) FROM shop.a VERSION AS OF 3") == [(2,)]
    vacuumed = rig.sql("OPTIMIZE shop.a; VACUUM shop.a RETAIN 0 HOURS")
    assert "queries have yet to see version 3" in message_of(vacuumed.schema)
    assert positions(rig, datetime.now(UTC) + timedelta(days=1)) == (1, 1, 1)
    assert rig.rows("CREATE TABLE shop.copy AS SELECT * FROM shop.a; SELECT max(id) FROM shop.copy") == [(1,)]
    rig.sql("RESTORE TABLE shop.a TO VERSION AS OF 3")
    assert positions(rig) == (2, 1, 1)


def test_a_table_that_is_read_holds_up_no_other_and_joins_when_the_log_has_passed_it(rig):
    def is_b_ahead():
        return is_ahead(rig.warehouse.catalog.find_table("shop", "b"), rig.mirror.checkpoint)

    rig.commit(RereadRequired("b", "of a test"), transaction(1))
    assert positions(rig) == (1, 0, 1)
    rig.commit(*snapshot("b", 3), transaction(2))
    assert (positions(rig), is_b_ahead()) == ((2, 3, 2), True)
    assert [row["table"] for row in status_rows(rig.warehouse) if "unfinished" in (row["reason"] or "")] == ["b"]
    rig.commit(transaction(3))
    assert (positions(rig), is_b_ahead()) == ((3, 3, 3), False)


def test_an_alteration_shows_at_once(rig):
    table = SourceTable("a", SCHEMA, ("id",))
    renamed = structs.replace(table, name="z", schema=SCHEMA.append(pa.field("note", pa.string())))
    rig.send(SchemaChange(table, renamed, {"id": "id"}, after(1)))
    assert rig.rows("SELECT id, note FROM shop.z") == [(0, None)]


def test_vacuum_keeps_what_queries_saw_during_an_outage(rig, before_commit, monkeypatch):
    clock = Clock(monkeypatch)
    rig.commit(transaction(1))
    rig.sql("OPTIMIZE shop.a")
    before_commit["c"] = crash
    with contextlib.suppress(Crash):
        rig.commit(transaction(2))
    clock.ahead = 3 * DAY
    rig.restart()
    rig.commit(transaction(2))
    clock.ahead = 8 * DAY
    make_round(rig.warehouse)
    assert positions(rig, datetime.fromtimestamp(clock.start + 2 * DAY, UTC)) == (1, 1, 1)


def test_a_catalog_from_an_older_backup_or_release(rig, before_commit):
    older = rig.progress.checkpoint()
    rig.commit(transaction(1))
    rig.commit(transaction(2))
    current = rig.progress.checkpoint()
    rig.sql("OPTIMIZE shop.a; VACUUM shop.a RETAIN 0 HOURS")
    rig.progress.save_checkpoint(older)
    assert rig.rows("SELECT max(id) FROM shop.a") == [(2,)]
    rig.progress.save_checkpoint(replace(current, point=None))
    rig.restart()
    before_commit["c"] = crash
    with contextlib.suppress(Crash):
        rig.commit(transaction(3))
    assert positions(rig) == (2, 2, 2)
