"""FOR SYSTEM_TIME on a history of ten million changes. They fall anywhere in the table, so no file can be skipped."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

import tailrace
from benchmarks.synthetic import Orders, Subject
from benchmarks.targets import Figure
from tailrace.connection import Connection
from tailrace.stream.messages import ChangeBatch, RowChanges
from tailrace.stream.source_commits import SourceCommits

_ROWS = 1_000_000
_CHANGES = 10_000_000
_COMMITS = 100
_KEYS = 5


def run(size: float) -> Iterator[Figure]:
    orders = Orders(int(_ROWS * size))
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        subject = Subject(Path(folder), orders, history=True)
        for number in range(_COMMITS):
            if number == _COMMITS - 1:  # Nearly all of the history lies before this time.
                expected = orders.rows()
                at = datetime.now(UTC)
            subject.commit(_committed_now(orders.transaction(int(_CHANGES * size / _COMMITS))))
        keys = [expected["id"][len(expected) * number // _KEYS].as_py() for number in range(_KEYS)]
        changes = f"{int(_CHANGES * size):,} changes"
        with tailrace.connect(subject.product.config) as warehouse:

            def one_key(query: str) -> float:
                rows = {key: expected.filter(pc.field("id") == key) for key in keys}
                return statistics.median(_seconds(warehouse, query, [at, key], rows[key]) for key in keys)

            as_of = "FROM shop.orders FOR SYSTEM_TIME AS OF $1"
            yield Figure(f"AS OF for one key among {changes}, s", one_key(f"{as_of} WHERE id = $2"), most=1)
            versions = """
                SELECT * EXCLUDE (_valid_from, _valid_to) FROM shop.orders FOR SYSTEM_TIME ALL
                WHERE id = $2 AND _valid_from <= $1 AND coalesce(_valid_to > $1, true)"""
            yield Figure(f"ALL for one key among {changes}, s", one_key(versions))
            yield Figure(f"AS OF for all {len(expected):,} rows, s", _seconds(warehouse, as_of, [at], expected))


def _seconds(warehouse: Connection, query: str, parameters: list[object], expected: pa.Table) -> float:
    started = time.perf_counter()
    found = warehouse.sql(query, parameters)
    seconds = time.perf_counter() - started
    if not found.cast(expected.schema).sort_by("id").equals(expected):
        raise AssertionError("the rows differ from those that the source had")
    return seconds


def _committed_now(batch: ChangeBatch) -> ChangeBatch:
    (changes,) = batch.events
    assert isinstance(changes, RowChanges)
    count = len(changes.rows)
    zero = np.zeros(1, np.int64)
    commits = SourceCommits(zero, count, zero + time.time_ns() // 1000, [""], zero, changes.transactions[:1], "decimal")
    return replace(batch, events=[replace(changes, sequence=np.arange(count))], commits=commits)
