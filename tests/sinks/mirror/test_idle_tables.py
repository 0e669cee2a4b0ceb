"""Tables that do not change cost nothing: not in a heartbeat, a poll or a discovery, and not in another's commit."""

import gc
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pytest

from tailrace.base.cancellation import CancelScope
from tailrace.crypto.keys import Key
from tailrace.crypto.value_hashes import Hasher
from tailrace.delta import table
from tailrace.stream.messages import (
    INSERT,
    ChangeBatch,
    RowChanges,
    SmallTables,
    SnapshotEnd,
    SnapshotRows,
    SnapshotStart,
    SourceTable,
    WholeTable,
)
from tailrace.warehouse.signals import Signals
from tailrace_connectors.exclusion.exemptions import Exemptions
from tailrace_connectors.exclusion.rules import Rules
from tailrace_connectors.exclusion.source import ExcludingSource
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.scheduler import Scheduler
from tailrace_pipeline.capture.schema_discovery import SchemaDiscovery
from tailrace_pipeline.runtime.run_mode import RunMode
from tests.sinks.mirror.model import MirrorRig, after

ROW = pa.record_batch({"id": [0]})
FEW = 2
MANY = 202
"""Enough that one call for each table outweighs those of a commit that happens to wait for one of its threads."""


class ManyTables(MirrorRig):
    """It is its own source and transport."""

    def __init__(self, home, count):
        super().__init__(home)
        self.tables = [SourceTable(f"t{number}", ROW.schema, ("id",)) for number in range(count)]
        wholes = [
            WholeTable(SnapshotStart(it), [SnapshotRows(it.name, ROW)], SnapshotEnd(it.name, after(0), after(0)))
            for it in self.tables
        ]
        self.commit(SmallTables(wholes))

    def insert(self, number):
        operations = np.array([INSERT], np.uint8)
        changes = RowChanges("t0", pa.record_batch({"id": [number]}), operations, "log", np.array([number]), True)
        self.commit(ChangeBatch([changes], after(number)))

    def stream_state(self):
        return self.mirror.stream_state()

    def offer(self, message):
        return True

    def discover(self, known):
        return self.tables

    def follow(self, tables):
        return []


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    return [ManyTables(tmp_path_factory.mktemp("idle"), count) for count in (FEW, MANY)]


@contextmanager
def counting_calls(counts):
    calls = []
    gc.disable()  # A collection would call the finalizers of other tests' objects.
    sys.setprofile(lambda *_: calls.append(None))
    try:
        yield
    finally:
        sys.setprofile(None)
        gc.enable()
    counts.append(len(calls))


def assert_alike(counts):
    assert counts[1] - counts[0] < MANY - FEW, counts


def test_a_commit_to_one_table_and_a_heartbeat(rigs):
    commits = []
    heartbeats = []
    for rig in rigs:
        attempts = []
        for number in (1, 2, 3):
            with counting_calls(attempts):
                rig.insert(number)
        commits.append(min(attempts))
        rig.commit(ChangeBatch([], after(4)))
        with counting_calls(heartbeats):
            rig.commit(ChangeBatch([], after(5)))
        checkpoint = rig.progress.checkpoint()
        assert checkpoint == rig.mirror.checkpoint
        assert checkpoint.position == after(5)
        assert sorted(checkpoint.point.versions.values()) == [1] * (len(rig.tables) - 1) + [4]
    assert_alike(commits)
    assert_alike(heartbeats)


def test_a_poll_a_step_and_a_discovery(rigs):
    counts = []
    for rig in rigs:
        config = rig.warehouse.config.sources["shop"]
        source = ExcludingSource(
            rig, Rules("shop", config, Exemptions(None, "shop", records=False), Hasher(Key.generate)), dict
        )
        stream = StreamEmitter(source, rig, CancelScope(), lambda _: None)
        discovery = SchemaDiscovery(stream, config)
        signals = Signals(rig.warehouse, "shop")
        scheduler = Scheduler(stream, discovery, config, rig.progress, signals, RunMode.CONTINUOUS)
        for taken in ([], [], counts):
            with counting_calls(taken):
                stream.send(ChangeBatch([], after(9)))
                discovery.run(set())
                scheduler.poll()
                scheduler.next_step()
    assert_alike(counts)


def test_a_start_loads_the_keys_of_its_tables_side_by_side(rigs, monkeypatch):
    both_are_loading = threading.Barrier(FEW, timeout=30)
    load = table.load_table_key
    monkeypatch.setattr(table, "load_table_key", lambda *given: (both_are_loading.wait(), load(*given))[1])
    rigs[0].restart()
    assert len(rigs[0].mirror.stream_state().following()) == FEW
