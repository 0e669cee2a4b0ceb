"""Which columns of a table's earlier versions hold values that have since been hashed or excluded.

Such a column leaves the table, and a hashed one is replaced by a new column of the same name. The files of earlier
versions keep its values until they are vacuumed, so a property of the table lists it for `masking`.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace

import msgspec

from tailrace.base import formats
from tailrace.delta.log.actions import Metadata
from tailrace.stream.hidden_columns import hashed_in, hidden_in, revealed
from tailrace.stream.messages import SourceTable
from tailrace.stream.source_metadata import SourceMetadata, may_hide_columns

_PROPERTY = "tailrace.withheld"


class Former(msgspec.Struct, frozen=True):
    """A stored column that a withheld one once was."""

    physical_name: str
    is_hashed: bool


class Withheld(msgspec.Struct, frozen=True):
    """A column of the source that is hashed or excluded. It is stored under the names of these fields."""

    name: str
    is_hashed: bool
    formers: tuple[Former, ...] = ()
    """The oldest comes first."""
    is_final: bool = False
    """Set once the column was dropped, or may have another name. No config shows its values again after that."""


class Heir(msgspec.Struct, frozen=True):
    """Where a new column's earlier values are."""

    physical_name: str
    needs_hashing: bool
    goes_by_hash: bool = False
    """Whether each of the history's hashes must get the same value back in all rows, and a NULL none."""


def described_by(metadata: Metadata) -> SourceTable:
    """Return the columns and the definition that this version has from its source, if any."""
    source = SourceMetadata.of(metadata)
    return SourceTable("", metadata.schema, source.key if source else (), source.definition if source else "")


def withheld_in(metadata: Metadata) -> list[Withheld]:
    """Some have no formers: those that were never stored, and those that release 0.1.0 excluded."""
    stored: list[Withheld] = []
    if text := metadata.properties.get(_PROPERTY):
        document = formats.WITHHELD_COLUMNS.load(text.encode(), f"The property {_PROPERTY} of {metadata.name}")
        stored = msgspec.convert(document["columns"], list[Withheld])
    if not may_hide_columns(metadata):
        return stored
    table = described_by(metadata)
    listed = _folded(column.name for column in stored if not column.is_final)
    return stored + [Withheld(it, it in hashed_in(table)) for it in hidden_in(table) if it.casefold() not in listed]


def with_withheld(metadata: Metadata, columns: Iterable[Withheld]) -> Metadata:
    properties = {key: value for key, value in metadata.properties.items() if key != _PROPERTY}
    if stored := msgspec.to_builtins(list(columns)):
        document = {"format": formats.WITHHELD_COLUMNS.version, "columns": stored}
        properties[_PROPERTY] = json.dumps(document, separators=(",", ":"))
    return replace(metadata, properties=properties)


def withheld_after(earlier: Metadata, table: SourceTable, kept: Mapping[str, str]) -> list[Withheld]:
    """Return what to store when the table gets this definition. `kept` is as in `SchemaChange.columns`."""
    stored = described_by(earlier)
    new_names = {old: name for name, old in kept.items()}
    hidden = _folded(hidden_in(table))
    hashed = _folded(hashed_in(table))
    present = _folded(revealed(table).schema.names)
    # The stream does not say what an excluded column was called before, so a new one may be any that has left.
    has_newcomer = not hidden <= _folded(new_names.get(name, name) for name in revealed(stored).schema.names)
    final = []
    followed: dict[str, Withheld] = {}
    for column in withheld_in(earlier):
        name = new_names.get(column.name, column.name)
        if column.is_final or name.casefold() not in present or (has_newcomer and column.name not in new_names):
            final.append(msgspec.structs.replace(column, is_final=True))
        elif name.casefold() in hidden:
            followed[name.casefold()] = Withheld(name, name.casefold() in hashed, column.formers)
    for old, physical_name in earlier.physical_names.items():
        former = Former(physical_name, old in hashed_in(stored))
        name = new_names.get(old, old)
        folded = name.casefold()
        if folded in hidden and not (former.is_hashed and old in new_names):
            formers = followed[folded].formers if folded in followed else ()
            followed[folded] = Withheld(name, folded in hashed, (*formers, former))
        elif has_newcomer and old not in new_names:
            final.append(Withheld(old, is_hashed=False, formers=(former,), is_final=True))
    return [*dict.fromkeys(final), *(column for column in followed.values() if column.formers)]


def heirs_in(earlier: Metadata, later: Metadata) -> dict[str, Heir]:
    """Return the new columns that go on from a withheld one: those that are hashed, and those that are shown again."""
    columns = {it.name.casefold(): it for it in (*withheld_in(earlier), *withheld_in(later)) if not it.is_final}
    final = {former for it in withheld_in(later) if it.is_final for former in it.formers}
    hashed = hashed_in(described_by(later))
    heirs = {}
    for name, physical_name in later.physical_names.items():
        if physical_name not in earlier.physical_names.values() and (column := columns.get(name.casefold())):
            for former in column.formers:
                if former not in final and (name in hashed or not former.is_hashed):
                    heirs[name] = Heir(former.physical_name, name in hashed and not former.is_hashed)
    return heirs


def _folded(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}
