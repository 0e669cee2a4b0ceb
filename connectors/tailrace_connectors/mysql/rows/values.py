"""For each logged type: how the kernel reads it, and how its cells become the same Arrow values as a snapshot's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pymysqlreplication.constants import FIELD_TYPE as TYPE

from tailrace_connectors.decoding.cells import Cells
from tailrace_connectors.mysql.mariadb.values import PRINTERS, uncompressed
from tailrace_connectors.mysql.rows import images
from tailrace_connectors.mysql.rows.charsets import BINARY, Charsets
from tailrace_connectors.mysql.rows.decimals import packed_size, print_decimals
from tailrace_connectors.mysql.rows.json_columns import print_documents
from tailrace_connectors.mysql.rows.key_losses import ambiguous_labels
from tailrace_connectors.mysql.rows.table_map import INTEGER_BYTES, VECTOR, LoggedColumn
from tailrace_connectors.mysql.rows.vectors import as_vectors
from tailrace_connectors.mysql.schema.column_types import (
    TEMPORAL_TYPES,
    UNSIGNED_64,
    VECTOR_TYPE,
    ColumnType,
    bit_type,
    decimal_type,
    integer_type,
)

Finish = Callable[[Cells, int], pa.Array]


@dataclass(frozen=True)
class Codec:
    type: pa.DataType
    plan: tuple[int, int, int, int]
    finish: Finish
    losses: Callable[[Cells, int], NDArray[np.bool_]] | None = None
    """For a text column, marks the rows whose value may decode to the same text as another value."""


def codec(column: LoggedColumn, charsets: Charsets, declared: ColumnType | None, *, is_mariadb: bool) -> Codec:
    """Choose how to read a column. `declared` is its type in the table's definition, which has more than the log."""
    size = column.size
    fraction_bytes = (size + 1) // 2
    match column.type:
        case kind if kind in INTEGER_BYTES:
            reading = images.UNSIGNED if column.unsigned else images.SIGNED
            return _number(integer_type(8 * size, unsigned=column.unsigned), reading, size)
        case TYPE.FLOAT | TYPE.DOUBLE if is_mariadb:
            return _without_negative_zero(pa.float32() if column.type == TYPE.FLOAT else pa.float64())
        case TYPE.FLOAT:
            return _number(pa.float32(), images.UNSIGNED, 4)
        case TYPE.DOUBLE:
            return _number(pa.float64(), images.UNSIGNED, 8)
        case TYPE.BIT if 1 <= size <= 64:
            return _number(bit_type(size), images.BIG_ENDIAN, (size + 7) // 8)
        case TYPE.NEWDECIMAL if column.scale <= size and 1 <= size <= 65:
            return _decimal(size, column.scale, zero_filled=bool(declared and declared.zero_filled))
        case TYPE.YEAR:
            return _number(pa.int16(), images.YEAR, 1)
        case TYPE.DATE:
            return _number(TEMPORAL_TYPES["date"], images.DATE, 3)
        case TYPE.DATETIME2 if size <= 6:
            return _number(TEMPORAL_TYPES["datetime"], images.DATETIME, 5 + fraction_bytes)
        case TYPE.TIMESTAMP2 if size <= 6:
            return _number(TEMPORAL_TYPES["timestamp"], images.TIMESTAMP, 4 + fraction_bytes)
        case TYPE.TIME2 if size <= 6:
            return _string(images.BIG_ENDIAN, 3 + fraction_bytes, partial(_times, size))
        case TYPE.ENUM | TYPE.SET if 1 <= size <= 8:
            return _labelled(column, charsets.decode_each(column.labels, column.collation))
        case kind if kind == VECTOR and 1 <= size <= 4:
            return Codec(VECTOR_TYPE, (images.PREFIXED, size, 0, 0), _vectors)
        case TYPE.VARCHAR if declared and declared.base == "vector" and column.collation == BINARY:
            return Codec(VECTOR_TYPE, (images.PREFIXED, 1 if size < 256 else 2, 0, 0), _vectors)
        case TYPE.JSON if 1 <= size <= 4:
            return _string(images.PREFIXED, size, _documents)
        case TYPE.BLOB | TYPE.GEOMETRY if 1 <= size <= 4:
            return _characters(column, size, charsets)
        case TYPE.STRING if declared and column.collation == BINARY and (declared.base, size) in PRINTERS:
            return _string(images.PREFIXED, 1, partial(_printed, PRINTERS[declared.base, size], size))
        case TYPE.VARCHAR | TYPE.STRING:
            return _characters(column, 1 if size < 256 else 2, charsets)
    raise ValueError("a table map holds an impossible type")


def _number(kind: pa.DataType, reading: int, size: int) -> Codec:
    finish: Finish = _unsigned_64 if kind == UNSIGNED_64 else lambda cells, column: cells.numbers(column, kind)
    return Codec(kind, (reading, size, 0, 0), finish)


def _without_negative_zero(kind: pa.DataType) -> Codec:
    """Turn -0 into 0. MariaDB can store it, but prints it as 0, which is all that a snapshot sees."""
    plan = (images.UNSIGNED, kind.byte_width, 0, 0)
    zero = pa.scalar(0.0, kind)
    return Codec(kind, plan, lambda cells, column: pc.add(cells.numbers(column, kind), zero))


def _string(reading: int, size: int, finish: Finish) -> Codec:
    return Codec(pa.string(), (reading, size, 0, 0), finish)


def _labelled(column: LoggedColumn, labels: list[str]) -> Codec:
    is_set = column.type == TYPE.SET
    finish = partial(_sets, labels) if is_set else partial(_enums, pa.array(["", *labels], pa.string()))

    def losses(cells: Cells, index: int) -> NDArray[np.bool_]:
        return ambiguous_labels(cells.numbers(index, pa.uint64()), labels, is_set=is_set)

    return replace(_string(images.UNSIGNED, column.size, finish), losses=losses)


def _characters(column: LoggedColumn, prefix: int, charsets: Charsets) -> Codec:
    collation = column.collation
    stored = _uncompressed if column.compressed else Cells.binary
    if column.type != TYPE.GEOMETRY and collation != BINARY:
        text = _string(images.PREFIXED, prefix, lambda cells, index: charsets.decode(stored(cells, index), collation))
        return replace(text, losses=lambda cells, index: charsets.losses(stored(cells, index), collation))
    finish: Finish = partial(_padded, column.size) if column.type == TYPE.STRING else stored
    return Codec(pa.binary(), (images.PREFIXED, prefix, 0, 0), finish)


def _decimal(precision: int, scale: int, *, zero_filled: bool) -> Codec:
    kind = decimal_type(precision, scale)
    size = packed_size(precision, scale)
    if precision <= 18:
        plan = (images.DECIMAL, size, precision - scale, scale)
        return Codec(kind, plan, lambda cells, column: cells.numbers(column, kind))

    def finish(cells: Cells, column: int) -> pa.Array:
        text = print_decimals(_matrix(cells, column, size), precision, scale, zero_filled=zero_filled)
        return pc.if_else(_present(cells, column), text, None).cast(kind)

    return Codec(kind, (images.FIXED, size, 0, 0), finish)


def _present(cells: Cells, column: int) -> NDArray[np.bool_]:
    return cells.lengths[column, : cells.rows] >= 0


def _matrix(cells: Cells, column: int, width: int) -> NDArray[np.uint8]:
    """The cells' bytes as rows, filled up with zeros."""
    used = np.arange(width) < cells.lengths[column, : cells.rows, None]
    matrix = np.zeros((cells.rows, width), np.uint8)
    matrix[used] = np.frombuffer(cells.binary(column).buffers()[2], np.uint8)
    return matrix


def _unsigned_64(cells: Cells, column: int) -> pa.Array:
    return cells.numbers(column, pa.uint64()).cast(UNSIGNED_64)


def _padded(width: int, cells: Cells, column: int) -> pa.Array:
    """Put back the zeros at the end of a BINARY, which the log leaves out."""
    buffers = [None, pa.py_buffer(_matrix(cells, column, width).ravel())]
    whole = pa.Array.from_buffers(pa.binary(width), cells.rows, buffers).cast(pa.binary())
    return pc.if_else(_present(cells, column), whole, None)


def _uncompressed(cells: Cells, column: int) -> pa.Array:
    return uncompressed(cells.binary(column))


def _printed(printer: Callable[[NDArray[np.uint8]], pa.Array], width: int, cells: Cells, column: int) -> pa.Array:
    return pc.if_else(_present(cells, column), printer(_matrix(cells, column, width)), None)


def _vectors(cells: Cells, column: int) -> pa.Array:
    return as_vectors(cells.binary(column))


def _enums(labels: pa.Array, cells: Cells, column: int) -> pa.Array:
    return labels.take(cells.numbers(column, pa.int64()))


def _sets(labels: list[str], cells: Cells, column: int) -> pa.Array:
    def printed(members: int) -> str:
        text = ""
        for bit, label in enumerate(labels):
            if members >> bit & 1:
                text += f",{label}" if text else label  # Like the server, no comma follows an empty first label.
        return text

    encoded = cells.numbers(column, pa.uint64()).dictionary_encode()
    return pa.array(map(printed, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _documents(cells: Cells, column: int) -> pa.Array:
    """Print each distinct document once, as an update's two images usually hold the same one."""
    encoded = cells.binary(column).dictionary_encode()
    return print_documents(encoded.dictionary).take(encoded.indices)


def _times(digits: int, cells: Cells, column: int) -> pa.Array:
    """Print TIME values. Each is one number of hours, minutes, seconds and fraction, offset to make it positive."""
    fraction_bytes = (digits + 1) // 2
    signed = cells.values[column, : cells.rows] - (0x80_0000 << 8 * fraction_bytes)
    clock, fraction = np.divmod(np.abs(signed), 256**fraction_bytes)

    def padded(numbers: NDArray[np.int64], width: int) -> pa.Array:
        return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")

    parts = [padded(clock >> 12, 2), ":", padded(clock >> 6 & 63, 2), ":", padded(clock & 63, 2)]
    if digits:
        parts += [".", padded(fraction // 10 ** (digits % 2), digits)]
    text = pc.binary_join_element_wise(pc.if_else(signed < 0, "-", ""), *parts, "")
    return pc.if_else(_present(cells, column), text, None)
