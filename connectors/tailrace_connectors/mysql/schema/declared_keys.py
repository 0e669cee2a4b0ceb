"""The foreign keys that the catalog shows now."""

from collections import defaultdict
from collections.abc import Iterable

from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.mariadb.catalog import foreign_key_rules
from tailrace_connectors.mysql.schema.foreign_keys import Constraint, ForeignKey, keys_of


def among(session: Session, tables: list[str] | None) -> str:
    """Return a condition to append to a query of information_schema. None stands for all tables."""
    return "" if tables is None else f" AND table_name IN {session.literal(tables)}"


def constraints_in(session: Session, database: str, tables: list[str] | None) -> dict[str, tuple[Constraint, ...]]:
    """Return the foreign keys of these tables, by table and in the order of their names."""
    scope = session.literal(database) + among(session, tables)
    parts = defaultdict(list)
    for table, constraint, *part in session.rows(
        "SELECT table_name, constraint_name, column_name, referenced_column_name, referenced_table_schema,"
        " referenced_table_name FROM information_schema.key_column_usage"
        f" WHERE table_schema = {scope} AND referenced_table_name IS NOT NULL ORDER BY ordinal_position"
    ):
        parts[table, constraint].append(part)
    if not parts:
        return {}
    # Joined here, because the server joins these two views row by row.
    if session.is_mariadb:
        rules = foreign_key_rules(session, database, {table for table, _ in parts})
    else:
        rules = session.rows(
            "SELECT table_name, constraint_name, delete_rule, update_rule"
            f" FROM information_schema.referential_constraints WHERE constraint_schema = {scope}"
        )
    found = defaultdict(list)
    for table, name, on_delete, on_update in rules:
        if (table, name) in parts:
            own, referenced, databases, parents = zip(*parts[table, name], strict=True)
            found[table].append(Constraint.of(name, own, (databases[0], parents[0]), referenced, on_delete, on_update))
    return {table: tuple(sorted(constraints)) for table, constraints in found.items()}


def keys_from(session: Session, databases: Iterable[str]) -> list[ForeignKey]:
    """Load the keys that have an action, in these databases and in every database that they refer to."""
    keys: list[ForeignKey] = []
    pending = set(databases)
    seen = set()
    while pending:
        seen.add(database := pending.pop())
        for table, constraints in constraints_in(session, database, None).items():
            keys += keys_of((database, table), constraints)
        pending = (pending | {key.parent[0] for key in keys}) - seen
    return keys
