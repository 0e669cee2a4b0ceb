"""A result as the bytes of a file: CSV, JSON Lines or Parquet."""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.base.json_rows import content_of, json_rows, texts
from tailrace.errors import SqlError
from tailrace.sql.engine.result_parts import in_parts

_ROW_GROUP_BYTES = 64 * 2**20


def write_csv(reader: pa.RecordBatchReader, stream: BinaryIO, delimiter: str = ",", *, header: bool = True) -> None:
    """Write CSV as Postgres does: NULL is an empty field, and an empty string is `""`."""

    def field(column: pa.Array) -> pa.Array:
        text = texts(column)
        if delimiter == "," and (pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type)):
            return text.fill_null("")
        in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        needs_quotes = pc.match_substring_regex(text, f'["\\x{{{ord(delimiter):x}}}\r\n]|^$')
        return pc.if_else(needs_quotes, in_quotes, text).fill_null("")

    if header:
        stream.write((delimiter.join(field(pa.array(reader.schema.names)).to_pylist()) + "\n").encode())
    for batch in reader:
        _write_lines(pc.binary_join_element_wise(*map(field, batch.columns), delimiter), stream)


def write_json_lines(reader: pa.RecordBatchReader, stream: BinaryIO) -> None:
    for batch in reader:
        _write_lines(json_rows(batch), stream)


def write_parquet(reader: pa.RecordBatchReader, stream: BinaryIO) -> None:
    names = reader.schema.names
    if twice := [name for name in names if names.count(name) > 1]:
        raise SqlError(f"The result has more than one column {twice[0]}.", "Give each column a name of its own.")
    try:
        writer = pq.ParquetWriter(stream, reader.schema, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise SqlError(f"Parquet cannot hold a column of the result. {error}", "CAST that column to TEXT.") from None
    with writer:
        for rows in in_parts(reader, _ROW_GROUP_BYTES):
            writer.write_table(rows)


def _write_lines(lines: pa.StringArray, stream: BinaryIO) -> None:
    stream.write(content_of(pc.binary_join_element_wise(lines, "\n", "")))
