"""The properties that say how a managed table is stored. Changing them rewrites its files."""

from collections.abc import Mapping

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.catalog.catalog import TableKind
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.features import DELETION_VECTORS, DELETION_VECTORS_PROPERTY, reader_obstacles
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.conversion import Conversion
from tailrace.delta.table import DeltaTable
from tailrace.errors import SqlError
from tailrace.sql.engine.context import Context, confirmation
from tailrace.sql.managed.alterations import MetadataChange, alter
from tailrace.sql.managed.columns import as_managed, is_dropped
from tailrace.sql.managed.properties import choices_in, with_properties
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.names import TableName
from tailrace.warehouse.history.appending import encrypted_like, latest_history
from tailrace.warehouse.history.records import recorded_version

_OPENING = Phrase("store a table unencrypted")


def is_new_table_encrypted(context: Context, given: Mapping[str, str]) -> bool:
    default = context.warehouse.config.warehouse.encryption
    chosen = choices_in(given).encryption
    if default and chosen is False:
        context.require_owner(_OPENING)
    return default if chosen is None else chosen


def convert(context: Context, name: TableName, given: Mapping[str, str | None], change: MetadataChange) -> pa.Table:
    """Set properties among which are choices. `change` sets the others, and is enough if the choices are met."""
    choices = choices_in(given)
    target = Target.find(context, name, allow_binlog=True)
    entry = target.entry
    if entry.kind == TableKind.BINLOG:
        raise SqlError(
            f"{entry.full_name} is a binlog table, so the config says how it is stored.",
            f"Set encryption or deletion_vectors under [sources.{entry.source_name}.table.{entry.name}].",
        )

    def amend(metadata: Metadata) -> Metadata:
        target.require_listed()
        return with_properties(as_managed(metadata), given)

    def attempt() -> pa.Table:
        if not (unmet := choices.unmet_by(target.snapshot)):
            return alter(target, change)
        if unmet.encryption is False:
            context.require_owner(_OPENING)
        committed = conversion.commit(target.snapshot, amend)
        return confirmation(f"Turned {unmet} for {entry.full_name}.{_outlook(committed, encrypted=unmet.encryption)}")

    with Conversion(target.table, choices, context.user, is_dropped) as conversion:
        answer = target.replanning(attempt)
    if choices.encryption is not None:
        _convert_history(target.table)
    return answer


def _convert_history(table: DeltaTable) -> None:
    """A table that outlived its source may have a history. If this is cut short, the same statement finishes it."""
    latest = table.log.snapshot()
    if recorded_version(latest) >= 0 and (history := latest_history(table, latest)):
        encrypted_like(history, latest.metadata)


def _outlook(snapshot: Snapshot, *, encrypted: bool | None) -> str:
    if encrypted:
        return " The files and statistics of its earlier versions stay in clear until their retention has passed."
    obstacles = reader_obstacles(snapshot.protocol, snapshot.metadata)
    outlook = f" A simple Delta reader is still kept out by {', '.join(obstacles)}." if obstacles else ""
    if DELETION_VECTORS in obstacles and not snapshot.metadata.is_set(DELETION_VECTORS_PROPERTY):
        outlook += " Its change feed needs deletion vectors until upkeep or VACUUM has removed the earlier versions."
    return outlook
