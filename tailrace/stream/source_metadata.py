"""What a binlog table's Delta log records about its source: its definition, and the position that it has reached."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.stream.messages import Partitioning, SourceTable, StalePart
from tailrace.stream.positions import Position, Span
from tailrace.stream.state import KnownTable

_PROPERTY = "tailrace.origin"
_PARTITIONS_PURPOSE = "source partitions"
_Partitions = tuple[Partitioning | None, StalePart | None]


@stored_as(
    "stream", "key", "definition", "partition_by", "partitions", high_watermark="ceiling", changelog_prefix="own_log"
)
@dataclass(frozen=True)
class SourceMetadata:
    """Written by each snapshot and schema change, as a table property."""

    stream: str
    key: tuple[str, ...]
    definition: str
    high_watermark: Position
    """The last snapshot's high watermark, or empty if that was exact.

    Until the table's position includes it, some rows may be newer than that position.
    """
    changelog_prefix: str = ""
    partition_by: tuple[str, ...] = ()
    """The partition columns as the config named them. They may have been renamed since."""
    partitions: str = ""
    """The source's partitioning and the stale part, as `stored_partitions` gives them."""

    @classmethod
    def of(cls, metadata: Metadata) -> "SourceMetadata | None":
        if _PROPERTY not in metadata.properties:
            return None
        found = formats.SOURCE_METADATA.load(
            metadata.properties[_PROPERTY].encode(), f"The property {_PROPERTY} of {metadata.name}"
        )
        high_watermark = Position.from_json(found["ceiling"])
        partition_by = tuple(found["partition_by"])
        return from_stored(
            cls, found, key=tuple(found["key"]), high_watermark=high_watermark, partition_by=partition_by
        )

    def is_exact_at(self, position: Position) -> bool:
        return position.includes(self.high_watermark)

    def properties(self) -> dict[str, str]:
        document = {
            "format": formats.SOURCE_METADATA.version,
            **to_stored(self),
            "ceiling": self.high_watermark.to_json(),
        }
        if not self.partitions:
            del document["partitions"]
        return {_PROPERTY: json.dumps(document, separators=(",", ":"))}


def has_source(metadata: Metadata) -> bool:
    return _PROPERTY in metadata.properties


def may_hide_columns(metadata: Metadata) -> bool:
    """A quick test. Feeds make it for each commit, and the definition of a merged table is large."""
    return "hidden_columns" in metadata.properties.get(_PROPERTY, "")


def stored_partitions(described: SourceTable, table: DeltaTable, metadata: Metadata) -> str:
    """Return the text to store, which is encrypted like the table. It changes only if its content does."""
    partitions = described.partitioning, described.stale
    if not any(partitions):
        return ""
    if (earlier := SourceMetadata.of(metadata)) and _opened(earlier.partitions, table, metadata) == partitions:
        return earlier.partitions
    document = msgspec.json.encode(partitions)
    key = table.key_for(metadata)
    return key.encrypt_to_text(document, _PARTITIONS_PURPOSE) if key else document.decode()


def _opened(stored: str, table: DeltaTable, metadata: Metadata) -> _Partitions:
    if not stored:
        return None, None
    key = table.key_for(metadata)
    return msgspec.json.decode(key.decrypt_text(stored, _PARTITIONS_PURPOSE) if key else stored, type=_Partitions)


def known_table(name: str, table: DeltaTable, snapshot: Snapshot) -> KnownTable | None:
    """Return what this Delta snapshot records about the source's table. Return None if it was never read."""
    if not (stored := SourceMetadata.of(snapshot.metadata)):
        return None
    metadata = snapshot.metadata
    partitions = _opened(stored.partitions, table, metadata)
    described = SourceTable(name, metadata.schema, stored.key, stored.definition, stored.changelog_prefix, *partitions)
    return KnownTable(described, from_applications(stored.stream, snapshot.applications))


def as_applications(stream: str, position: Position) -> dict[str, int]:
    """Encode the position as Delta `txn` actions, one for each span.

    Such actions outlive Delta checkpoints and log clean-up, and need no table feature. A position only grows, so an old
    action stays true even after its span has been joined to another.
    """
    return {f"tailrace/{stream}/{first}/{origin}": last for origin, first, last in position.spans}


def from_applications(stream: str, applications: Mapping[str, int]) -> Position:
    prefix = f"tailrace/{stream}/"
    ours = {name.removeprefix(prefix): last for name, last in applications.items() if name.startswith(prefix)}
    return Position.of(Span(name.partition("/")[2], int(name.partition("/")[0]), last) for name, last in ours.items())
