"""Postgres types, and the Arrow types that hold them."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import pyarrow as pa
from psycopg.postgres import types as built_in

from tailrace.base.conversions import keeps_values

_NUMERIC: Final = built_in["numeric"].oid
_NUMERIC_ARRAY: Final = built_in["numeric"].array_oid
_TEXTS: Final = {built_in["text"].oid, built_in["varchar"].oid}
_MAX_PRECISION: Final = 38
_STORED_AS: Final = {
    built_in[name].oid: family
    for family in (
        "bool", "int2", "int4 oid", "int8", "float4", "float8", "numeric", "date", "timestamp timestamptz", "uuid",
        "json", "jsonb", "bytea", "text varchar bpchar",
    )
    for name in family.split()
}  # fmt: skip
_FIXED: Final = {
    built_in[name].oid: kind
    for name, kind in {
        "bool": pa.bool_(),
        "int2": pa.int16(),
        "int4": pa.int32(),
        "int8": pa.int64(),
        "oid": pa.int64(),
        "float4": pa.float32(),
        "float8": pa.float64(),
        "date": pa.date32(),
        "timestamp": pa.timestamp("us"),
        "timestamptz": pa.timestamp("us", "UTC"),
        "bytea": pa.binary(),
    }.items()
}


class DataType(NamedTuple):
    oid: int
    domain_base: int
    domain_modifier: int
    array_element: int
    delimiter: str
    parts: list[int]
    """The types directly inside this one."""
    version: str
    """It changes whenever an enum's labels or a composite's fields do."""
    settled: bool
    """Whether the labels or fields are still the first ones, or unchanged within the log that the slot keeps."""
    family: str
    """The name of a base type, such as `hstore`, or else `enum` for an enum. It is empty for any other type."""

    @property
    def label_versions(self) -> list[str]:
        """For an enum, the OID and the catalog row's version of each label, from the oldest to the newest."""
        return self.version.split(",")


class Types:
    def __init__(self, types: Iterable[DataType]) -> None:
        self._types = {entry.oid: entry for entry in types}

    def _base(self, oid: int, modifier: int) -> tuple[DataType, int]:
        """Return the type and modifier under any domains."""
        entry = self._types[oid]
        return self._base(entry.domain_base, entry.domain_modifier) if entry.domain_base else (entry, modifier)

    def base_type(self, oid: int) -> int:
        return self._base(oid, -1)[0].oid

    def item(self, oid: int, modifier: int) -> tuple[DataType, int]:
        """Return the type and modifier of the values under any domains and inside any array."""
        entry, modifier = self._base(oid, modifier)
        return self._base(entry.array_element, modifier) if entry.array_element else (entry, modifier)

    def arrow(self, oid: int, modifier: int) -> pa.DataType:
        entry, modifier = self._base(oid, modifier)
        if not entry.array_element:
            return _scalar(entry.oid, modifier)
        if self._types[entry.array_element].delimiter != ",":
            return pa.string()
        element, modifier = self._base(entry.array_element, modifier)
        return pa.list_(_scalar(element.oid, modifier))

    def versions(self, oid: int) -> str:
        """Return a value that changes when stored values of the type may print differently."""
        entry = self._types[oid]
        return entry.version + "".join(map(self.versions, entry.parts))

    def enum_in(self, oid: int) -> DataType | None:
        """Return the enum whose labels a column of this type holds, as plain values or as the items of an array."""
        entry = self.item(oid, -1)[0]
        return entry if entry.version and not entry.parts else None

    def is_settled(self, oid: int) -> bool:
        entry = self._types[oid]
        return entry.settled and all(map(self.is_settled, entry.parts))


def print_alike(oid: int, other: int) -> bool:
    """Whether stored bytes mean the same under both types. Not every cast that needs no rewrite ensures that."""
    return oid == other or {oid, other} <= _TEXTS


def needs_rewrite(oid: int, other: int) -> bool:
    """Whether changing a column from one type to the other is certain to rewrite the table."""
    return oid in _STORED_AS and other in _STORED_AS and _STORED_AS[oid] != _STORED_AS[other]


def holds_values_of(oid: int, modifier: int, other_modifier: int) -> bool:
    """Only for numeric does the modifier choose the Arrow type."""
    return oid not in (_NUMERIC, _NUMERIC_ARRAY) or keeps_values(
        _scalar(_NUMERIC, other_modifier), _scalar(_NUMERIC, modifier)
    )


def _scalar(oid: int, modifier: int) -> pa.DataType:
    if oid != _NUMERIC or modifier < 0:
        return _FIXED.get(oid, pa.string())
    # After a 4-byte header's worth: 16 bits of precision, then a signed scale in 11 bits.
    precision = (modifier - 4) >> 16
    scale = (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
    digits = max(precision - scale, 0) + max(scale, 0)
    return pa.decimal128(digits, max(scale, 0)) if digits <= _MAX_PRECISION else pa.string()
