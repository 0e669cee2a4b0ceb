"""The oracle of a table's history: replaying it row by row gives the table, and no step of it is impossible."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tailrace.connection import Connection
from tailrace.delta.files.reader import Reader
from tailrace.warehouse.history.layout import ADDING, CLOCK, OP, SEQUENCE
from tailrace.warehouse.history.reading import open_history
from testbed.compare import Bag, assert_same_rows, bag, comparable, rows_of


def assert_history_replays(warehouse: Connection, name: str) -> None:
    """Both as it is stored and as `table_history` shows it. `name` is the table's, as SQL spells it."""
    table = warehouse.open_table(name)
    history = open_history(table, table.log.snapshot())
    assert history, f"{name} has no history"
    present = warehouse.sql(f"FROM {name}")
    assert history.columns == present.column_names, f"the history of {name} has other columns"
    expected = bag(rows_of(present))
    reader = Reader(history.table, history.snapshot)
    stored = pa.concat_tables([reader.schema.empty_table(), *reader.scan()]).sort_by(SEQUENCE)
    for (number, clock), (next_number, next_clock) in itertools.pairwise(rows_of(stored.select([SEQUENCE, CLOCK]))):
        assert number < next_number, f"the history of {name} has {number} twice"
        assert clock <= next_clock, f"the clock of the history of {name} goes back after {number}"
    assert_same_rows(expected, _counted(name, _steps(stored, history.columns)), f"the stored history of {name}")
    shown = warehouse.sql(f"FROM table_history(?) ORDER BY {SEQUENCE}", [name])
    steps = _steps(shown, history.columns)
    if history.key:
        key = list(map(history.columns.index, history.key))
        assert_same_rows(expected, _by_key(name, steps, key), f"table_history of {name}")
    latest = warehouse.sql(f"FROM {name} FOR SYSTEM_TIME AS OF '9999-01-01'")
    assert_same_rows(expected, bag(rows_of(latest)), f"{name} as of a time to come")


_Step = tuple[str, tuple[Any, ...]]


def _steps(changes: pa.Table, columns: Sequence[str]) -> list[_Step]:
    rows = (tuple(map(comparable, row)) for row in rows_of(changes.select(columns)))
    return list(zip(changes[OP].to_pylist(), rows, strict=True))


def _counted(name: str, steps: Sequence[_Step]) -> Bag:
    rows: Bag = Counter()
    for op, row in steps:
        rows[row] += 1 if op in ADDING else -1
        assert rows[row] >= 0, f"the history of {name} takes away a row that it never had: {op} {str(row)[:600]}"
    return +rows


def _by_key(name: str, steps: Sequence[_Step], key: Sequence[int]) -> Bag:
    rows: dict[tuple[Any, ...], tuple[Any, ...]] = {}
    for op, row in steps:
        earlier = rows.pop(identity := tuple(row[place] for place in key), None)
        is_possible = {"r": True, "c": earlier is None, "u": earlier is not None, "d": earlier == row}[op]
        assert is_possible, f"the history of {name} has {op} {str(row)[:400]} after {str(earlier)[:400]}"
        if op != "d":
            rows[identity] = row
    return Counter(rows.values())
