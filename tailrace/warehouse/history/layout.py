"""Where a table's history lies, and what its rows mean.

The history is an unpartitioned Delta table in a subfolder of its binlog table, so it shares that table's name, rights
and fate. It has a key of its own, which the binlog table's key wraps. It has the columns of `OWN_COLUMNS`, and then the
table's columns under the same physical names, so it follows a rename without rewriting a file.

Each stored row is one whole row image, and either adds a row to the table or takes one away:

| `_op` | Effect | Meaning |
|---|---|---|
| `c` | Adds | An insert. |
| `u` | Adds | The row after an update. Its `b` comes directly before it, unless the table lacked the row. |
| `r` | Adds | A row that a snapshot found, or one that got the default of a new column. |
| `d` | Takes away | A deleted row, with its last values. |
| `b` | Takes away | The row that a later `u` or `r` with the same key replaces. Users do not see these. |

An update that changes the key, and any update in a table without a key, is a `d` and then a `c`.

To replay the history, go by `_sequence`. With a key, the last image of each key decides. Without one, an image that
takes away cancels one equal image that adds. Only an image that was added is ever taken away.
"""

from dataclasses import replace
from typing import Final

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.features import MAPPING_PROPERTY, is_mapped
from tailrace.delta.log.layout import HIGHEST_COLUMN_ID
from tailrace.delta.schema.types import (
    column_attribute,
    column_id,
    physical_name,
    to_schema_string,
    with_attributes,
    with_mapping,
)
from tailrace.delta.table import DeltaTable
from tailrace.errors import UnsupportedTable
from tailrace.stream.hidden_columns import hashed_in
from tailrace.stream.source_metadata import may_hide_columns
from tailrace.stream.withheld_columns import described_by

FOLDER: Final = "_tailrace/history"

OP: Final = "_op"
SOURCE_TIME: Final = "_source_time"
"""The source's commit time. For a row that a snapshot found, it is a time by which the source had made the change."""
TRANSACTION: Final = "_transaction"
"""The GTID, binlog position or commit LSN. It is NULL for a row that a snapshot found."""
SEQUENCE: Final = "_sequence"
"""It is unique, and rises with gaps in the log's order, also across the tables of one source."""
IS_SNAPSHOT: Final = "_is_snapshot"
"""True for what a snapshot or re-read found, also for a row that it found deleted."""
CLOCK: Final = "_tailrace_clock"
"""The latest commit time in the source's log up to this change, over all tables. Queries by time go by this.

It never falls as `_sequence` rises, so the changes up to any time are a prefix of the log, of whole transactions.
A changelog-only table has a clock of its own, as its log has no order relative to those of other tables.
"""
TIME: Final = pa.timestamp("us", "UTC")
OWN_COLUMNS: Final = pa.schema(
    {
        OP: pa.string(),
        SOURCE_TIME: TIME,
        TRANSACTION: pa.string(),
        SEQUENCE: pa.int64(),
        IS_SNAPSHOT: pa.bool_(),
        CLOCK: TIME,
    }
)
"""They come first, because a file has statistics only for its first columns."""

READ: Final = "r"
CREATED: Final = "c"
UPDATED: Final = "u"
DELETED: Final = "d"
BEFORE: Final = "b"
ADDING: Final = READ, CREATED, UPDATED

EARLIER_VALUES: Final = "tailrace.earlierValues"
"""This attribute marks the columns of `earlier_values.py`."""
_HASHED: Final = "tailrace.hashed"


def history_table(table: DeltaTable) -> DeltaTable:
    """Return the history of a binlog table. It makes no request, and may not exist."""
    history = DeltaTable(table.storage.child(FOLDER), lambda: table.key)
    history.masking = table.masking
    return history


def table_columns(history: Metadata) -> list[str]:
    """Return the names of the binlog table's columns."""
    columns = list(history.stored_schema)[len(OWN_COLUMNS) :]
    return [column.name for column in columns if not column_attribute(column, EARLIER_VALUES)]


def hashed_columns(history: Metadata) -> set[str]:
    """Return the names of the columns that hold hashes, also among those of earlier values."""
    return {column.name for column in history.stored_schema if column_attribute(column, _HASHED)}


def microseconds(times: pa.ChunkedArray) -> NDArray[np.int64]:
    numbers: NDArray[np.int64] = times.cast(pa.int64()).to_numpy()
    return numbers


def check_column_names(schema: pa.Schema) -> None:
    if clashing := [name for name in schema.names if name.lower() in OWN_COLUMNS.names]:
        raise UnsupportedTable(
            f"Its history needs the name of the column {clashing[0]} for a column of its own.",
            "Rename the column, add it to `exclude_columns`, or set `history = false` in the table's section of the"
            " config.",
        )


def with_columns_of(table: Metadata, history: Metadata) -> Metadata:
    """Return the history's metadata with the columns that go with this metadata of its binlog table."""
    properties = {key: value for key, value in history.properties.items() if not key.startswith("delta.columnMapping")}
    own = list(OWN_COLUMNS)
    stored = [it for it in table.stored_schema if it.name.lower() not in OWN_COLUMNS.names]
    hashed = hashed_in(described_by(table)) if may_hide_columns(table) else ()
    columns = [column.remove_metadata() for column in stored]
    columns = [with_attributes(column, {_HASHED: True}) if column.name in hashed else column for column in columns]
    if is_mapped(table):
        numbers = [len(own) + (column_id(column) or 0) for column in stored]
        own = [with_mapping(column, number, column.name) for number, column in enumerate(own, 1)]
        columns = list(map(with_mapping, columns, numbers, map(_physical_name, stored)))
        highest = len(own) + int(table.properties[HIGHEST_COLUMN_ID])
        properties |= {MAPPING_PROPERTY: "name", HIGHEST_COLUMN_ID: str(highest)}
    schema = to_schema_string(pa.schema([*own, *columns]))
    masks = {column.name: table.masks[column.name] for column in stored if column.name in table.masks}
    return replace(history, name=table.name, schema_string=schema, properties=properties, masks=masks)


def _physical_name(column: pa.Field) -> str:
    """A column that was renamed to make way for one of the history's own still has that name in the table's files."""
    name = physical_name(column)
    return f"col-{name}" if name.lower() in OWN_COLUMNS.names else name
