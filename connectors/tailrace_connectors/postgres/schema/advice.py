"""What to ask of an administrator when there is no publication that the role could follow or fill."""

from collections.abc import Mapping

from tailrace.errors import SourceRefused
from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.discovery import Discovery, Found
from tailrace_connectors.postgres.schema.publication import Publication
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import awaiting_administrator
from tailrace_connectors.postgres.server.names import Names, suggested_publication
from tailrace_connectors.source import SourceSettings


class Advice:
    def __init__(self, session: Session, settings: SourceSettings, names: Names, discovery: Discovery) -> None:
        self._session = session
        self._settings = settings
        self._names = names
        self._discovery = discovery
        self._publication = Publication(session, names)

    def check_publication(self) -> None:
        """Raise SourceRefused unless there is a publication to follow, or the role may make one."""
        publication = self._publication
        if publication.exists():
            publication.check_administrators()
            return
        if not self._names.is_own_publication:
            cause = f"The database has no publication {publication.name}."
        elif not publication.may_create():
            cause = "The source names no `publication`, and the role lacks CREATE on the database to make its own."
        else:
            return
        tables = SourceCatalog(self._session, self._names).select(self._settings.selects)
        raise SourceRefused(cause, self._remedy(tables))

    def block_unowned(self, described: list[Found]) -> list[Found]:
        """Before our own publication exists, block the tables that we could not add. One remedy serves them all."""
        tables = self._discovery.tables
        if any(found[0].publication for found in tables.values()):
            return described
        fit = [item.name for item in described if isinstance(item, SourceTable)]
        unowned = [name for name in fit if awaiting_administrator(tables[name][0])]
        # For a role that may not create a publication, `check` already reports the remedy.
        if not unowned or not self._publication.may_create():
            return described
        remedies = dict.fromkeys(unowned, f"The statement that is given for the table {unowned[0]} publishes it too.")
        remedies[unowned[0]] = self._remedy(tables)
        reason = "The source names no `publication`, and only the table's owner or an administrator may publish it."
        return [
            Blocked(item.name, reason, remedies[item.name])
            if isinstance(item, SourceTable) and item.name in remedies
            else item
            for item in described
        ]

    def _remedy(self, tables: Mapping[str, list[Relation]]) -> str:
        roots = [root for name, found in tables.items() if self._discovery.is_wanted(name, found) for root in found]
        if not self._names.is_own_publication:
            statement = self._publication.administrators_statement(self._publication.name, roots)
            return f"Correct the source's `publication`, or have an administrator run: {statement}"
        name = suggested_publication(self._settings.name)
        setting = f'Set publication = "{name}" under [sources.{self._settings.name}]'
        if Publication(self._session, self._names._replace(named_publication=name)).exists():
            return f"{setting}."
        return f"{setting}, and have an administrator run: {self._publication.administrators_statement(name, roots)}"
