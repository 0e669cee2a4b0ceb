"""The history's rows for a commit that does not come from the log's row changes, such as that of a snapshot.

Each function yields rows with their `_op`. All that take a row away come before any that adds one.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.fingerprints import keys_of, width_of
from tailrace.delta.cdf.feed import changes_of
from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.log.log import Commit
from tailrace.delta.schema.types import CHANGE_TYPE
from tailrace.index.key_map import NONE, KeyMap
from tailrace.warehouse.history.layout import BEFORE, DELETED, READ
from tailrace.warehouse.history.replay import Tally, live_places, rows_at

Found = Iterator[tuple[str, pa.Table]]


def of_commit(commit: Commit, table: Reader, key: Sequence[str]) -> Found:
    """Go by the commit's change feed. This is right only if the history replays to the version before the commit."""
    taking = {"delete": DELETED, "update_preimage": BEFORE if key else DELETED}
    adding = {"insert": READ, "update_postimage": READ}
    for operations in (taking, adding) if commit.bodies("remove") else (adding,):
        for rows in changes_of(commit, table):
            for change, operation in operations.items():
                yield operation, rows.filter(pc.equal(rows[CHANGE_TYPE], change)).drop_columns(CHANGE_TYPE)


def between(history: Reader, history_key: Sequence[str], table: Reader, key: Sequence[str]) -> Found:
    """Compare the table with a replay of its whole history. Both readers must have the table's columns."""
    columns = table.schema.names
    if not (kept := live_places(history, history_key, list(history.snapshot.files.values()))):
        yield from ((READ, rows) for rows in table.scan())
        return
    tally = Tally(is_keyed=False)

    def count(numbers: RowNumbers, rows: pa.Table, *, adds: bool) -> None:
        tally.add(numbers, keys_of(rows, ()), np.full(len(rows), adds))

    for file, numbers in kept:
        tally.begin_file(file)
        done = 0
        for rows in history.rows_at(file, numbers, columns):
            count(numbers[done : done + len(rows)], rows, adds=False)
            done += len(rows)
    for file in table.snapshot.files.values():
        tally.begin_file(file)
        for numbers, rows in table.numbered_rows(file, columns):
            count(numbers, rows, adds=True)
    new = tally.left(adding=True)
    new_keys = KeyMap(width_of(table.schema, key))
    for rows in rows_at(table, new, key) if key else ():
        new_keys.append(keys_of(rows, key))
    for rows in rows_at(history, tally.left(adding=False), columns):
        is_replaced = new_keys.latest(keys_of(rows, key)) != NONE
        yield BEFORE, rows.filter(is_replaced)
        yield DELETED, rows.filter(~is_replaced)
    yield from ((READ, rows) for rows in rows_at(table, new, columns))
