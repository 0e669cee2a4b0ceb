"""Tables that others inherit from. A parent's copy holds its own rows, so each child's rows need a copy too."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Final, NamedTuple

from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.relation import Relation
from tailrace_connectors.postgres.schema.tables import TableNotCapturable
from tailrace_connectors.postgres.server.names import Names

_MAX_NAMED: Final = 5
# A temporary child's rows show only in the session that made it.
_DESCENDANTS: Final = """
WITH RECURSIVE family (root, oid) AS (
    SELECT inhparent, inhrelid FROM pg_inherits JOIN pg_class parent ON parent.oid = inhparent
    WHERE inhparent = ANY($1::oid[]) AND relkind = 'r'
    UNION
    SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid
)
SELECT root, nspname, relname, relkind = 'f', relpersistence = 'u', (
    SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
    WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e')
FROM family JOIN pg_class USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
WHERE relpersistence <> 't' ORDER BY nspname, relname
"""


class Child(NamedTuple):
    """A table that inherits from a parent, directly or through others."""

    stream_name: str
    schema: str
    name: str
    is_foreign: bool
    is_unlogged: bool
    extension: str | None
    """The extension in whose schema the table lies, as TimescaleDB's chunks do."""

    @property
    def sql_name(self) -> str:
        return quoted(self.schema, self.name)


def children_of(session: Session, names: Names, oids: Collection[int]) -> dict[int, list[Child]]:
    """Return the inheriting tables by their parent's OID. Partitions are not among them."""
    children = defaultdict(list)
    for root, *child in session.rows_with_names(_DESCENDANTS, list(oids)):
        children[root].append(Child(names.of_table(*child[:2]), *child))
    return dict(children)


def ancestors_of(
    tables: Mapping[str, Sequence[Relation]], children: Mapping[int, Sequence[Child]]
) -> dict[str, list[str]]:
    """Return each table's ancestors. All tables go by their names in the warehouse."""
    ancestors = defaultdict(list)
    for name, found in tables.items():
        for child in (child for root in found for child in children.get(root.oid, ())):
            ancestors[child.stream_name].append(name)
    return dict(ancestors)


def check_children(parent: Relation, children: Sequence[Child], selects: Callable[[str], bool]) -> None:
    """Raises TableNotCapturable if a SELECT of the parent shows rows that no mirrored table has."""
    # Nobody would look for the parent's rows in such tables, and the extension may move them out of those too.
    if internal := [child for child in children if child.extension]:
        raise TableNotCapturable(
            f"The extension {internal[0].extension} keeps rows of {parent.sql_name} in child tables of its own:"
            f" {some([child.sql_name for child in internal])}.",
            "Such a table cannot be mirrored, so add it to the source's `exclude`.",
        )
    missing = []
    fixes = []
    if unselected := [it for it in children if not it.is_foreign and not selects(it.stream_name)]:
        missing += unselected
        names = some([child.stream_name for child in unselected])
        publish = "" if parent.is_own_publication else " The publication must hold them too."
        fixes.append(f"Have the source's `tables` and `exclude` select {names}.{publish}")
    if unlogged := [child for child in children if child.is_unlogged]:
        missing += unlogged
        fixes.append("Run: " + " ".join(f"ALTER TABLE {child.sql_name} SET LOGGED;" for child in unlogged))
    if foreign := [child for child in children if child.is_foreign]:
        missing += foreign
        names = some([child.sql_name for child in foreign])
        fixes.append(f"A foreign table cannot be mirrored, so detach {names} with ALTER TABLE ... NO INHERIT.")
    if missing:
        names = some(sorted({child.sql_name for child in missing}))
        raise TableNotCapturable(
            f"A SELECT of {parent.sql_name} also shows the rows of child tables that are not mirrored: {names}.",
            f"{' '.join(fixes)} Or add the parent to the source's `exclude`.",
        )


def describe_children(children: Sequence[Child]) -> str:
    return some([child.stream_name for child in children])


def some(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")
