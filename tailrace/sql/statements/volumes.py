"""CREATE VOLUME, DROP VOLUME, SHOW VOLUMES, PUT, LIST and REMOVE."""

import re
from dataclasses import dataclass

import pyarrow as pa

from tailrace.base.phrases import Phrase
from tailrace.errors import NotFound, SqlError
from tailrace.imports.locations import volumes
from tailrace.imports.locations.blocks import pieces_of
from tailrace.imports.locations.files import select
from tailrace.imports.locations.volumes import Volume, VolumeEntry, VolumeFile
from tailrace.imports.progress import progress
from tailrace.sql.engine.context import Access, Context, Statement, confirmation
from tailrace.sql.managed.import_locations import files_on_this_machine
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind, tokenize


@dataclass(frozen=True)
class VolumePath:
    database: str | None
    volume: str
    path: str = ""

    def find(self, context: Context, access: Access) -> VolumeEntry:
        """Without a database or one in use, the name must belong to only one volume."""
        catalog = context.warehouse.catalog
        database = self.database or context.database
        if database is None:
            readable = context.databases()
            alike = [
                entry for entry in volumes.list_volumes(catalog) if entry.name.casefold() == self.volume.casefold()
            ]
            databases_with_it = [entry.database for entry in alike if entry.database in readable]
            database = databases_with_it[0] if len(databases_with_it) == 1 else None
        return volumes.find_volume(catalog, context.find_database(database, access), self.volume)

    def open(self, context: Context, access: Access) -> Volume:
        return Volume(context.warehouse, self.find(context, access))


@dataclass(frozen=True)
class CreateVolume:
    name: VolumePath
    if_not_exists: bool

    def run(self, context: Context) -> pa.Table:
        database = context.find_database(self.name.database, Access.WRITE)
        name = f"{database}.{self.name.volume}"
        if volumes.create_volume(context.warehouse, database, self.name.volume):
            return confirmation(Phrase("Created volume %(name)s.", name=name))
        cause = Phrase("The volume %(name)s already exists.", name=name)
        if self.if_not_exists:
            return confirmation(cause)
        raise SqlError(cause, "Choose another name, or add IF NOT EXISTS.")


@dataclass(frozen=True)
class DropVolume:
    name: VolumePath
    if_exists: bool

    def run(self, context: Context) -> pa.Table:
        try:
            entry = self.name.find(context, Access.WRITE)
        except NotFound as error:
            if not self.if_exists:
                raise
            return confirmation(error.cause)
        volumes.drop_volume(context.warehouse, entry)
        return confirmation(f"Dropped volume {entry.full_name} and its files.")


@dataclass(frozen=True)
class ShowVolumes:
    database: str | None

    def run(self, context: Context) -> pa.Table:
        name = self.database or context.database
        within = name and context.find_visible_database(name)
        databases = [database for database in context.databases() if within in (None, database)]
        found = [
            vars(entry) for entry in volumes.list_volumes(context.warehouse.catalog) if entry.database in databases
        ]
        schema = pa.schema({"name": pa.string(), "database": pa.string(), "encrypted": pa.bool_()})
        return pa.Table.from_pylist(found, schema)


@dataclass(frozen=True)
class Put:
    local_path: str
    target: VolumePath

    def run(self, context: Context) -> pa.Table:
        volume = self.target.open(context, Access.WRITE)
        stored = []
        sources = files_on_this_machine(context, self.local_path)
        path = self.target.path
        is_file_name = len(sources) == 1 and re.search(r"\.[A-Za-z]\w*$", path)
        for name, source in sources.items():
            with (
                source.fetch(lambda _: None) as content,
                content.open() as stream,
                progress("Storing", source.name, content.size) as advance,
            ):
                name = name.encode(errors="surrogateescape").decode(errors="replace")
                name = path if is_file_name else f"{path.rstrip('/')}/{name}".lstrip("/")
                stored.append(volume.put(name, pieces_of(stream, advance)))
        return _listing(stored)


@dataclass(frozen=True)
class ListFiles:
    location: VolumePath

    def run(self, context: Context) -> pa.Table:
        files = self.location.open(context, Access.READ).files()
        return _listing([files[name] for name in select(files, self.location.path, hidden_too=True)])


@dataclass(frozen=True)
class Remove:
    location: VolumePath

    def run(self, context: Context) -> pa.Table:
        volume = self.location.open(context, Access.WRITE)
        files = volume.files()
        removed = [files[name] for name in select(files, self.location.path, hidden_too=True)]
        for file in removed:
            volume.remove(file)
        return _listing(removed)


def parse(cursor: TokenCursor) -> Statement | None:
    if cursor.accept("CREATE", "VOLUME"):
        if_not_exists = cursor.accept("IF", "NOT", "EXISTS")
        return CreateVolume(_read_name(cursor), if_not_exists)
    if cursor.accept("DROP", "VOLUME"):
        if_exists = cursor.accept("IF", "EXISTS")
        return DropVolume(_read_name(cursor), if_exists)
    if cursor.accept("SHOW", "VOLUMES"):
        return ShowVolumes(cursor.name("a database name") if cursor.accept("IN") or cursor.accept("FROM") else None)
    if cursor.accept("PUT"):
        local_path = cursor.take("a path in single quotes", TokenKind.STRING)
        cursor.accept("INTO")
        return Put(local_path, read_volume_path(cursor))
    if cursor.accept("LIST"):
        return ListFiles(read_volume_path(cursor))
    return Remove(read_volume_path(cursor)) if cursor.accept("REMOVE") else None


def sees_volume_path(cursor: TokenCursor) -> bool:
    return not cursor.at_end and cursor.tokens[cursor.position].value.startswith("@")


def read_volume_path(cursor: TokenCursor) -> VolumePath:
    """Read `@database.volume/path`, or the same in single quotes, which a path with spaces or brackets needs."""
    if not sees_volume_path(cursor):
        raise cursor.unexpected("a volume, as @database.volume")
    if cursor.tokens[cursor.position].kind is TokenKind.STRING:
        parts = re.fullmatch(r'@((?:"[^"]*"|`[^`]*`|[^/])*)/?(.*)', cursor.take("", TokenKind.STRING), re.DOTALL)
        assert parts
        inner = TokenCursor(tokenize(parts[1]))
        name = _read_name(inner)
        inner.expect_end()
        return VolumePath(name.database, name.volume, parts[2])
    cursor.expect("@")
    name = _read_name(cursor)
    path = ""
    if cursor.accept("/"):
        while not cursor.at_end and not (token := cursor.tokens[cursor.position]).space and token.keyword != "(":
            path += token.value if token.kind in (TokenKind.STRING, TokenKind.QUOTED_NAME) else token.text
            cursor.position += 1
    last = cursor.tokens[cursor.position - 1]
    if last.script.startswith(("/*", "--", "#"), last.stop):  # Else REMOVE would act on the whole folder.
        raise cursor.error("A comment starts inside the path.", "Put it all in single quotes: '@volume/*.csv'.")
    return VolumePath(name.database, name.volume, path)


def _read_name(cursor: TokenCursor) -> VolumePath:
    first = cursor.name("a volume name")
    return VolumePath(first, cursor.name("a volume name")) if cursor.accept(".") else VolumePath(None, first)


def _listing(files: list[VolumeFile]) -> pa.Table:
    return pa.table(
        {
            "name": pa.array([file.name for file in files], pa.string()),
            "bytes": pa.array([file.size for file in files], pa.int64()),
            "last_modified": pa.array([int(file.modified_at * 1e6) for file in files], pa.timestamp("us", "UTC")),
        }
    )
