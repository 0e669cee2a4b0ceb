"""Tables commit at once, within a bound on memory, and one's error stays its own."""

import threading
import time

import pytest

from tailrace.errors import DamagedData, StorageError
from tailrace.stream.lifecycle import State
from tailrace_sinks.mirror import side_by_side
from tailrace_sinks.mirror.table_writer import TableWriter
from tests.sinks.mirror.model import MirrorRig
from tests.sinks.mirror.test_consistent_reads import NAMES, positions, snapshot, transaction


@pytest.fixture
def rig(tmp_path):
    rig = MirrorRig(tmp_path)
    for name in NAMES:
        rig.send(*snapshot(name, 0))
    return rig


def before_each_commit(monkeypatch, act):
    commit = TableWriter.commit
    monkeypatch.setattr(
        TableWriter, "commit", lambda table, *rest, **named: (act(table), commit(table, *rest, **named))
    )


def test_all_tables_are_in_their_commits_at_the_same_time(rig, monkeypatch):
    meeting = threading.Barrier(len(NAMES), timeout=60)
    before_each_commit(monkeypatch, lambda _: meeting.wait())
    rig.commit(transaction(1))
    assert positions(rig) == (1, 1, 1)


def test_tables_that_do_not_fit_in_memory_together_commit_in_turn(rig, monkeypatch):
    monkeypatch.setattr(side_by_side, "_MAX_BYTES", 1)
    seen = []

    def look(_):
        time.sleep(0.05)
        seen.append([table.snapshot.version for table in rig.mirror._set.tables.values()])

    before_each_commit(monkeypatch, look)
    rig.commit(transaction(1))
    assert seen == [[1, 1, 1], [2, 1, 1], [2, 2, 1]]


def test_large_tables_build_their_key_indexes_in_turn(rig, monkeypatch):
    monkeypatch.setattr(side_by_side, "_EXPANSION", 2**20)
    seen = []

    def look(_):
        time.sleep(0.05)
        seen.append(sum(table.has_index for table in rig.mirror._set.tables.values()))

    with monkeypatch.context() as patch:
        before_each_commit(patch, look)
        rig.commit(transaction(1))
    assert seen == [0, 1, 2]
    meeting = threading.Barrier(len(NAMES), timeout=60)
    before_each_commit(monkeypatch, lambda _: meeting.wait())
    rig.commit(transaction(2))
    assert positions(rig) == (2, 2, 2)


def test_a_damaged_table_stops_only_itself(rig, monkeypatch):
    def fail(table):
        if table.name == "b":
            raise DamagedData("A file is missing.")

    before_each_commit(monkeypatch, fail)
    rig.commit(transaction(1))
    assert (positions(rig), rig.progress.statuses()["b"].state) == ((1, 0, 1), State.BLOCKED)


def test_an_error_of_the_storage_ends_the_round_only_once_no_commit_is_under_way(rig, monkeypatch):
    def fail_or_dawdle(table):
        if table.name == "a":
            raise StorageError("The disk is full.")
        time.sleep(0.1)

    before_each_commit(monkeypatch, fail_or_dawdle)
    with pytest.raises(StorageError):
        rig.commit(transaction(1))
    assert [table.snapshot.version for table in rig.mirror._set.tables.values()] == [1, 2, 2]
    assert positions(rig) == (0, 0, 0)
