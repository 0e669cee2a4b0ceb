"""The columns by which an erasure finds rows, in files that were written under any of the table's schemas."""

from collections.abc import Container, Sequence

import pyarrow as pa

from tailrace.delta.log.actions import Metadata
from tailrace.delta.schema.masks import hashed_name
from tailrace.stream.hidden_columns import hashed_in
from tailrace.stream.source_metadata import SourceMetadata
from tailrace.stream.withheld_columns import described_by
from tailrace.warehouse.history.layout import OWN_COLUMNS

Key = tuple[str, ...]


class Columns:
    """The table's columns under their present names, and the dropped ones under their last.

    A column that is retyped, or dropped and added again, gets another physical name. So a present column also stands
    for the dropped ones that had one of its names, in the files that lack the column itself.
    """

    def __init__(self, own: Sequence[Metadata], of_history: Sequence[Metadata]) -> None:
        """Each is a log's metadata through time, oldest first."""
        latest = own[-1]
        fields = {column.name.casefold(): column for column in latest.schema}
        owners = {latest.physical_names[column.name]: column.name for column in latest.schema}
        by_name = {name.casefold(): name for name in latest.schema.names}
        earlier = [
            (metadata.physical_names[column.name], column)
            for metadata in reversed([*of_history, *own])
            for column in metadata.schema
            if not (of_history and column.name in OWN_COLUMNS.names)
        ]
        for physical, column in earlier:
            if physical in owners:
                by_name.setdefault(column.name.casefold(), owners[physical])
        for physical, column in earlier:
            if physical not in owners:
                owners[physical] = by_name.setdefault(column.name.casefold(), column.name)
                fields.setdefault(owners[physical].casefold(), column)
        self.schema = pa.schema(fields.values())
        self.physical_names = {name: [it for it in owners if owners[it] == name] for name in self.schema.names}
        """For each column, the names that files may have for it, newest first."""
        self._hashed = hashed_in(described_by(latest))
        self._stored_as_hashes = {it.physical_names[name] for it in own for name in hashed_in(described_by(it))}
        self.unhashed = {owners[it] for it in self._stored_as_hashes} - self._hashed
        """The columns that were hashed for a time, and are not now."""
        for name in self._hashed | self.unhashed:
            replaced = [hashed_name(it) for it in self.physical_names[name] if it not in self._stored_as_hashes]
            self.physical_names[name] += replaced
            self._stored_as_hashes.update(replaced)
        keys = (tuple(owners[it.physical_names[name]] for name in _key_of(it)) for it in reversed(own))
        self.keys: list[Key] = list(dict.fromkeys(filter(None, keys))) if _key_of(latest) else []
        """The table's key, and then its earlier ones. A table that has lost its key counts as never having had one."""

    def needs_hashing(self, name: str, stored_name: str) -> bool:
        """Whether the column is hashed, and a file that has it under this name is from before that."""
        return name in self._hashed and not self.holds_hashes(stored_name)

    def holds_hashes(self, stored_name: str) -> bool:
        return stored_name in self._stored_as_hashes

    def stored_name(self, name: str, held: Container[str]) -> str | None:
        return next((physical for physical in self.physical_names[name] if physical in held), None)


def _key_of(metadata: Metadata) -> Key:
    source = SourceMetadata.of(metadata)
    return source.key if source and set(source.key) <= metadata.physical_names.keys() else ()
