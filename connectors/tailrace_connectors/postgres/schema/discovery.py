"""Schema discovery: which of the source's tables are selected, and how each compares with what is known of it."""

import logging
from collections.abc import Mapping, Sequence, Set

from tailrace.stream.messages import Blocked, SchemaChange, SourceTable
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema import inheritance
from tailrace_connectors.postgres.schema.catalog import SourceCatalog
from tailrace_connectors.postgres.schema.catalog_digest import catalog_digest
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.differ import ReadDefaults, SchemaDiffer
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import TableNotCapturable, define, only_one
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.source import SourceSettings

Found = SourceTable | SchemaChange | Blocked

log = logging.getLogger(__name__)


class Discovery:
    """Keeps what it has read of the catalog, and its answers, until the catalog's digest changes."""

    def __init__(self, settings: SourceSettings, names: Names, differ: SchemaDiffer) -> None:
        self._selects = settings.selects
        self._named_outright = {pattern.casefold() for pattern in settings.section.tables}
        self._section_name = settings.section.section_name
        self._names = names
        self.differ = differ
        self.tables: Mapping[str, list[Relation]] = {}
        """The tables that the config's patterns match, as of the last `refresh`."""
        self.ancestors: Mapping[str, Sequence[str]] = {}
        self.unselected: Set[str] = frozenset()
        """Those of `tables` that the publication leaves out, or that belong to an extension."""
        self._read_at: tuple[Session, str] | None = None
        self._children: Mapping[int, Sequence[inheritance.Child]] = {}
        self._answers: dict[str, tuple[SourceTable | None, Found]] = {}
        """For each table that is new, blocked or unchanged, what was known of it and what was found."""
        self._known: Mapping[str, SourceTable] = {}
        self._fit: set[str] = set()
        self._reported: set[tuple[str, str]] = set()

    def refresh(self, session: Session) -> None:
        """Read the catalog again if it has changed."""
        # Another session may lead to another server, with the same rows at other offsets of its log.
        read_at = session, catalog_digest(session)
        if read_at == self._read_at:
            return
        self.tables = SourceCatalog(session, self._names).select(self._selects)
        oids = [it.oid for found in self.tables.values() for it in found]
        self._children = inheritance.children_of(session, self._names, oids)
        self.ancestors = inheritance.ancestors_of(self.tables, self._children)
        # What was made during the read may be dropped again, which would bring the same digest back.
        self._read_at = read_at if catalog_digest(session) == read_at[1] else None
        self._fit = set()
        self.forget_answers()

    def forget_answers(self) -> None:
        """Call this when the differ has learnt something that the catalog does not show."""
        self._answers = {}

    def run(self, session: Session, known: Mapping[str, SourceTable], read_defaults: ReadDefaults) -> list[Found]:
        self.refresh(session)
        self._known = known
        unselected = {name for name, found in self.tables.items() if not self.is_wanted(name, found, known.get(name))}
        if unselected != self.unselected:
            self.unselected = unselected
            self.forget_answers()
            if unselected:
                message = "Left out, as they are not in the publication or belong to an extension: %s"
                log.info(message, inheritance.some(sorted(unselected)))
        for name in sorted(unselected & known.keys()):
            self._warn_once("%s is not in the publication. Its copy is kept, but no longer follows the source", name)
        # A name that is still in use keeps its table in the warehouse, whichever table of the source now has it.
        nameless = {
            Definition.of(table).oid: table
            for name, table in known.items()
            if name not in self.tables and self._selects(name)
        }
        return [
            self._answer(name, found, known.get(name) or nameless.get(found[0].oid), read_defaults)
            for name, found in self.tables.items()
            if name not in unselected and (name in known or not self._is_unlogged(name, found))
        ]

    def unchanged(self, session: Session) -> dict[str, tuple[SourceTable, Relation]]:
        """Return the tables that the last run found as they were known, or none if the catalog has changed since."""
        if not self._read_at or catalog_digest(session) != self._read_at[1]:
            return {}
        answers = self._answers.items()
        return {name: (known, self.tables[name][0]) for name, (known, found) in answers if known and found is known}

    def fit(self, name: str) -> Relation:
        """Return a table as of the last `refresh`, or raise TableNotCapturable."""
        root = only_one(name, self.tables.get(name, []))
        if name not in self._fit:
            define(root)
            self._fit.add(name)
        return root

    def may_be_republished(self, name: str) -> bool:
        """Whether an administrator's publication may have sent the table otherwise since its last snapshot began."""
        if self._names.is_own_publication:
            return False
        leaves = [leaf for root in self.tables.get(name, ()) for leaf in root.leaves]
        if name not in self._known:
            return any(leaf.route.row_filter for leaf in leaves)
        earlier = {leaf.oid: leaf.membership for leaf in Definition.of(self._known[name]).leaves}
        return any(leaf.oid in earlier and earlier[leaf.oid] != leaf.membership for leaf in leaves)

    def is_wanted(self, name: str, found: Sequence[Relation], known: SourceTable | None = None) -> bool:
        """Whether a table that the config's patterns match is to be mirrored, or blocked if it cannot be."""
        if self._section_name(name).casefold() in self._named_outright:
            return True
        if not known and all(root.is_of_extension and not root.is_listed for root in found):
            return False
        if self._names.is_own_publication or not found[0].publication:
            return True
        if any(part.membership for root in found for part in (root, *root.partitions)):
            return True
        # Nobody has taken a table out of the publication if another has replaced it, as in a migration.
        return known is not None and Definition.of(known).oid != found[0].oid

    def _answer(
        self, name: str, found: Sequence[Relation], earlier: SourceTable | None, read_defaults: ReadDefaults
    ) -> Found:
        if (last := self._answers.get(name)) and last[0] == earlier:
            return last[1]
        answer: Found
        try:
            root = only_one(name, found)
            if root.oid in self._children:
                self._check_parent(name, root, self._children[root.oid])
            if earlier:
                answer = self.differ.compare(name, root, earlier, read_defaults)
            else:
                answer = self.differ.describe(name, root, None)
        except TableNotCapturable as problem:
            answer = problem.blocking(name)
        if earlier is None or answer is earlier or isinstance(answer, Blocked):
            self._answers[name] = earlier, answer
        return answer

    def _check_parent(self, name: str, root: Relation, children: Sequence[inheritance.Child]) -> None:
        inheritance.check_children(root, children, lambda child: child in self.tables and child not in self.unselected)
        message = "%s holds only its own rows. Those of its child tables are in %s"
        self._warn_once(message, name, inheritance.describe_children(children))

    def _is_unlogged(self, name: str, found: Sequence[Relation]) -> bool:
        """An unlogged table is scratch space by its owner's choice, and must not fail every sync."""
        if any(root.logged for root in found):
            return False
        self._warn_once("%s is unlogged, and is not mirrored. Fix: ALTER TABLE %s SET LOGGED;", name, found[0].sql_name)
        return True

    def _warn_once(self, message: str, name: str, *details: str) -> None:
        if (message, name) not in self._reported:
            self._reported.add((message, name))
            log.warning(message, name, *details)
