"""A table of 200 million synthetic rows: the memory of its first snapshot, and the first commit after a warm start.

Each step is a process of its own, which is this module run as a program.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.measure import measure_module
from benchmarks.synthetic import Numbers
from benchmarks.targets import MAX_MIB, Figure
from tailrace.config.file import load_config
from tailrace.stream import messages
from tailrace.stream.positions import Position
from tailrace.warehouse.warehouse import Warehouse
from tailrace_sinks.mirror.mirror import Mirror
from testbed.product import Product

_ROWS = 200_000_000
_CHUNK_ROWS = 250_000
_CHANGES = 10_000
_KEYS = {"an integer key": ("id",), "a hashed key": ("shop", "id")}


def run(size: float) -> Iterator[Figure]:
    for title in _KEYS:
        yield from run_with(title, round(_ROWS * size))


def run_with(title: str, rows: int) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        product = Product(Path(folder), url="mysql://nobody@127.0.0.1:1/none")
        snapshot, commit = (
            measure_module("scale.large_index", step, str(product.config), title, str(rows))
            for step in ("snapshot", "commit")
        )
        index_bytes = sum(file.stat().st_size for file in (product.home / "cache").rglob("*.*"))
        changed = product.sql("SELECT id FROM shop.t WHERE revision = 1 ORDER BY id")["id"].to_numpy()
        if not np.array_equal(changed, _changed_ids(rows)) or product.rows("SELECT count(*) FROM shop.t") != [(rows,)]:
            raise AssertionError("the table differs from its source")
    label = f"{rows:,} rows with {title}"
    yield Figure(f"{label}: the snapshot's peak memory, MiB", snapshot.peak_bytes / 2**20, most=MAX_MIB)
    yield Figure(f"{label}: the snapshot's CPU s", snapshot.cpu_seconds)
    yield Figure(f"{label}: the index on disk, bytes a row", index_bytes / rows)
    yield Figure(f"{label}: from a warm start to the first commit, s", commit.wall_seconds, most=5)
    yield Figure(f"{label}: the same, CPU s", commit.cpu_seconds)
    yield Figure(f"{label}: the same, peak memory, MiB", commit.peak_bytes / 2**20, most=MAX_MIB)


def _snapshot(key: tuple[str, ...], rows: int) -> Iterator[messages.Message]:
    """Incremental, as for any large table with a key. So each row is first looked up in the index."""
    position = Position.before("log", 1)
    table = messages.SourceTable("t", _rows(np.arange(0)).schema, key)
    yield messages.StreamStart("synthetic", position)
    yield messages.IncrementalStart(table, position, rows, logs_old_rows=True)
    for start in range(0, rows, _CHUNK_ROWS):
        stop = min(start + _CHUNK_ROWS, rows)
        yield messages.SnapshotRows("t", _rows(np.arange(start, stop)))
        yield messages.ChunkEnd("t", str(stop) if stop < rows else None, position)
    yield messages.IncrementalEnd("t")


def _updates(rows: int) -> messages.ChangeBatch:
    images = _rows(_changed_ids(rows).repeat(2), np.tile([0, 1], _CHANGES))
    operations = np.tile(np.array([messages.UPDATE_BEFORE, messages.UPDATE], np.uint8), _CHANGES)
    transactions = np.ones(len(images), np.int64)
    changes = messages.RowChanges("t", images, operations, "log", transactions, whole_before=True, unchanged={})
    return messages.ChangeBatch([changes], Position.before("log", 2))


def _changed_ids(rows: int) -> Numbers:
    return np.sort(np.random.default_rng(1).choice(rows, _CHANGES, replace=False))


def _rows(ids: Numbers, revisions: Numbers | None = None) -> pa.RecordBatch:
    revisions = np.zeros_like(ids) if revisions is None else revisions
    return pa.record_batch({"id": ids, "shop": ids % 1000, "amount": ids * 104_729 % 10**7, "revision": revisions})


def _take_step(step: str, config: str, title: str, rows: str) -> None:
    with Warehouse(load_config(Path(config))) as warehouse:
        mirror = Mirror(warehouse, "shop")
        for message in _snapshot(_KEYS[title], int(rows)) if step == "snapshot" else [_updates(int(rows))]:
            mirror.apply(message)
        mirror.commit()


if __name__ == "__main__":
    _take_step(*sys.argv[1:])
