"""Arrow values as text and as JSON, a column at a time: no row becomes a Python object.

Decimals are exact strings, times ISO 8601 and binary base64. NaN and the infinities are strings, as JSON lacks them.
"""

import base64
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_INTERVAL = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])


def json_rows(rows: pa.Table | pa.RecordBatch) -> pa.StringArray:
    """One JSON object for each row. Of columns that share a name, the later ones get `_1`, `_2` and so on."""
    columns = [_plain(column) for column in rows.columns]
    return _objects(distinct_names(rows.schema.names), columns, len(rows))


def json_values(column: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """Each value as JSON; NULL is `null`."""
    column = _plain(column)
    kind = column.type
    text = texts(column)
    if types.is_floating(kind):
        text = pc.if_else(pc.is_finite(column), text, _joined('"', text, '"'))
    elif types.is_string(kind):
        text = _json_strings(text)
    elif not (types.is_integer(kind) or types.is_boolean(kind) or types.is_nested(kind)):
        text = _joined('"', text, '"')
    return text.fill_null("null")


def texts(column: pa.Array | pa.ChunkedArray) -> pa.StringArray:
    """Each value as plain text, or as JSON if it is nested. NULL stays NULL."""
    column = _plain(column)
    kind = column.type
    if types.is_nested(kind):
        return pc.if_else(column.is_valid(), _nested(column), None)
    if types.is_floating(kind):
        return _floats(column)
    if types.is_decimal(kind):
        return _decimals(column)
    if types.is_timestamp(kind) or types.is_date32(kind):
        return _timestamps(column)
    if types.is_interval(kind):
        return _intervals(column)
    if types.is_binary(kind):
        return _base64(column)
    return column.cast(pa.string())


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the column as one array, in the most basic layout of its type."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(column.storage)
    if types.is_dictionary(kind):
        return _plain(column.dictionary_decode())
    if types.is_large_string(kind) or types.is_string_view(kind):
        return column.cast(pa.string())
    if types.is_large_binary(kind) or types.is_binary_view(kind) or types.is_fixed_size_binary(kind):
        return column.cast(pa.binary())
    if types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return column.cast(pa.list_(kind.value_type))
    return column


def _joined(*parts: pa.Array | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")


def distinct_names(names: Sequence[str]) -> list[str]:
    chosen: dict[str, None] = {}
    for name in names:
        candidate = name
        number = 0
        while candidate in chosen or (number and candidate in names):
            number += 1
            candidate = f"{name}_{number}"
        chosen[candidate] = None
    return list(chosen)


def _objects(names: Sequence[str], columns: Sequence[pa.Array], size: int) -> pa.StringArray:
    parts = [pa.repeat("{", size)]
    for number, (name, column) in enumerate(zip(names, columns, strict=True)):
        parts += [("," if number else "") + json.dumps(name, ensure_ascii=False) + ":", json_values(column)]
    return _joined(*parts, "}")


def _nested(column: pa.Array) -> pa.StringArray:
    kind = column.type
    if types.is_struct(kind):
        return _objects(distinct_names([field.name for field in kind.fields]), column.flatten(), len(column))
    if types.is_union(kind):
        column = column.take(np.arange(len(column)))  # The accessors below ignore a slice's offset.
        return pc.choose(column.type_codes, *(json_values(column.field(number)) for number in range(kind.num_fields)))
    # A slice shares all the items of its parent, and only its own should be worked on.
    offsets = column.offsets.to_numpy() if len(column) else np.zeros(1, np.int32)
    items = column.values[offsets[0] : offsets[-1]]
    if types.is_map(kind):
        keys, values = items.flatten()
        brackets = "{}"
        members = _joined(_json_strings(texts(keys)), ":", json_values(values))
    else:
        brackets = "[]"
        members = json_values(items)
    return _joined(
        brackets[0], pc.binary_join(pa.ListArray.from_arrays(offsets - offsets[0], members), ","), brackets[1]
    )


def _json_strings(text: pa.StringArray) -> pa.StringArray:
    content = np.frombuffer(content_of(text), np.uint8)
    needed = content[(content < 0x20) | (content == ord('"')) | (content == ord("\\"))]
    # Backslashes first, as they have the highest code: the other escapes add their own.
    for character in map(chr, np.flatnonzero(np.bincount(needed))[::-1]):
        text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return _joined('"', text, '"')


def content_of(column: pa.StringArray | pa.BinaryArray) -> pa.Buffer:
    """The bytes of all values, one after the other, without a copy."""
    _, offsets, content = column.buffers()
    if not len(column) or content is None:
        return pa.py_buffer(b"")
    bounds = np.frombuffer(offsets, np.int32, len(column) + 1, column.offset * 4)
    return content.slice(int(bounds[0]), int(bounds[-1] - bounds[0]))


def _floats(column: pa.Array) -> pa.StringArray:
    text = column.cast(pa.string())
    text = pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined(text, ".0"), text)
    if pc.all(pc.is_finite(column), min_count=0).as_py():
        return text
    return pc.if_else(pc.is_nan(column), "NaN", pc.replace_substring(text, "inf", "Infinity"))


def _decimals(column: pa.Array) -> pa.StringArray:
    """Arrow would write a small value with an exponent, so the point is put into the whole number's digits."""
    scale = column.type.scale
    whole = pa.decimal256 if types.is_decimal256(column.type) else pa.decimal128
    column = column if column.type.bit_width >= 128 else column.cast(pa.decimal128(38, scale))
    signed = column.view(whole(column.type.precision, 0)).cast(pa.string())
    if not scale:
        return signed
    digits = pc.ascii_lpad(pc.ascii_ltrim(signed, "-"), scale + 1, "0")
    pointed = pc.binary_replace_slice(digits, -scale, -scale, ".")
    return _joined(pc.if_else(pc.starts_with(signed, "-"), "-", ""), pointed)


def _timestamps(column: pa.Array) -> pa.StringArray:
    if types.is_timestamp(column.type):
        ticks = column.view(pa.int64())
        text = pc.replace_substring(ticks.view(pa.timestamp(column.type.unit)).cast(pa.string()), " ", "T")
        text = _joined(text, "Z") if column.type.tz else text
    else:
        ticks = column.view(pa.int32())
        text = column.cast(pa.string())
    infinite = 2 ** (ticks.type.bit_width - 1) - 1  # This is how DuckDB stores infinity.
    return pc.if_else(pc.equal(ticks, infinite), "infinity", pc.if_else(pc.equal(ticks, -infinite), "-infinity", text))


def _intervals(column: pa.Array) -> pa.StringArray:
    parts = np.frombuffer(column.buffers()[1] or b"", _INTERVAL, len(column), column.offset * _INTERVAL.itemsize)
    months, days, nanoseconds = (pa.array(parts[name].astype(np.int64)) for name in ("months", "days", "nanoseconds"))
    seconds = _decimals(nanoseconds.cast(pa.decimal128(38, 0)).view(pa.decimal128(38, 9)))
    seconds = pc.ascii_rtrim(pc.ascii_rtrim(seconds, "0"), ".")
    text = _joined("P", months.cast(pa.string()), "M", days.cast(pa.string()), "DT", seconds, "S")
    return pc.if_else(column.is_valid(), text, None)


def _base64(column: pa.BinaryArray) -> pa.StringArray:
    """Values that are padded to a multiple of three bytes can be encoded together, and cut apart again."""
    values = column.fill_null(b"")
    lengths = pc.binary_length(values).to_numpy().astype(np.int64)
    padding = -lengths % 3
    padded = pc.binary_join_element_wise(values, pa.array([b"", b"\0", b"\0\0"]).take(padding), b"")
    encoded = np.frombuffer(bytearray(base64.b64encode(content_of(padded))), np.uint8)
    ends = np.cumsum((lengths + padding) // 3 * 4)
    encoded[ends[padding > 0] - 1] = ord("=")
    encoded[ends[padding > 1] - 2] = ord("=")
    offsets = pa.array(np.concatenate([[0], ends]), pa.int32()).buffers()[1]
    return pc.if_else(column.is_valid(), pa.StringArray.from_buffers(len(column), offsets, pa.py_buffer(encoded)), None)
