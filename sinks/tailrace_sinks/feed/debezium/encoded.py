"""A column as Kafka Connect sees it, and what the converters of all types share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Schema = Mapping[str, Any]
"""A schema of Kafka Connect, in the JSON form of its `JsonConverter`."""


class Encoded(NamedTuple):
    schema: Schema
    values: pa.Array


class DoesNotFit(Exception):
    """A value cannot be written in its column's declared type. Its text must not be shown, as it is a row value."""


def schema_of(kind: str, name: str = "", *, optional: bool = True, version: int = 1, **parameters: object) -> Schema:
    """`kind` is Connect's type, and `name` that of a logical type."""
    schema: dict[str, Any] = {"type": kind, "optional": optional}
    if name:
        schema |= {"name": name, "version": version}
    if parameters:
        schema["parameters"] = {key: str(value) for key, value in parameters.items()}
    return schema


def struct_of(fields: Mapping[str, Schema], *, optional: bool = True, **others: object) -> Schema:
    members = [{**schema, "field": name} for name, schema in fields.items()]
    return {"type": "struct", "fields": members, "optional": optional, **others}


def require(fits: pa.Array) -> None:
    if not pc.all(fits, min_count=0).as_py():
        raise DoesNotFit


def parts_of(texts: pa.Array, pattern: str) -> list[pa.Array]:
    """Return what each of the pattern's named groups matches. The pattern must match all of every value."""
    parts = pc.extract_regex(texts, f"^(?:{pattern})$")
    if parts.null_count != texts.null_count:
        raise DoesNotFit
    return list(parts.flatten())


def integers_in(texts: pa.Array) -> NDArray[np.int64]:
    """NULL and the empty text count as 0."""
    numbers = pc.if_else(pc.equal(texts, ""), "0", texts).cast(pa.int64())
    return np.asarray(numbers.fill_null(0))


def nulls_as_in(column: pa.Array, values: NDArray[Any]) -> pa.Array:
    return pa.array(values, mask=np.asarray(column.is_null()))


def bytes_of(column: pa.Array) -> NDArray[np.uint8]:
    """Return a row of bytes for each value of a type that has a fixed width."""
    width = column.type.byte_width
    content = np.frombuffer(column.buffers()[1] or b"", np.uint8, len(column) * width, column.offset * width)
    return content.reshape(-1, width)


def offsets_of(column: pa.Array) -> NDArray[np.int32]:
    """Return where each text, binary value or list begins in the column's content, and where the last one ends."""
    if not len(column):
        return np.zeros(1, np.int32)
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, column.offset * 4)


def cut_up(content: NDArray[np.uint8], lengths: NDArray[Any], column: pa.Array) -> pa.BinaryArray:
    """Cut the content into one binary value for each of the column's, which is NULL where that one is."""
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32()).buffers()[1]
    buffers = [column.is_valid().buffers()[1], offsets, pa.py_buffer(np.ascontiguousarray(content))]
    return pa.Array.from_buffers(pa.binary(), len(column), buffers)


def joined(*parts: pa.Array | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")
