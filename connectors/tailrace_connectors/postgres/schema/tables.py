"""Decides whether a table can be mirrored, and with which columns and key."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from tailrace.errors import UnsupportedTable
from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.postgres.schema.definition import (
    Column,
    Definition,
    Field,
    Generated,
    ItemType,
    Layout,
    Leaf,
    RelationStorage,
    digest,
)
from tailrace_connectors.postgres.schema.partition_tree import PartitionTree
from tailrace_connectors.postgres.schema.relation import Attribute, Relation, UniqueIndex

_FIRST_USER_OID = 16_384
_EXCLUDE = "add the table to the source's `exclude`."


class TableNotCapturable(UnsupportedTable):
    kind = "unfit"

    def blocking(self, table: str) -> Blocked:
        return Blocked(table, self.cause, self.remedy)


def only_one(name: str, found: Sequence[Relation]) -> Relation:
    """The table that has this name in the warehouse."""
    if not found:
        raise TableNotCapturable(f"The table {quoted(name)} is no longer in the source.", "Sync again.")
    if len(found) > 1:
        clashing = " and ".join(sorted(root.sql_name for root in found))
        raise TableNotCapturable(
            f"{clashing} would both be named {quoted(name)}.", f"Rename one of them, or {_EXCLUDE}"
        )
    return found[0]


def define(root: Relation, printed_arrays: Collection[str] = ()) -> Definition:
    """Build the table's definition. Raises TableNotCapturable if it cannot be mirrored."""
    _check_storage(root)
    key = replica_key(root)
    _check_grants(root)
    _check_column_list(root, key)
    full = all(leaf.identity == "f" for leaf in root.leaves)
    generated = tuple(_generated(root, column) for column in root.attributes if column.expression)
    if not full and any(column.name in key for column in generated):
        cause = f"The key of {root.sql_name} has a generated column, which the publication leaves out of the log."
        remedy = "On Postgres 18 or newer, set its option publish_generated_columns to stored."
        raise TableNotCapturable(cause, f"{remedy} Before that, run: {_make_full(root.leaves)}")
    return Definition(
        oid=root.oid,
        columns=tuple(_column(root, column) for column in root.attributes),
        generated=generated,
        printed_arrays=tuple(name for name in array_columns(root) if name in printed_arrays),
        key=key,
        key_order=index.order if (index := key_index(root)) else "",
        full_identity=full,
        key_constraint=index.primary_key if index else None,
        leaves=tuple(map(_leaf, root.leaves)),
        carriers=tuple(_leaf(part)._replace(storage=RelationStorage(0, 0, "")) for part in root.carriers),
        layouts=(),
        item_types=tuple(_item_types(root)),
    ).with_layouts(map(_layout, (*root.leaves, *root.carriers)))


def source_table(name: str, root: Relation, definition: Definition) -> SourceTable:
    kinds = {column.name: root.types.arrow(column.type, column.modifier) for column in root.attributes}
    kinds |= dict.fromkeys(definition.printed_arrays, pa.string())
    partitioning = PartitionTree.read(root, {}).stored() if root.kind == "p" else None
    return SourceTable(
        name, pa.schema(kinds.items()), definition.key, definition.model_dump_json(), partitioning=partitioning
    )


def array_columns(root: Relation) -> list[str]:
    return [
        column.name for column in root.attributes if pa.types.is_list(root.types.arrow(column.type, column.modifier))
    ]


def replica_key(root: Relation) -> tuple[str, ...]:
    """Return the columns that identify a row in the log.

    Raises TableNotCapturable if publishing the table would make its updates fail, or its log would not identify rows.
    """
    keyed = [leaf for leaf in root.leaves if leaf.identity != "f"]
    if lacking := [leaf for leaf in keyed if not _identity_columns(leaf)]:
        add_key = "" if lacking[0].primary_key else " Or add a primary key that is not deferrable."
        raise TableNotCapturable(
            f"{lacking[0].sql_name} has no usable replica identity, so its updates and deletes fail while it is in a"
            " publication.",
            f"Run: {_make_full(lacking)}{add_key}",
        )
    for leaf in root.leaves:
        if leaf.identity == "f" and any(column.generated == "v" for column in leaf.attributes):
            raise TableNotCapturable(
                f"{leaf.sql_name} has REPLICA IDENTITY FULL and a virtual generated column, so its updates and deletes"
                " fail while it is in a publication.",
                f"Give it a primary key and run: ALTER TABLE {leaf.sql_name} REPLICA IDENTITY DEFAULT;",
            )
    if not keyed:
        return tuple(root.primary_key.columns) if root.primary_key else ()
    key = _identity_columns(keyed[0])
    agreed = all(set(_identity_columns(leaf)) == set(key) for leaf in keyed)
    if not agreed or not any(set(index.columns) == set(key) for index in root.indexes):
        raise TableNotCapturable(
            f"The replica identities of the partitions of {root.sql_name} are not one key of the whole table.",
            f"Run: {_make_full(keyed)} Or add a primary key to {root.sql_name}.",
        )
    return key


def key_index(root: Relation) -> UniqueIndex | None:
    key = set(replica_key(root))
    fitting = [index for index in root.indexes if set(index.columns) == key]
    return max(fitting, key=lambda index: (bool(index.primary_key), index.replica_identity), default=None)


def is_safe_to_publish(root: Relation) -> bool:
    """Whether Postgres would publish it, and still allow its updates and deletes."""
    try:
        _check_storage(root)
        replica_key(root)
    except TableNotCapturable:
        return False
    return True


def awaiting_administrator(root: Relation) -> list[Relation]:
    """Return the table's leaves that are not published, and that we may not publish."""
    return [leaf for leaf in root.leaves if leaf.membership is None and not leaf.may_publish]


def parts_to_list(root: Relation) -> list[Relation]:
    """Return what an administrator's publication should name to hold the table.

    A partitioned table takes its future partitions in with it. Without a primary key, their updates would then fail.
    """
    return [root] if root.primary_key else list(root.leaves)


def table_list(leaves: Iterable[Relation]) -> str:
    """List the tables as CREATE and ALTER PUBLICATION take them."""
    return ", ".join(f"ONLY {leaf.sql_name}" for leaf in leaves)


def _identity_columns(leaf: Relation) -> tuple[str, ...]:
    for index in leaf.indexes:
        if (leaf.identity == "d" and index.primary_key) or (leaf.identity == "i" and index.replica_identity):
            return tuple(index.columns)
    return ()


def _make_full(leaves: Iterable[Relation]) -> str:
    return " ".join(f"ALTER TABLE {leaf.sql_name} REPLICA IDENTITY FULL;" for leaf in leaves)


def _check_storage(root: Relation) -> None:
    if not root.attributes:
        raise TableNotCapturable(f"{root.sql_name} has no columns.", f"Add a column, or {_EXCLUDE}")
    if any(part.has_invalid_byte for part in (root, *root.partitions)):
        cause = f"The name of {root.sql_name}, or of one of its columns or partitions, is not valid UTF-8."
        raise TableNotCapturable(cause, f"Rename it, or {_EXCLUDE}")
    for leaf in root.leaves:
        if leaf.kind == "f":
            cause = f"The partition {leaf.sql_name} is a foreign table, whose changes are not in this server's log."
            raise TableNotCapturable(cause, f"Detach it, or {_EXCLUDE}")
        if not leaf.logged:
            cause = f"{leaf.sql_name} is unlogged, so its changes are not in the server's log."
            raise TableNotCapturable(cause, f"Run: ALTER TABLE {leaf.sql_name} SET LOGGED; or {_EXCLUDE}")


def _check_grants(root: Relation) -> None:
    """Refuse a table for which grants are missing, and name them all at once."""
    user = quoted(root.user)
    lacks: dict[str, str] = {}
    for part in (root, *root.leaves) if root.is_own_publication else (root,):
        schema = quoted(part.schema)
        if not part.schema_usable:
            lacks[f"GRANT USAGE ON SCHEMA {schema} TO {user};"] = f"USAGE on the schema {schema}"
    if not root.readable and (hidden := [it.name for it in root.attributes if it.name not in root.readable_columns]):
        is_by_column = root.readable_columns or any(leaf.route.columns for leaf in root.leaves)
        columns = f" ({', '.join(map(quoted, hidden))})" if is_by_column else ""
        lacks[f"GRANT SELECT{columns} ON {root.sql_name} TO {user};"] = f"SELECT on {root.sql_name}{columns}"
    if root.rows_hidden:
        lacks[f"ALTER ROLE {user} BYPASSRLS;"] = f"BYPASSRLS, so row-level security may hide rows of {root.sql_name}"
    causes = [f"The Postgres role {user} lacks {', and '.join(lacks.values())}."] if lacks else []
    statements = list(lacks)
    # Never advise joining the owner's role: it may be a superuser, and can always change or drop the table.
    if root.publication and (missing := awaiting_administrator(root)):
        if not root.is_own_publication and len(missing) == len(root.leaves):
            missing = parts_to_list(root)
        causes.insert(
            0, f"The publication {root.publication} lacks all or part of {root.sql_name}, and Tailrace may not add it."
        )
        statements.insert(0, f"ALTER PUBLICATION {root.publication} ADD TABLE {table_list(missing)};")
    if causes:
        raise TableNotCapturable(" ".join(causes), f"Have an administrator run: {' '.join(statements)}")


def _check_column_list(root: Relation, key: Sequence[str]) -> None:
    lists = {leaf.route.columns for leaf in root.leaves}
    if len(lists) > 1:
        raise TableNotCapturable(
            f"The publication {root.publication} has different columns of the partitions of {root.sql_name}.",
            f"Have an administrator give all the partitions the same column list, or {_EXCLUDE}",
        )
    if any(lists) and (lacking := [name for name in key if name not in next(iter(lists))]):
        raise TableNotCapturable(
            f"The column list of {root.sql_name} in the publication {root.publication} leaves out"
            f" {', '.join(map(quoted, lacking))} of its key, so its updates and deletes fail.",
            f"Have an administrator add the whole key to the column list, or {_EXCLUDE}",
        )


def _column(root: Relation, column: Attribute) -> Column:
    versions = root.types.versions(column.type)
    expression = column.expression.oid if column.expression else None
    return Column(
        column.number, column.name, root.types.base_type(column.type), versions and digest(versions), expression
    )


def _item_types(root: Relation) -> Iterator[ItemType]:
    for column in root.attributes:
        if column.type >= _FIRST_USER_OID or column.expression:
            item, modifier = root.types.item(column.type, column.modifier)
            is_printed_array = item.delimiter != "," and item.oid != root.types.base_type(column.type)
            yield ItemType(column.name, item.oid, "" if is_printed_array else item.family, modifier)


def _leaf(leaf: Relation) -> Leaf:
    versions = [column.version for column in leaf.attributes]
    storage = RelationStorage(leaf.file, leaf.toast_table, digest(versions), max(map(int, versions), default=0))
    return Leaf(leaf.oid, leaf.identity == "f", leaf.attachment, leaf.membership, leaf.last_number, 0, storage)


def _layout(leaf: Relation) -> Layout:
    full = leaf.identity == "f"
    identity = _identity_columns(leaf)
    return tuple(
        Field(column.number, (column.name,), (column.type,), column.modifier, full or column.name in identity)
        for column in leaf.attributes
        if not column.expression
    )


def _generated(root: Relation, column: Attribute) -> Generated:
    """Describe a generated column to recompute.

    Only built-in immutable functions are sure to give the stored value again.
    """
    assert column.expression
    _, sql, numbers, built_in = column.expression
    inputs = [attribute for attribute in root.attributes if attribute.number in numbers]
    twins = [twin for leaf in root.leaves for twin in leaf.attributes if twin.name == column.name]
    uniform = all(twin.expression and twin.expression.sql == sql for twin in twins)
    if not built_in or not uniform or len(inputs) < len(numbers):
        raise TableNotCapturable(
            f"Postgres leaves the generated column {quoted(column.name)} of {root.sql_name} out of its log, and it"
            " cannot be computed again: it uses tableoid or a function that is not built in, or differs by partition.",
            "Make it a stored column that Postgres 18 or newer publishes (publish_generated_columns = stored), or fill"
            f" it by a trigger, or leave it out of the publication with a column list, or {_EXCLUDE}",
        )
    values = [f"given.v{n}::{source.declaration} AS {quoted(source.name)}" for n, source in enumerate(inputs)]
    arrays = [f"unnest(${n + 1}::text[])" for n in range(len(inputs))] + [
        f"generate_series(1, ${len(inputs) + 1}::int)"
    ]
    names = [f"v{n}" for n in range(len(inputs))] + ["place"]
    query = (
        f"SELECT (SELECT ({sql})::{column.declaration} FROM (SELECT {', '.join(values)}) inputs)"
        f" FROM ROWS FROM ({', '.join(arrays)}) given ({', '.join(names)}) ORDER BY given.place"
    )
    return Generated(column.name, tuple(source.name for source in inputs), query)
