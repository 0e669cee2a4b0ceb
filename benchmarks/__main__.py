"""Run the benchmarks and print Markdown tables. Exits 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import catch_up, csv_import, footprint, latency, long_run, many_tables, merge, targets
from benchmarks.history import suites as history
from benchmarks.measure import HEADER, Result
from benchmarks.scale import suites as scale
from benchmarks.shapes import SHAPES
from benchmarks.shaping import suites as shaping
from benchmarks.sources import TITLES
from testbed.clients.no_pandas import pandas_hidden

_SIZED = scale.SUITES | history.SUITES | shaping.SUITES
SUITES = [*TITLES, "merge", "latency", "footprint", "csv", "long-run", "many-tables", *_SIZED]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, action="append")
    parser.add_argument("--workload", choices=[shape.name for shape in SHAPES], action="append")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--changes", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--size", type=float, default=1.0, help="run the benchmarks of scale at this share of their size"
    )
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-kafka", action="store_true")
    parser.add_argument("--one-transaction", action="store_true", help="write the whole backlog as one transaction")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the rates, as SVG")
    given = parser.parse_args()
    chosen = given.only or SUITES
    figures = list(_figures(given, chosen))
    if figures:
        print("", targets.HEADER, *(figure.row() for figure in figures), sep="\n", flush=True)
    met = [figure.is_met for figure in figures]
    if "csv" in chosen:
        met.append(csv_import.run(1000, given.repeats))
    if "long-run" in chosen:
        met.append(long_run.run())
    if "many-tables" in chosen:
        met.append(many_tables.run())
    sys.exit(0 if all(met) else 1)


def _figures(given: argparse.Namespace, chosen: list[str]) -> Iterator[targets.Figure]:
    if kinds := [kind for kind in TITLES if kind in chosen]:
        results = _catch_up(given, kinds)
        yield from targets.of_catch_up(results)
        if given.chart:
            from benchmarks.chart import draw

            draw(results, given.chart)
    if "merge" in chosen:
        yield from merge.run(given.rows, given.repeats, peers=not given.no_peers)
    if "latency" in chosen:
        yield from latency.run(given.rows)
    if "footprint" in chosen:
        yield from footprint.run(given.rows)
    for name, suite in _SIZED.items():
        if name in chosen:
            yield from suite(given.size)


def _catch_up(given: argparse.Namespace, kinds: list[str]) -> dict[str, Result]:
    print(f"{given.rows:,} rows, {given.changes:,} changes, {os.cpu_count()} cores\n\n{HEADER}", flush=True)
    shapes = [shape for shape in SHAPES if not given.workload or shape.name in given.workload]
    results: dict[str, Result] = {}
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder:
        sizes = given.rows, given.changes, given.repeats
        plan = catch_up.Plan(Path(folder), *sizes, not given.no_peers, not given.no_kafka, given.one_transaction)
        for result in (result for kind in kinds for result in catch_up.runs(kind, shapes, plan)):
            results[result.label] = result
            print(result.row(), flush=True)
    return results


if __name__ == "__main__":
    with pandas_hidden():
        main()
