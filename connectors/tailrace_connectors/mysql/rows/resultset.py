"""A query's rows in the text protocol, streamed into Arrow."""

from collections.abc import Iterator
from typing import Final

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pymysql.constants import COMMAND

from tailrace.base.kernels import INT_GRID, LONG_GRID, WORDS, called_with, lean_kernel
from tailrace_connectors.decoding import text_values
from tailrace_connectors.decoding.cells import NULL, Cells
from tailrace_connectors.mysql.client.packets import END, ERROR, Packets
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.client.wire import BYTE, Bounds, Words, length_encoded
from tailrace_connectors.mysql.rows.charsets import utf8_text
from tailrace_connectors.mysql.rows.vectors import as_vectors
from tailrace_connectors.source import BATCH_BYTES

_NULL_MARK: Final = 0xFB
_MAX_CELLS = 2**20
SILENCE_SECONDS = 600
"""It is long, since a query that passes over many deleted rows sends nothing meanwhile."""


def stream_rows(session: Session, query: str, schema: pa.Schema) -> Iterator[tuple[pa.RecordBatch, dict[str, int]]]:
    """Yield rows with their counts of adjusted values. Unless it is read to the end, the session must be closed."""
    for cells in stream_cells(session, query, len(schema), SILENCE_SECONDS):
        yield finish(cells, schema)


def stream_cells(session: Session, query: str, columns: int, silence_seconds: float) -> Iterator[Cells]:
    """Yield a query's rows as cells. Each grid holds at least one row, and lasts until the next is asked for."""
    packets = Packets(session, session.send(COMMAND.COM_QUERY, query.encode()), BATCH_BYTES, silence_seconds)
    max_rows = _MAX_CELLS // columns
    for rows in _row_payloads(session, packets):
        for first in range(0, len(rows), max_rows):
            bounds = rows[first : first + max_rows]
            cells = Cells(packets.buffer.bytes, columns, len(bounds))
            _split_rows(packets.buffer.words, bounds, cells.values, cells.lengths)
            cells.rows = len(bounds)
            yield cells


def finish(cells: Cells, schema: pa.Schema) -> tuple[pa.RecordBatch, dict[str, int]]:
    """Convert cells to Arrow. Columns beyond the schema's are left out."""
    arrays, counts = zip(*(_finish_column(cells, *column) for column in enumerate(schema.types)), strict=True)
    adjusted = {name: count for name, count in zip(schema.names, counts, strict=True) if count}
    return pa.RecordBatch.from_arrays(list(arrays), schema=schema), adjusted


def _row_payloads(session: Session, packets: Packets) -> Iterator[Bounds]:
    """The answer is the columns' descriptions, END, the rows and END again; an ERROR can come at any point."""
    in_rows = False
    while True:
        bounds = packets.receive(timeout=1)
        marks = packets.buffer.bytes[bounds[:, 0]]
        # A row starts with the same byte as END when its first value takes 16 MiB or more.
        stops = (marks == ERROR) | (marks == END) & (bounds[:, 1] - bounds[:, 0] < 9)
        first = 0
        for stop in np.flatnonzero(stops).tolist():
            if marks[stop] == ERROR:
                raise session.failure(*packets.error(*bounds[stop]))
            if in_rows:
                yield bounds[first:stop]
                return
            in_rows = True
            first = stop + 1
        if in_rows:
            yield bounds[first:]


def _finish_column(cells: Cells, column: int, kind: pa.DataType) -> tuple[pa.Array, int]:
    if pa.types.is_binary(kind):
        return cells.binary(column), 0
    if pa.types.is_list(kind):
        return as_vectors(cells.binary(column)), 0
    if pa.types.is_string(kind):
        return utf8_text(cells.binary(column)), 0
    return text_values.parse_cells(cells, column, kind)


@called_with(WORDS, LONG_GRID, LONG_GRID, INT_GRID)
@lean_kernel
def _split_rows(words: Words, bounds: Bounds, values: NDArray[np.int64], lengths: NDArray[np.int32]) -> None:
    for row in range(len(bounds)):
        at = bounds[row, 0]
        for column in range(len(values)):
            if words[at] & BYTE == _NULL_MARK:
                length = NULL
                at = at + 1
            else:
                length, at = length_encoded(words, at)
            values[column, row] = at
            lengths[column, row] = length
            at += max(length, 0)
        if at != bounds[row, 1]:
            raise ValueError("a row does not fill its packet")
