"""SQL on a managed table: `count(*)` beside DuckDB's, and writers that overtake each other."""

import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import duckdb

import tailrace
from benchmarks.targets import Figure
from testbed.product import Product

_ROWS = 10_000_000
_WRITERS = 8
_SECONDS = 10


def run(size: float) -> Iterator[Figure]:
    rows = f"SELECT range AS id, 0 AS hits, md5(range::VARCHAR) AS note FROM range({int(_ROWS * size)})"
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        product = Product(Path(folder))
        product.sql(f"CREATE DATABASE b; CREATE TABLE b.large AS {rows}; CREATE TABLE b.small AS {rows} LIMIT 100000")
        duckdb.sql(f"COPY ({rows}) TO '{folder}/large.parquet'")
        with tailrace.connect(product.config) as warehouse:
            ours = _median_seconds(lambda: warehouse.sql("SELECT count(*) FROM b.large"))
        theirs = _median_seconds(
            lambda: duckdb.connect().sql(f"SELECT count(*) FROM '{folder}/large.parquet'").fetchall()
        )
        yield Figure("count(*), ms", ours * 1000)
        yield Figure("count(*), time to that of a new DuckDB on a Parquet file", ours / theirs)
        alone, together = (_commits_a_second(product, count, _SECONDS * size) for count in (1, _WRITERS))
        yield Figure("One writer, commits a second", alone)
        yield Figure(f"{_WRITERS} writers of different rows, commits a second to one writer's", together / alone, 1)
        yield Figure("An UPDATE beside a trickle of inserts, time to that alone", _slowed_by_inserts(product), most=2)


def _median_seconds(work: Callable[[], object], repeats: int = 9) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _commits_a_second(product: Product, writers: int, seconds: float) -> float:
    context = multiprocessing.get_context("spawn")
    hits = "SELECT sum(hits)::BIGINT FROM b.small"
    ((before,),) = product.rows(hits)
    with context.Manager() as manager, ProcessPoolExecutor(writers, context) as pool:
        ready = manager.Barrier(writers)
        runs = [pool.submit(_count_up, product.config, row, ready.wait, seconds) for row in range(writers)]
        commits = sum(each.result() for each in runs)
    if product.rows(hits) != [(before + commits + writers,)]:
        raise RuntimeError("An update was lost.")
    return commits / seconds


def _count_up(config: Path, row: int, await_others: Callable[[], object], seconds: float) -> int:
    """Return the number of commits, less one that warms the process up."""
    update = f"UPDATE b.small SET hits = hits + 1 WHERE id = {row}"
    with tailrace.connect(config) as warehouse:
        warehouse.sql(update)
        await_others()
        end = time.monotonic() + seconds
        commits = 0
        while time.monotonic() < end:
            warehouse.sql(update)
            commits += 1
    return commits


def _slowed_by_inserts(product: Product) -> float:
    def update() -> float:
        return _median_seconds(lambda: product.sql("UPDATE b.large SET hits = hits + 1 WHERE id % 5 = 0"), repeats=1)

    alone = update()
    with ThreadPoolExecutor(1) as thread, tailrace.connect(product.config) as warehouse:
        beside = thread.submit(update)
        while not beside.done():
            warehouse.sql("INSERT INTO b.large VALUES (-1, 0, '')")
            time.sleep(0.2)
    return beside.result() / alone
