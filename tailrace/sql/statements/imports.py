"""COPY INTO and CREATE TABLE … FROM."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from tailrace.imports import options as import_options
from tailrace.imports.locations.files import SourceFile
from tailrace.imports.options import Options
from tailrace.sql.engine.context import Access, Context, Statement, confirmation
from tailrace.sql.managed.import_locations import files_at, files_in
from tailrace.sql.managed.loads import Load
from tailrace.sql.managed.replacements import replace_or_create
from tailrace.sql.managed.tables import TableDefinition, create_table_with_load
from tailrace.sql.statements.volumes import VolumePath, read_volume_path, sees_volume_path
from tailrace.sql.syntax.names import TableName, read_table_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind


@dataclass(frozen=True)
class ImportSource:
    location: VolumePath | str = field(repr=False)
    options: Options

    def load(self, context: Context, load: Load, operation: str) -> pa.Table:
        # Here, so that only imports pay for loading the readers.
        from tailrace.sql.managed.importer import import_files

        with self._files(context) as (location, files):
            imported = import_files(load, files, location, self.options, operation)
        return pa.table(
            {
                "files_loaded": [imported.files_loaded],
                "files_skipped": [imported.files_skipped],
                "rows": [imported.report.rows],
                "version": pa.array([imported.report.version], pa.int64()),
                "notes": pa.array([" ".join(imported.notes) or None], pa.string()),
            }
        )

    def _files(self, context: Context) -> contextlib.AbstractContextManager[tuple[str, Sequence[SourceFile]]]:
        if isinstance(self.location, str):
            return files_at(context, self.location, self.options)
        volume = self.location.open(context, Access.READ)
        path = self.location.path
        return contextlib.nullcontext((f"@{volume.entry.full_name}/{path}".rstrip("/"), files_in(volume, path)))


@dataclass(frozen=True)
class CopyInto:
    name: TableName
    source: ImportSource

    def run(self, context: Context) -> pa.Table:
        with Load.into(context, self.name) as load:
            return self.source.load(context, load, "COPY INTO")


@dataclass(frozen=True)
class CreateTableFrom:
    definition: TableDefinition
    source: ImportSource

    def run(self, context: Context) -> pa.Table:
        if self.definition.or_replace:
            fill = partial(self._fill, context)
            return replace_or_create(context, self.definition, fill, partial(self._create, context))
        return self._create(context)

    def _create(self, context: Context) -> pa.Table:
        with create_table_with_load(context, self.definition) as load:
            if load is None:
                return confirmation(f"The table {self.definition.name.table} already exists; nothing was loaded.")
            return self._fill(context, load)

    def _fill(self, context: Context, load: Load) -> pa.Table:
        every_file = replace(self.source, options=replace(self.source.options, force=True))
        return every_file.load(context, load, "CREATE TABLE")


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("COPY", "INTO"):
        name = read_table_name(cursor)
        cursor.expect("FROM")
        return CopyInto(name, read_source(cursor))
    return None


def read_source(cursor: TokenCursor) -> ImportSource:
    expected = "@volume, or a path or URL in single quotes"
    location = read_volume_path(cursor) if sees_volume_path(cursor) else cursor.take(expected, TokenKind.STRING)
    given: dict[str, str] = {}
    _ = cursor.accept("WITH") or cursor.accept("OPTIONS")
    if cursor.accept("("):
        while not cursor.accept(")"):
            _read_option(cursor, given)
            cursor.accept(",")
    if cursor.sees("FORCE"):
        _read_option(cursor, given)
    return ImportSource(location, import_options.make_options(given))


def _read_option(cursor: TokenCursor, given: dict[str, str]) -> None:
    name = next((name for name in import_options.NAMES if cursor.sees(name)), None)
    if name is None:
        raise cursor.unexpected(f"`)` or one of the options {', '.join(import_options.NAMES)}")
    if name in given:
        raise cursor.error(f"{name} is given twice.", "Leave one out.")
    cursor.position += 1
    if not cursor.accept("=") and name in ("FORCE", "HEADER") and (cursor.at_end or any(map(cursor.sees, ",)"))):
        given[name] = "true"
    else:
        given[name] = cursor.value(f"the value of {name}")
