"""Shapes, which Debezium gives in the Well-Known Binary form (WKB)."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import content_of
from tailrace_sinks.feed.debezium.encoded import (
    Encoded,
    bytes_of,
    cut_up,
    nulls_as_in,
    offsets_of,
    parts_of,
    require,
    schema_of,
    struct_of,
)

_POINT_START = b"\x01\x01\x00\x00\x00"
"""Little-endian, and the type of a point. The two coordinates follow."""
_POINT_BYTES = len(_POINT_START) + 16
_SRID_BYTES = 4
_HAS_SRID = 0x20000000
_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|Infinity)|NaN"
_TEXT = schema_of("string", optional=False)
_SHAPE = {"wkb": schema_of("bytes", optional=False), "srid": schema_of("int32")}
_GEOMETRY = struct_of(
    _SHAPE | {"extensions": {"type": "map", "keys": _TEXT, "values": _TEXT, "optional": True}},
    name="io.debezium.data.geometry.Geometry",
    version=2,
    doc="Geometry",
)
_GEOGRAPHY = struct_of(_SHAPE, name="io.debezium.data.geometry.Geography", version=1, doc="Geography")
_COORDINATE = schema_of("double", optional=False)
_POINT = struct_of(
    {"x": _COORDINATE, "y": _COORDINATE, "wkb": schema_of("bytes"), "srid": schema_of("int32")},
    name="io.debezium.data.geometry.Point",
    version=1,
    doc="Geometry (POINT)",
)


def mysql_shapes(column: pa.Array) -> Encoded:
    return _geometries(*_split(column))


def postgis_shapes(column: pa.Array, *, is_geography: bool) -> Encoded:
    """PostGIS prints the hex of its extended WKB, whose type has a flag if the reference system's id follows."""
    require(pc.match_substring_regex(column, "^01([0-9A-F]{2}){8,}$"))
    digits = column.fill_null("")
    content = np.frombuffer(bytes.fromhex(content_of(digits).to_pybytes().decode()), np.uint8)
    wkb = cut_up(content, np.diff(offsets_of(digits)) // 2, column)
    kind, number = _numbers_at(wkb, 1, 8, "<i4").T
    srid = pa.array(number, mask=kind & _HAS_SRID == 0)
    return Encoded(_GEOGRAPHY, _structs({"wkb": wkb, "srid": srid}, wkb)) if is_geography else _geometries(wkb, srid)


def mysql_points(column: pa.Array) -> Encoded:
    wkb, srid = _split(column)
    require(pc.and_(pc.starts_with(wkb, _POINT_START), pc.equal(pc.binary_length(wkb), _POINT_BYTES)))
    x, y = _numbers_at(wkb, len(_POINT_START), 16, "<f8").T
    return Encoded(_POINT, _structs({"x": pa.array(x), "y": pa.array(y), "wkb": wkb, "srid": srid}, column))


def printed_points(column: pa.Array) -> Encoded:
    """Convert Postgres's points, such as `(1.5,2)`."""
    x, y = (part.cast(pa.float64()) for part in parts_of(column, rf"\((?P<x>{_NUMBER}),(?P<y>{_NUMBER})\)"))
    start = np.tile(np.frombuffer(_POINT_START, np.uint8), (len(column), 1))
    wkb = cut_up(np.hstack([start, bytes_of(x), bytes_of(y)]).ravel(), np.full(len(column), _POINT_BYTES), column)
    return Encoded(_POINT, _structs({"x": x, "y": y, "wkb": wkb, "srid": pa.nulls(len(column), pa.int32())}, column))


def _geometries(wkb: pa.Array, srid: pa.Array) -> Encoded:
    return Encoded(_GEOMETRY, _structs({"wkb": wkb, "srid": srid, "extensions": pa.nulls(len(wkb), pa.string())}, wkb))


def _split(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """MySQL stores the id of the spatial reference system before the WKB, or 0 for none."""
    require(pc.greater(pc.binary_length(column), _SRID_BYTES))
    srid = nulls_as_in(column, _numbers_at(column, 0, _SRID_BYTES, "<i4")[:, 0])
    return pc.binary_replace_slice(column, 0, _SRID_BYTES, b""), pc.if_else(pc.equal(srid, 0), None, srid)


def _numbers_at(column: pa.Array, start: int, size: int, kind: str) -> np.ndarray:
    cut = pc.binary_slice(column, start, start + size).fill_null(bytes(size))
    return bytes_of(cut.cast(pa.binary(size))).view(kind)


def _structs(members: dict[str, pa.Array], column: pa.Array) -> pa.StructArray:
    return pa.StructArray.from_arrays(list(members.values()), list(members), mask=column.is_null())
