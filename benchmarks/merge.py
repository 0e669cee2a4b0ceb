"""One commit of 10,000 uniform changes into a table, and into one ten times as large, against `deltalake` MERGE."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from msgspec.structs import replace

from benchmarks.measure import HEADER, Cost, Result, forget_peak, resident_bytes
from benchmarks.python_stack import merge_rows
from benchmarks.synthetic import Orders, Subject
from benchmarks.targets import Figure
from tailrace.stream.messages import DELETE, UPDATE_BEFORE, ChangeBatch, RowChanges

CHANGES = 10_000
_WARM_UP_COMMITS = 10
_COMMITS = 30
_IN_A_ROUND = 10
"""Each round has one checkpoint, which the median of single commits would leave out."""


def run(rows: int, repeats: int, *, peers: bool) -> Iterator[Figure]:
    print(f"\nCommits of {CHANGES:,} changes\n\n{HEADER}", flush=True)
    sizes = (rows, 10 * rows)
    large = []
    for title, whole_before in (("MySQL", True), ("Postgres", False)):
        results = [_apart(partial(_ours, title, size, whole_before=whole_before)) for size in sizes]
        large.append(results[1])
        growth = results[1].wall_seconds / results[0].wall_seconds
        yield Figure(f"{results[1].label}, time to that for {rows:,}", growth, most=2)
    if peers:
        peer = [_apart(partial(_deltalake, size, repeats)) for size in sizes][1]
        yield from (Figure(f"{ours.label}, rate to `deltalake` MERGE", ours.rate / peer.rate, 100) for ours in large)


def _apart(work: Callable[[], Result]) -> Result:
    """In a process of its own, so that no run is charged with another's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(work).result()
    print(result.row(), flush=True)
    return result


def _ours(title: str, rows: int, *, whole_before: bool) -> Result:
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        orders = Orders(rows)
        subject = Subject(Path(folder), orders, logs_old_rows=whole_before)
        costs = []
        for _ in range(_WARM_UP_COMMITS + _COMMITS):
            batch = orders.transaction(CHANGES)
            costs.append(_timed(partial(subject.commit, batch if whole_before else _without_old_rows(batch))))
        orders.require_equal(subject.product.sql("FROM shop.orders"))
        subject.warehouse.close()
    warm_up = sum(cost.wall_seconds for cost in costs[:_WARM_UP_COMMITS])
    rounds = [_mean(costs[first : first + _IN_A_ROUND]) for first in range(_WARM_UP_COMMITS, len(costs), _IN_A_ROUND)]
    return Result(f"{title}'s changes into {rows:,} rows", CHANGES, rounds, warm_up)


def _mean(costs: Sequence[Cost]) -> Cost:
    wall = fmean(cost.wall_seconds for cost in costs)
    cpu = fmean(cost.cpu_seconds for cost in costs)
    return Cost(wall, cpu, max(cost.peak_bytes for cost in costs))


def _deltalake(rows: int, repeats: int) -> Result:
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        orders = Orders(rows)
        costs = []
        write_deltalake(folder, orders.rows(), configuration={"delta.enableChangeDataFeed": "true"})
        table = DeltaTable(folder)
        pa.default_memory_pool().release_unused()
        for _ in range(repeats):
            (changes,) = _without_old_rows(orders.transaction(CHANGES)).events
            assert isinstance(changes, RowChanges)
            source = pa.table(changes.rows).append_column("deleted", pa.array(changes.operations == DELETE))
            costs.append(_timed(partial(merge_rows, table, source)))
        orders.require_equal(pa.table(QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all()))
    return Result(f"`deltalake` MERGE into {rows:,} rows", CHANGES, costs)


def _without_old_rows(batch: ChangeBatch) -> ChangeBatch:
    """As Postgres logs with its default replica identity."""
    (changes,) = batch.events
    assert isinstance(changes, RowChanges)
    kept = changes.operations != UPDATE_BEFORE
    parts = {"operations": changes.operations[kept], "transactions": changes.transactions[kept]}
    return replace(batch, events=[replace(changes, rows=changes.rows.filter(kept), whole_before=False, **parts)])


def _timed(work: Callable[[], None]) -> Cost:
    forget_peak(os.getpid())
    wall = time.perf_counter()
    cpu = time.process_time()
    work()
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, resident_bytes(os.getpid(), peak=True))
