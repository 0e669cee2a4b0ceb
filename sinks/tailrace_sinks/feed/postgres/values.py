"""Arrow's types as Postgres's, and its values as the text that Postgres reads, a column at a time."""

import binascii

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv, types

from tailrace.base.json_rows import content_of, texts
from tailrace_sinks.feed.postgres.failures import ValueRefused

MAX_VALUE_BYTES = 500_000_000
"""A message to the server holds under 1 GiB, and escapes or hex digits can double a value."""

_TYPES = {
    pa.bool_(): "boolean",
    pa.int8(): "smallint",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.string(): "text",
    pa.binary(): "bytea",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
}
_DAY = 86_400_000_000
_FIRST_DAY = -2_440_588
"""24 November 4714 BC, in days since 1970. Postgres's dates end with the year 5874897. Its times outlast ours."""
_LAST_DAY = 2_145_042_905
_PLAIN_DAYS = range(-719_162, 2_932_897)
"""The years 1 to 9999, which Arrow prints as Postgres reads them."""
_CYCLE_DAYS = 146_097
"""The calendar repeats every 400 years."""


def postgres_type(kind: pa.DataType) -> str:
    if types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if types.is_list(kind) and not types.is_nested(kind.value_type):
        return postgres_type(kind.value_type) + "[]"
    return "jsonb" if types.is_nested(kind) else _TYPES[kind]


def as_csv(rows: pa.Table, table: str) -> pa.Buffer:
    """For COPY. Arrow quotes every string and no NULL, which is how Postgres tells the two apart."""
    columns = {
        name: column if types.is_integer(column.type) else as_text(column, f"{table}.{name}")
        for name, column in zip(rows.column_names, rows.columns, strict=True)
    }
    content = pa.BufferOutputStream()
    csv.write_csv(pa.table(columns), content, csv.WriteOptions(include_header=False, batch_size=len(rows)))
    return content.getvalue()


def as_array(column: pa.ChunkedArray, name: str) -> str:
    """The whole column as the text of one array, to be passed as a parameter."""
    bounds = np.array([0, len(column)], np.int32)
    return str(_arrays(bounds, as_text(column, name), column.type)[0].as_py())


def as_text(column: pa.Array | pa.ChunkedArray, name: str) -> pa.StringArray:
    """NULL stays NULL. Raise ValueRefused, which gives `name`, if Postgres cannot hold one of the values."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _require_fit(column, name)
    return _printed(column)


def _require_fit(column: pa.Array, name: str) -> None:
    kind = column.type
    if types.is_struct(kind):
        for field in column.flatten():
            _require_fit(field, name)
    elif types.is_map(kind):
        _require_fit(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))).flatten(), name)
    elif types.is_list(kind):
        _require_fit(column.flatten(), name)
    elif types.is_string(kind) or types.is_binary(kind):
        content = np.frombuffer(content_of(column), np.uint8)
        if len(content) > MAX_VALUE_BYTES and pc.max(pc.binary_length(column)).as_py() > MAX_VALUE_BYTES:
            raise ValueRefused(f"A value of {name} is larger than the {MAX_VALUE_BYTES:,} bytes that Postgres takes.")
        # A NULL may have any bytes, so the quick test alone does not decide.
        if types.is_string(kind) and not content.all() and pc.any(pc.match_substring(column, "\0")).as_py():
            raise ValueRefused(f"A value of {name} has a NUL character, which Postgres cannot hold in text.")
    elif types.is_temporal(kind):
        ticks, per_day, infinity = _ticks(column)
        days = ticks[np.abs(ticks) != infinity] // per_day
        if len(days) and (days.min() < _FIRST_DAY or days.max() > _LAST_DAY):
            raise ValueRefused(f"A value of {name} lies outside the years that Postgres holds, 4713 BC to 5874897.")


def _printed(column: pa.Array) -> pa.StringArray:
    kind = column.type
    if postgres_type(kind) == "jsonb":
        return texts(column)
    if types.is_list(kind):
        offsets = column.offsets.to_numpy()
        items = _printed(column.values[offsets[0] : offsets[-1]])
        return pc.if_else(column.is_valid(), _arrays(offsets - offsets[0], items, kind.value_type), None)
    if types.is_binary(kind):
        return _hex(column)
    return _times(column) if types.is_temporal(kind) else column.cast(pa.string())


def _arrays(offsets: NDArray[np.int32], items: pa.StringArray, kind: pa.DataType) -> pa.StringArray:
    if types.is_string(kind) or types.is_binary(kind) or types.is_nested(kind):
        items = _joined('"', pc.replace_substring(pc.replace_substring(items, "\\", "\\\\"), '"', '\\"'), '"')
    return _joined("{", pc.binary_join(pa.ListArray.from_arrays(offsets, items.fill_null("NULL")), ","), "}")


def _hex(column: pa.BinaryArray) -> pa.StringArray:
    values = column.fill_null(b"")
    offsets = pa.array(np.concatenate([[0], 2 * np.cumsum(pc.binary_length(values))]), pa.int32()).buffers()[1]
    digits = pa.StringArray.from_buffers(len(column), offsets, pa.py_buffer(binascii.hexlify(content_of(values))))
    return pc.if_else(column.is_valid(), _joined("\\x", digits), None)


def _ticks(column: pa.Array) -> tuple[NDArray[np.int64], int, int]:
    """Return the numbers of a date or time column, how many make a day, and the one that DuckDB calls infinity."""
    is_date = types.is_date(column.type)
    ticks = column.view(pa.int32() if is_date else pa.int64()).fill_null(0).to_numpy().astype(np.int64, copy=False)
    return (ticks, 1, 2**31 - 1) if is_date else (ticks, _DAY, 2**63 - 1)


def _times(column: pa.Array) -> pa.StringArray:
    """The zone is left out, as the session's is UTC."""
    ticks, per_day, infinity = _ticks(column)
    kind = column.type if per_day == 1 else pa.timestamp("us")
    if not len(ticks) or all(int(bound) // per_day in _PLAIN_DAYS for bound in (ticks.min(), ticks.max())):
        return column.view(kind).cast(pa.string())
    # Print the same day of a year between 1970 and 2370, and then put the true year in its place.
    cycles, rest = np.divmod(ticks, _CYCLE_DAYS * per_day)
    near = pa.array(rest, pa.int32() if per_day == 1 else pa.int64()).view(kind)
    years = pc.year(near).to_numpy() + 400 * cycles
    digits = pc.ascii_lpad(pa.array(np.where(years > 0, years, 1 - years)).cast(pa.string()), 4, "0")
    text = _joined(digits, pc.utf8_slice_codeunits(near.cast(pa.string()), 4), pc.if_else(years > 0, "", " BC"))
    text = pc.if_else(ticks == infinity, "infinity", pc.if_else(ticks == -infinity, "-infinity", text))
    return pc.if_else(column.is_valid(), text, None)


def _joined(*parts: pa.Array | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")
