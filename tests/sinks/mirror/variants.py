"""The keys, layouts and limits under which a mirror is compared with its model."""

from tailrace.delta.files import parquet, writer
from tailrace.index import key_index, segments
from tailrace_sinks.mirror import commit_timer
from tailrace_sinks.mirror.merge import applier, row_buffer
from tests.sinks.mirror.model import rows_as_bag
from tests.tailrace.index.rig import shrink_index

KEYS = [("id",), ("code", "id"), ("code",), ()]
PARTITIONED = '[sources.shop.table.t]\npartition_by = ["region", "day"]'
LAYOUTS = ["", "deletion_vectors = false", PARTITIONED, f"deletion_vectors = false\n{PARTITIONED}"]


def shrink_limits(monkeypatch):
    """Make a few dozen rows behave as millions do: spilled, sliced, and spread over files and row groups."""
    monkeypatch.setattr(commit_timer, "COMMIT_BYTES", 4000)
    monkeypatch.setattr(applier, "SLICE_BYTES", 1500)
    monkeypatch.setattr(applier, "WINDOW_ROWS", 5)
    monkeypatch.setattr(row_buffer, "GROUP_ROWS", 4)
    monkeypatch.setattr(writer, "FILE_BYTES", 3000)
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 700)
    monkeypatch.setattr(key_index, "_MANY_ROWS", 2)
    monkeypatch.setattr(segments, "_GONE_ROWS_ALWAYS_ALLOWED", 0)
    shrink_index(monkeypatch, in_memory=8, run_rows=10)


def assert_feed_is_net(feed, key):
    """No commit names a row twice, or calls something an update that changed nothing."""
    for version in set(feed["_commit_version"].to_pylist()):
        rows = [row for row in feed.to_pylist() if row["_commit_version"] == version]
        gone = [row for row in rows if row["_change_type"] in ("delete", "update_preimage")]
        come = [row for row in rows if row["_change_type"] in ("insert", "update_postimage")]
        assert not rows_as_bag(gone) & rows_as_bag(come)
        keys = [tuple(row[name] for name in key) for row in rows if row["_change_type"] != "update_preimage"]
        assert not key or len(keys) == len(set(keys))
