"""What it costs to add a column with a constant default to a large table."""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from benchmarks.measure import forget_peak, resident_bytes
from benchmarks.synthetic import Orders, Subject
from benchmarks.targets import MAX_MIB, Figure
from tailrace.stream.messages import SchemaChange, SourceTable

_ROWS = 4_750_000


def run(size: float) -> Iterator[Figure]:
    rows = round(_ROWS * size)
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        subject = Subject(Path(folder), Orders(rows))
        earlier = SourceTable("orders", subject.table.log.snapshot().metadata.schema, ("id",))
        defaults = pa.record_batch({"archived": [False]})
        table = replace(earlier, schema=earlier.schema.append(defaults.schema[0]))
        before = _mib_in(Path(folder))
        forget_peak(os.getpid())
        started = time.process_time()
        subject.commit(SchemaChange(earlier, table, {name: name for name in earlier.schema.names}, defaults=defaults))
        seconds = time.process_time() - started
        peak = resident_bytes(os.getpid(), peak=True) / 2**20
        if subject.product.rows("SELECT count(*) FROM shop.orders WHERE NOT archived") != [(rows,)]:
            raise AssertionError("some rows lack the default")
        label = f"A default for {rows:,} rows of {before:.0f} MiB"
        yield Figure(f"{label}, size after to before", _mib_in(Path(folder)) / before, most=2.05)
        yield Figure(f"{label}, CPU seconds", seconds)
        yield Figure(f"{label}, peak MiB", peak, most=MAX_MIB)


def _mib_in(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*.parquet")) / 2**20
