"""The foreign keys that the catalog shows now."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.mariadb.catalog import foreign_key_rules
from tailrace_connectors.mysql.schema.foreign_keys import Constraint, ForeignKey, Name, keys_of
from tailrace_connectors.mysql.schema.scope import Scope


def constraints_in(session: Session, scope: Scope) -> dict[Name, tuple[Constraint, ...]]:
    """Return the foreign keys of these tables, by table and in the order of their names."""
    parts = defaultdict(list)
    for table, constraint, *part in scope.rows(
        session,
        "key_column_usage",
        "constraint_name, column_name, referenced_column_name, referenced_table_schema, referenced_table_name",
        "AND referenced_table_name IS NOT NULL ORDER BY ordinal_position",
    ):
        parts[table, constraint].append(part)
    if not parts:
        return {}
    # Joined here, because the server joins these two views row by row.
    rules: Sequence[tuple[Any, ...]]
    if session.is_mariadb:
        rules = foreign_key_rules(session, {table for table, _ in parts})
    else:
        columns = "constraint_name, delete_rule, update_rule"
        rules = scope.rows(session, "referential_constraints", columns, by=("constraint_schema", "table_name"))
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
    seen: set[str] = set()
    while pending:
        seen |= pending
        for table, constraints in constraints_in(session, Scope(pending)).items():
            keys += keys_of(table, constraints)
        pending = {key.parent[0] for key in keys} - seen
    return keys
