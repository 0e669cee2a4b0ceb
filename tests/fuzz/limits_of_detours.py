"""Past which Tailrace goes another way, rather than stop."""

import io
import itertools
from types import SimpleNamespace
from unittest.mock import MagicMock

import httpx
import numpy as np
import pyarrow as pa

from tailrace.config.file import load_config
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import SnapshotEnd, SnapshotRows, SnapshotStart, SourceTable
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.mysql.binlog.transaction_buffer import Piece
from tailrace_connectors.mysql.binlog.xa import XaTransactions
from tailrace_connectors.mysql.events.event_parser import ENTRY
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.snapshot.keyset import _Part
from tailrace_pipeline.cli.output import OutputFormat, write
from tailrace_pipeline.cli.shell_history import HISTORY_VARIABLE, History
from tailrace_pipeline.publish.delivery import Delivery
from tailrace_sinks.feed import json_events, webhook
from tailrace_sinks.feed.batches import RowBatch
from tailrace_sinks.feed.event_format import EventFormat
from tailrace_sinks.feed.file import FileSink
from tailrace_sinks.feed.kafka import KafkaSink
from tailrace_sinks.mirror.verify.dry_run import DryRunMerge
from tests.sinks.mirror import model
from tests.sinks.mirror.cascades import TO_ITSELF, TO_PARENT, action


class Xa:
    """Over a stand-in for the log, in which transactions write to the table `t` and not to `other`."""

    def __init__(self):
        self.reread = set()
        self.applied = []
        self._transactions = XaTransactions(SimpleNamespace(everything=lambda: {"t", "other"}))

    def prepare(self, xid, size):
        self._transactions.hold(Piece(np.zeros(0, ENTRY), np.zeros(size, np.uint8)))
        self._transactions.prepare(xid, {"t"})

    def commit(self, xid):
        commit = self._transactions.commit(xid)
        self.applied += [piece.size for piece in commit.pieces]
        self.reread |= commit.rereads
        return self.applied, self.reread


def limit_undecided_xa_rows(desk):
    xa = Xa()
    for xid, size in (("a", 2**26 - 1), ("b", 1), ("c", 1)):
        xa.prepare(xid, size)
    assert xa.commit("b") == ([1], set())
    assert xa.commit("c") == ([1], {"t"})


def limit_prepared_xa_transactions(desk):
    xa = Xa()
    for number in range(10_001):
        xa.prepare(str(number), 1)
    assert xa.commit("1") == ([1], set())
    assert xa.commit("0") == ([1], {"t", "other"})


def reason_to_reread(desk, columns, key, link):
    """After the parent 0 of these rows is deleted. None if they went with it."""
    home = desk.home / str(len(list(desk.home.iterdir())))
    rows = pa.record_batch(columns)
    home.mkdir()
    rig = model.MirrorRig(home)
    start = model.after(0)
    table = SourceTable("t", rows.schema, key)
    rig.send(SnapshotStart(table, position=start), SnapshotRows("t", rows), SnapshotEnd("t", start, start))
    rig.commit(action(1, link, 0))
    if rig.state.state is State.STREAMING:
        assert rig.rows("SELECT count(*) FROM shop.t") == [(0,)]
        return None
    return rig.state.reason


def limit_foreign_key_rows(desk):
    def reason(count):
        return reason_to_reread(desk, {"id": np.arange(count), "up": np.zeros(count, np.int64)}, ("id",), TO_PARENT)

    assert "too many" in reason(500_001)
    desk.patch.setattr("tailrace_sinks.mirror.foreign_keys.executor.MAX_ROWS", 1000)
    assert reason(1000) is None
    assert "too many" in reason(1001)


def limit_foreign_key_bytes(desk):
    def reason(size):
        """Without a key, every column is needed."""
        return reason_to_reread(desk, {"up": [0] * 32, "text": ["x" * size] * 32}, (), TO_PARENT)

    assert reason(2**20 - 32) is None
    assert "too many" in reason(2**20)


def limit_foreign_key_levels(desk):
    def reason(levels):
        return reason_to_reread(desk, {"id": np.arange(levels) + 1, "up": np.arange(levels)}, ("id",), TO_ITSELF)

    assert reason(15) is None
    assert "deeper" in reason(16)


def limit_labels_in_a_key(desk):
    for count, is_paged in ((1000, True), (1001, False)):
        labels = ",".join(f"'{number}'" for number in range(count))
        column = Column("e", "enum", f"enum({labels})", None, None, False, False, "")
        assert _Part(column, False).can_be_paged is is_paged


def limit_shown_differences(desk):
    tally = DryRunMerge(("id",))
    for count, counted in ((100, 100), (10**6, 10**6 + 100)):
        tally.insert(pa.table({"id": np.arange(count)}))
        assert (len(tally.verify_result.examples), tally.verify_result.missing) == (100, counted)


def limit_deliveries(desk):
    desk.patch.setattr(json_events, "_envelopes", lambda _: pa.array(["x" * (2**20 - 1)] * 33))  # Each has a separator.
    batch = RowBatch(MagicMock(), None, pa.table({"id": range(33)}), (), MagicMock())
    for sink, count in ((KafkaSink, 16), (FileSink, 32)):
        delivery = Delivery(EventFormat().size_of, len(batch), sink.max_bytes)
        assert delivery.room_for(batch) == count


def limit_webhook_answer(desk):
    def read_of(pieces):
        response = httpx.Response(200, content=pieces)
        webhook._drain(response, 600)
        return response.num_bytes_downloaded

    assert read_of(itertools.repeat(b"x", 2**16)) == 2**16
    assert read_of(itertools.repeat(b"x")) == 2**16 + 1


def limit_webhook_retry_after(desk):
    for asked, seconds in (("3599", 3599), ("3601", 3600), ("9" * 5000, 3600), ("Fri, 31 Dec 9999 00:00:00 GMT", 3600)):
        assert webhook._retry_after(httpx.Response(429, headers={"Retry-After": asked})) == seconds


def limit_history_entry(desk):
    desk.patch.setenv("XDG_STATE_HOME", str(desk.home))
    desk.patch.delenv(HISTORY_VARIABLE, raising=False)
    with Warehouse(load_config(desk.rig.config)) as warehouse:
        history = History(warehouse, None)
        for length in (20_000, 20_001):
            history.add("SELECT ".ljust(length, "1"))
        assert list(map(len, history.entries())) == [20_000]


def limit_table_format(desk):
    def printed(batches):
        stream = io.BytesIO()
        write(pa.RecordBatchReader.from_batches(pa.schema({"s": pa.string()}), batches), OutputFormat.TABLE, stream)
        return stream.getvalue().decode()

    assert printed([pa.record_batch({"s": ["x" * 300] * 1000})]).endswith(f"{'x' * 300}\n(1000 rows)\n")
    endless = printed(itertools.repeat(pa.record_batch({"s": ["x" * 301]})))
    assert endless.count(f"{'x' * 300}…") == 1000
    assert "only the first 1000 rows; values cut at 300 characters" in endless
