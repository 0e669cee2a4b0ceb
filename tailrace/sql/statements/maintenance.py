"""RESTORE, OPTIMIZE and VACUUM, which binlog tables take too."""

from dataclasses import dataclass, replace
from datetime import datetime

import pyarrow as pa

from tailrace.catalog.catalog import TableKind
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.maintenance.compaction import Compaction, all_groups
from tailrace.delta.maintenance.restore import restore
from tailrace.delta.maintenance.vacuum import Vacuum
from tailrace.erasure.owed_deletes import release_keys
from tailrace.errors import CommitConflict, SqlError
from tailrace.sql.engine.context import Context, Statement, confirmation
from tailrace.sql.engine.points import Points
from tailrace.sql.managed.columns import as_managed
from tailrace.sql.managed.targets import Target
from tailrace.sql.syntax.names import TableName, read_table_name
from tailrace.sql.syntax.time_travel import Computed, Point, PointKind, read_point
from tailrace.sql.syntax.tokens import TokenCursor
from tailrace.stream.withheld_columns import with_withheld, withheld_in
from tailrace.upkeep import histories
from tailrace.upkeep.policy import Policy
from tailrace.warehouse.consumer_retention import first_needed_version, first_unpublished_versions
from tailrace.warehouse.history import layout
from tailrace.warehouse.restore_pause import Paused, how_to_resume, with_pause

_MAX_RETAINED_HOURS = 1000 * 365 * 24
_COMPACTION_ROUNDS = 5
_RESTORED = pa.schema({"version": pa.int64(), "restored_version": pa.int64(), "notes": pa.string()})
_SPARE_FILES = pa.schema({"path": pa.string(), "bytes": pa.int64()})


@dataclass(frozen=True)
class RestoreTable:
    name: TableName
    point: Point | Computed

    def run(self, context: Context) -> pa.Table:
        target = Target.find(context, self.name, allow_binlog=True)
        entry = target.entry
        log = target.table.log
        pauses = entry.kind == TableKind.BINLOG
        source = context.warehouse.config.sources.get(entry.source_name)
        if pauses and source and not isinstance(source, DatabaseSourceConfig):
            raise SqlError(
                f"{entry.full_name} follows a topic, and could never resume: `resync` has no database to read.",
                "Take a managed copy with CREATE TABLE … AS SELECT * FROM … VERSION AS OF n.",
            )
        point = Points().value(self.point, context.query)
        earlier = log.snapshot(log.version_at(point) if isinstance(point, datetime) else point)
        metadata = with_pause(earlier.metadata if pauses else as_managed(earlier.metadata), paused=pauses)
        if masked := target.table.shown(earlier, target.snapshot).metadata.masks:
            raise SqlError(
                f"Version {earlier.version} of {entry.full_name} cannot be restored:"
                f" its column {min(masked)} has been hashed or excluded since.",
                f"Take a copy with CREATE TABLE … AS SELECT * FROM … VERSION AS OF {earlier.version}.",
            )
        metadata = with_withheld(metadata, withheld_in(target.snapshot.metadata))
        parameters = {"timestamp": point.isoformat()} if isinstance(point, datetime) else {}
        description = f"Restored version {earlier.version}"
        operation = Operation("RESTORE", {"version": earlier.version, **parameters}, {}, description, context.user)
        wanted = replace(earlier, metadata=metadata)
        version = target.replanning(
            lambda: restore(target.table, target.snapshot, wanted, operation, target.require_listed)
        ).version
        if pauses:
            SourceProgress(context.warehouse.catalog, entry.source_name).note_pause(entry.stream_name, Paused(metadata))
        pause = f"It is paused, and no longer follows its source. {how_to_resume(entry.full_name)}"
        message = f"{description} of {entry.full_name}, as version {version}." + (f" {pause}" if pauses else "")
        row = {"version": version, "restored_version": earlier.version, "notes": pause if pauses else None}
        return confirmation(message, pa.Table.from_pylist([row], _RESTORED))


@dataclass(frozen=True)
class Optimize:
    name: TableName

    def run(self, context: Context) -> pa.Table:
        target = Target.find(context, self.name, allow_binlog=True)
        removed = 0
        added = 0
        is_overtaken = False
        tables = [(target.table, target.snapshot)]
        if history := histories.history_of(target.table, target.snapshot):
            tables.append((history.table, history.snapshot))
        for table, snapshot in tables:
            latest = snapshot
            for _ in range(_COMPACTION_ROUNDS):
                compaction = Compaction(table, latest, all_groups(latest), lambda: None)
                if transaction := compaction.run(context.user, target.require_listed):
                    removed += len(transaction.removed)
                    added += len(transaction.data.files)
                if not compaction.is_overtaken:
                    break
                latest = table.log.refresh(compaction.snapshot)
            is_overtaken |= compaction.is_overtaken
        name = target.entry.full_name
        if removed:
            return confirmation(f"Compacted {_files(removed)} of {name} into {added}. VACUUM frees the old ones.")
        if is_overtaken:
            raise CommitConflict(f"Other writers kept rewriting the files of {name}.", "Try again when it is quieter.")
        return confirmation(f"{name} has nothing to compact.")


@dataclass(frozen=True)
class VacuumTable:
    name: TableName
    retained_hours: int | None
    dry_run: bool

    def run(self, context: Context) -> pa.Table:
        target = Target.find(context, self.name, allow_binlog=True)
        config = context.warehouse.config.upkeep
        entry = target.entry
        table = target.table
        seconds = Policy.of(config, entry.full_name, target.snapshot.metadata.properties).retention
        if self.retained_hours is not None:
            seconds = min(self.retained_hours, _MAX_RETAINED_HOURS) * 3600
        owed = first_unpublished_versions(context.warehouse, entry, table.log)
        first_needed = first_needed_version(context.warehouse, entry, table.log, owed, seconds)
        vacuum = Vacuum(table, target.snapshot, seconds, first_needed, config.orphan_retention, lambda: None)
        vacuums = {"": vacuum}
        """By the folder of their files, within the table's."""
        if history := histories.history_of(table, target.snapshot):
            if not self.dry_run:
                history = histories.without_expired(
                    context.warehouse.config, entry, history, context.user, target.require_listed, lambda: None
                )
            vacuums[f"{layout.FOLDER}/"] = histories.vacuum_of(
                history, table.log, vacuum.first_retained, seconds, config.orphan_retention, lambda: None
            )
        if not self.dry_run:
            for each in vacuums.values():
                each.run(context.user, target.require_listed)
            release_keys(context.warehouse, entry)
        files = {folder + file.path: file.size for folder, each in vacuums.items() for file in each.files}
        if self.dry_run:
            return pa.table([list(files), list(files.values())], _SPARE_FILES.names).cast(_SPARE_FILES)
        message = f"Deleted {_files(len(files))} of {target.entry.full_name} ({sum(files.values()):,} bytes)."
        if vacuum.is_held_back:
            sinks = (f"sink {sink} has yet to publish" for sink, version in owed.items() if version == first_needed)
            message += f" Older files are kept, as {next(sinks, 'queries have yet to see')} version {first_needed}."
        return confirmation(message)


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("RESTORE"):
        name = _table(cursor)
        cursor.accept("TO")
        if cursor.accept("VERSION"):
            cursor.accept("AS", "OF")
            return RestoreTable(name, read_point(cursor, PointKind.VERSION))
        if not cursor.accept("TIMESTAMP"):
            raise cursor.unexpected("TO VERSION or TO TIMESTAMP")
        cursor.accept("AS", "OF")
        return RestoreTable(name, read_point(cursor, PointKind.TIMESTAMP))
    if cursor.accept("OPTIMIZE"):
        return Optimize(_table(cursor))
    if cursor.accept("VACUUM"):
        name = _table(cursor)
        hours = None
        if cursor.accept("RETAIN"):
            hours = cursor.whole_number("a whole number of hours")
            if not cursor.accept("HOUR"):
                cursor.expect("HOURS")
        if dry_run := cursor.accept("DRY"):
            cursor.expect("RUN")
        return VacuumTable(name, hours, dry_run)
    return None


def _table(cursor: TokenCursor) -> TableName:
    cursor.accept("TABLE")
    return read_table_name(cursor)


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"
