"""Giving a stored table the definition that its source now has."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from tailrace.base.conversions import keeps_values
from tailrace.config.sources import SourceConfig
from tailrace.crypto.value_hashes import hashed_type
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.alter import Alter, Derived
from tailrace.delta.write.merge import Merge
from tailrace.delta.write.transaction import Transaction
from tailrace.stream.hidden_columns import hashed_in, hidden_in
from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace.stream.positions import Position
from tailrace.stream.source_metadata import SourceMetadata, as_applications, known_table, stored_partitions
from tailrace.stream.withheld_columns import described_by, with_withheld, withheld_after
from tailrace.warehouse.restore_pause import with_pause
from tailrace_sinks.mirror.merge.commit_retry import Result, retry_after_compaction
from tailrace_sinks.mirror.schema.layouts import layout_after


class Evolution:
    def __init__(
        self, table: DeltaTable, config: SourceConfig, described: SourceTable, change: SchemaChange | None = None
    ) -> None:
        """`change` says what becomes of each column. Without it, columns match by name and type."""
        self.table = table
        self.snapshot = table.log.snapshot()
        self._described = described
        self._config = config
        self._options = config.options_of(described.name)
        metadata = self.snapshot.metadata
        self.earlier = SourceMetadata.of(metadata)
        kept = change.columns if change else _kept_by_name(metadata.schema, described)
        hashed = hashed_in(described)
        was_hashed = hashed_in(described_by(metadata)) if self.earlier else hashed
        self._kept = {name: old for name, old in kept.items() if name in hashed or old not in was_hashed}
        # Hashes go into a new column, so that no reader takes the clear values of older files for them.
        self._derived = {
            name: Derived(old, table.hasher.hashes, name in described.key)
            for name, old in self._kept.items()
            if name in hashed and old not in was_hashed
        }
        self._withheld = withheld_after(metadata, described, self._kept) if self.earlier else []
        self._defaults = change.defaults if change else None
        self._layout = layout_after(config, described, metadata, self._kept)
        self.alter = self._planned()

    @property
    def keeps_rows(self) -> bool:
        """Whether the stored rows can still be matched with the source's after the change.

        If not, they are deleted with their old columns, so that the change feed shows them whole.
        """
        columns = self.snapshot.metadata.schema.names
        described = self._described
        identity = self.earlier.key if self.earlier and self.earlier.key else columns
        retyped = {name for name in described.schema.names if name in columns} - self._kept.keys()
        return bool(self._kept) and self._kept.keys() >= set(described.key) and retyped.isdisjoint(identity)

    def description(self, reason: str) -> str:
        """Return the description of a snapshot's commit, for the table's history."""
        return f"Re-read: {reason}" if self.earlier else "First snapshot"

    def metadata(self, stream: str, high_watermark: Position | None = None) -> Metadata:
        described = self._described
        metadata = self.alter.metadata
        marks = (
            described.definition,
            high_watermark or Position(),
            described.changelog_prefix,
            self._options.partition_by,
            stored_partitions(described, self.table, metadata),
        )
        name = ".".join(self._config.place_of((metadata.name or "").partition(".")[0], described.name))
        properties = {**metadata.properties, **SourceMetadata(stream, described.key, *marks).properties()}
        metadata = with_withheld(replace(metadata, name=name, properties=properties), self._withheld)
        return with_pause(metadata, paused=False)

    def commit(
        self, metadata: Metadata, stream: str, position: Position, description: str, tags: Mapping[str, str] = {}
    ) -> None:
        def attempt() -> Snapshot:
            alter = self._planned()
            alter.metadata = metadata
            return alter.commit(as_applications(stream, position), description, tags)

        self.snapshot = self.retry_after_compaction(attempt)

    def retry_after_compaction(self, attempt: Callable[[], Result]) -> Result:
        """Run `attempt` until no upkeep conflicts with it. It must read `snapshot` anew each time, as that moves on."""
        return retry_after_compaction(self.table, self._catch_up, attempt)

    def emptied(self, metadata: Metadata) -> tuple[Transaction, Merge]:
        """Begin a commit that removes all the table's files, without reading any."""
        transaction = Transaction(self.table, self.snapshot, metadata)
        merge = Merge(transaction, self._described.key)
        merge.remove_files(self.snapshot.files.values())
        return transaction, merge

    def _planned(self) -> Alter:
        kept = {name: old for name, old in self._kept.items() if name not in self._derived}
        alter = Alter(self.table, self.snapshot, self._layout, kept, self._defaults, self._derived)
        # If a column is newly excluded, rewrite the files, so that its values are gone from them too.
        stored = known_table(self._described.name, self.table, self.snapshot)
        excludes_more = stored and hidden_in(self._described).keys() - hidden_in(stored.table).keys()
        alter.rewrites_files |= bool(excludes_more and alter.dropped)
        return alter

    def _catch_up(self) -> bool:
        """Move past the commits of upkeep, and return whether there were any.

        Stop at one that changes metadata, such as a comment, because our own metadata would undo it.
        """
        known = self.snapshot
        log = self.table.log
        while (
            (commit := log.find_commit(self.snapshot.version + 1))
            and commit.is_upkeep
            and not commit.bodies("metaData")
        ):
            self.snapshot = log.advance(self.snapshot, commit)
        return self.snapshot is not known


def _kept_by_name(earlier: pa.Schema, described: SourceTable) -> dict[str, str]:
    def converts(old: pa.DataType, new: pa.DataType) -> bool:
        is_printable_list = pa.types.is_list(old) and not pa.types.is_binary(old.value_type)
        # A changelog-only table cannot be re-read, so its stored values are the only ones that it has.
        return (
            bool(described.changelog_prefix)
            or keeps_values(old, new)
            or (is_printable_list and pa.types.is_string(new))
        )

    shared = (column for column in described.schema if column.name in earlier.names)
    hashed = hashed_in(described)
    types = ((column, earlier.field(column.name).type) for column in shared)
    return {
        column.name: column.name
        for column, old in types
        if (hashed_type(old) == column.type if column.name in hashed else converts(old, column.type))
    }
