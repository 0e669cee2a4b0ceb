"""Printing results. Arrow is loaded only to print, since the command line imports this module for its help."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, BinaryIO

from tailrace_pipeline.runtime.printable import printable

if TYPE_CHECKING:
    import pyarrow as pa

SHOWN_ROWS = 1000
SHOWN_CHARACTERS = 300
_WIDEST_RECORD = 120


class OutputFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    ARROW = "arrow"


def write(reader: pa.RecordBatchReader, format: OutputFormat, stream: BinaryIO) -> None:
    from tailrace.sql.engine.result_files import write_csv, write_json_lines

    writers: dict[OutputFormat, Callable[[pa.RecordBatchReader, BinaryIO], None]] = {
        OutputFormat.TABLE: _write_table,
        OutputFormat.CSV: write_csv,
        OutputFormat.JSONL: write_json_lines,
        OutputFormat.ARROW: _write_arrow,
    }
    if reader.schema.names or format == OutputFormat.ARROW:
        writers[format](reader, stream)
    stream.flush()


def _write_arrow(reader: pa.RecordBatchReader, stream: BinaryIO) -> None:
    import pyarrow as pa

    # Do not close the writer after an error. Its end mark would make a partial result look complete.
    writer = pa.ipc.new_stream(stream, reader.schema)
    for batch in reader:
        writer.write_batch(batch)
    writer.close()


def _write_table(reader: pa.RecordBatchReader, stream: BinaryIO) -> None:
    import pyarrow as pa

    from tailrace.base.json_rows import texts

    rows: list[Sequence[str | None]] = []
    for batch in reader:
        wanted = batch.slice(0, SHOWN_ROWS + 1 - len(rows))
        rows += zip(*(texts(column).to_pylist() for column in wanted.columns), strict=True)
        if len(rows) > SHOWN_ROWS:
            break
    if reader.schema.names == ["explain_key", "explain_value"]:
        lines = [printable(line) for _, plan in rows for line in (plan or "").split("\n")]
    else:
        numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        to_right = [any(test(kind) for test in numeric) for kind in reader.schema.types]
        lines = [*_laid_out(reader.schema.names, rows[:SHOWN_ROWS], to_right), _summary(rows)]
    stream.write("".join(line + "\n" for line in lines).encode())


def _laid_out(names: Sequence[str], rows: Sequence[Sequence[str | None]], to_right: Sequence[bool]) -> list[str]:
    header, *body = [[_cell(value) for value in row] for row in (names, *rows)]
    lines = _aligned([header, *body], to_right)
    if len(body) == 1 and max(map(len, lines)) > _WIDEST_RECORD:
        return _aligned(list(zip(header, body[0], strict=True)), [False, False])
    rule = "─┼─".join("─" * width for width in _widths([header, *body]))
    return [lines[0], rule, *lines[1:]]


def _aligned(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> list[str]:
    from rich.cells import cell_len

    def padded(cell: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return space + cell if to_right[column] else cell + space

    widths = _widths(rows)
    return [" │ ".join(map(padded, row, range(len(row)))).rstrip(" ") for row in rows]


def _widths(rows: Sequence[Sequence[str]]) -> list[int]:
    from rich.cells import cell_len

    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _cell(value: str | None) -> str:
    if value is None:
        return "NULL"
    return printable(value[:SHOWN_CHARACTERS]) + ("…" if len(value) > SHOWN_CHARACTERS else "")


def _summary(rows: Sequence[Sequence[str | None]]) -> str:
    more = len(rows) > SHOWN_ROWS
    cut = any(len(value or "") > SHOWN_CHARACTERS for row in rows[:SHOWN_ROWS] for value in row)
    notes = [f"only the first {SHOWN_ROWS} rows" if more else "1 row" if len(rows) == 1 else f"{len(rows)} rows"]
    notes += [f"values cut at {SHOWN_CHARACTERS} characters"] if cut else []
    notes += ["--format csv or jsonl prints everything"] if more or cut else []
    return f"({'; '.join(notes)})"
