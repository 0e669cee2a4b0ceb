"""The warehouse's views. Each has a copy of its entry in storage, from which a lost catalog gets it back."""

import time
from dataclasses import dataclass, replace
from typing import ClassVar

import sqlalchemy as sa

from tailrace.base import formats
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.catalog.catalog import Catalog, NameTaken
from tailrace.catalog.schema.accounts import TABLE_GRANTS
from tailrace.catalog.schema.contents import DATABASES, TABLES, VIEWS
from tailrace.catalog.table_manifest import OWN_FOLDER
from tailrace.errors import CommitConflict, DamagedData

_FOLDER = f"{OWN_FOLDER}/views"


@stored_as("id", "database", "name", "owner", "definition", "changed_at", "is_orphaned")
@dataclass(frozen=True)
class ViewEntry:
    kind: ClassVar[str] = "view"

    id: str
    database: str
    name: str
    owner: str | None
    """The user with whose rights it runs, or None for the warehouse's owner."""
    definition: str
    """Encrypted, as a query may quote the values of rows."""
    changed_at: float
    is_orphaned: bool = False
    """Whether its owner was dropped. A later user of that name must not lend their rights to it."""

    @property
    def full_name(self) -> str:
        return f"{self.database}.{self.name}"


class Views:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def all(self, database: str | None = None) -> list[ViewEntry]:
        """List the views of one database, given by its exact name, or of all."""
        query = VIEWS.select() if database is None else VIEWS.select().filter_by(database=database)
        with self._catalog.transaction() as connection:
            found = [from_stored(ViewEntry, row._mapping) for row in connection.execute(query)]
        return sorted(found, key=lambda view: (view.database, view.name))

    def save(self, view: ViewEntry, replacing: ViewEntry | None = None) -> None:
        """Add the view, or change it if its entry is still as in `replacing`."""
        view = replace(view, changed_at=time.time())
        with self._catalog.database.transaction(exclusive=True) as connection:
            if replacing is None or (replacing.database, replacing.name) != (view.database, view.name):
                _require_free(connection, view)
            if replacing is None:
                connection.execute(VIEWS.insert().values(to_stored(view)))
            elif not connection.execute(
                VIEWS.update().filter_by(**to_stored(replacing)).values(to_stored(view))
            ).rowcount:
                raise CommitConflict(f"Another statement has just changed the view {view.full_name}.", "Try again.")
            self._catalog.storage.put(_path_of(view), formats.VIEW.dump(**to_stored(view)))

    def remove(self, view: ViewEntry) -> None:
        with self._catalog.transaction() as connection:
            connection.execute(TABLE_GRANTS.delete().filter_by(table_id=view.id))
            connection.execute(VIEWS.delete().filter_by(id=view.id))
            self._catalog.storage.delete(_path_of(view))

    def orphan(self, owner: str) -> list[ViewEntry]:
        """Stop the views of a user who is being dropped, and return them."""
        owned = [view for view in self.all() if view.owner == owner and not view.is_orphaned]
        for view in owned:
            self.save(replace(view, is_orphaned=True), replacing=view)
        return owned

    def recover(self, notes: list[str]) -> list[ViewEntry]:
        """Put back the views that only storage has, and return them. `notes` gains those that are left out."""
        storage = self._catalog.storage
        known = {_path_of(view) for view in self.all()}
        stored = []
        for path in {f"{_FOLDER}/{name}" for name in storage.list(_FOLDER) if name.endswith(".json")} - known:
            try:
                stored.append(from_stored(ViewEntry, formats.VIEW.load(storage.get(path), path)))
            except (DamagedData, KeyError, TypeError):
                notes.append(f"Left out the view in {storage.location}/{path}: the file is damaged.")
        recovered = []
        for view in sorted(stored, key=lambda view: -view.changed_at):
            self._catalog.ensure_database(view.database)
            try:
                self.save(view)
                recovered.append(view)
            except NameTaken:
                notes.append(f"Left out the view in {storage.location}/{_path_of(view)}: {view.full_name} is taken.")
        return sorted(recovered, key=lambda view: view.full_name)


def _path_of(view: ViewEntry) -> str:
    return f"{_FOLDER}/{view.id}.json"


def _require_free(connection: sa.Connection, view: ViewEntry) -> None:
    if not connection.execute(DATABASES.select().filter_by(name=view.database)).first():
        raise CommitConflict(f"Another statement has just dropped database {view.database}.", "Create it again.")
    names = {
        "table": sa.select(TABLES.c.name).filter_by(database=view.database, dropped_at=None),
        "view": sa.select(VIEWS.c.name).filter_by(database=view.database).where(VIEWS.c.id != view.id),
    }
    for noun, query in names.items():
        for name in connection.scalars(query).all():
            if name.casefold() == view.name.casefold():
                raise NameTaken(f"There is already a {noun} {view.database}.{name}.", "Choose another name.")
