"""What keeps a table's stored rows from being carried over to its new definition, in words for its history.

They are carried over if the table and its key are the same ones, kept columns print as before, the
catalog has the value of each new column in the old rows, and no ALTER TABLE can have rewritten the values.

A rewrite always costs a re-read, even from `integer` to `bigint`. Its USING clause can give each row any value, and
leaves no trace in the catalog. The WAL has the new rows, but pgoutput does not send them.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate

from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.postgres.schema.datatypes import DataType, print_alike
from tailrace_connectors.postgres.schema.definition import Column, Definition, Leaf, digest
from tailrace_connectors.postgres.schema.relation import Relation


def first_cause(earlier: Definition, now: Definition, root: Relation) -> str | None:
    """Return why the table must be re-read, or None if it need not be. `now` describes `root`."""
    return next(_causes(earlier, now, root), None)


def enum_columns(definition: Definition, root: Relation) -> dict[str, DataType]:
    """Return the columns whose labels the reader checks in every row, each with its enum."""
    found = {column.name: root.types.enum_in(column.type) for column in root.attributes}
    return {name: enum for name, enum in found.items() if enum and name not in definition.printed_arrays}


def the_columns(names: Collection[str]) -> str:
    return f"the column{'s' * (len(names) > 1)} {_listed(names)}"


def _causes(earlier: Definition, now: Definition, root: Relation) -> Iterator[str]:
    """Each cause is looked for only if there is none before it."""
    if earlier.oid != now.oid:
        yield "another table took its name"
    yield from _partition_causes(earlier, now)
    yield from _key_causes(earlier, now)
    yield from _column_causes(earlier, now, root)
    for then, leaf, relation in zip(earlier.leaves, now.leaves, root.leaves, strict=True):
        yield from rewrite_causes(then, leaf, relation)


def _partition_causes(earlier: Definition, now: Definition) -> Iterator[str]:
    if [(leaf.oid, leaf.attachment) for leaf in earlier.leaves] != [(leaf.oid, leaf.attachment) for leaf in now.leaves]:
        yield "partitions came or went, and all the others were rewritten or published anew"
    if [part.membership for part in earlier.logged_parts] != [part.membership for part in now.logged_parts]:
        yield "it was out of the publication for a time, or the publication changed"


def _key_causes(earlier: Definition, now: Definition) -> Iterator[str]:
    if earlier.numbers(earlier.key) != now.numbers(now.key):
        yield f"its key changed from ({_listed(earlier.key)}) to ({_listed(now.key)})"
    was_full, is_full = ([leaf.full_identity for leaf in it.leaves] for it in (earlier, now))
    if any(was_full) and earlier.key_constraint not in (None, now.key_constraint):
        yield f"its primary key ({_listed(now.key)}) was dropped and added again under REPLICA IDENTITY FULL"
    if was_full != is_full and now.key_constraint is None:
        yield "the replica identity of a partition changed, and the table has no primary key"


def _column_causes(earlier: Definition, now: Definition, root: Relation) -> Iterator[str]:
    before = {column.number: column for column in earlier.columns}
    enums = enum_columns(now, root)
    kept = (column for column in now.columns if column.number in before)
    steady = {column.type_version for column in kept if column.type_version == before[column.number].type_version}
    for column, attribute in zip(now.columns, root.attributes, strict=True):
        subject = the_columns([column.name])
        enum = enums.get(column.name)
        if then := before.get(column.number):
            if not print_alike(then.base_type, column.base_type):
                yield f"the type of {subject} changed"
            if then.expression != column.expression:
                yield f"the expression that generates {subject} changed"
            if then.type_version != column.type_version and not (enum and _has_only_gained_labels(enum, then)):
                yield f"a label in {subject} was renamed" if enum else f"the type of {subject} was altered"
        elif column.expression:
            yield f"{subject} was added, and is generated"
        # The log prints a value as its type was then, and no earlier definition has the type of a new column.
        elif not (enum or column.type_version in steady or root.types.is_settled(attribute.type)):
            yield f"{subject} was added, and its type was altered at about that time"


def _has_only_gained_labels(enum: DataType, then: Column) -> bool:
    return then.type_version in map(digest, accumulate(enum.label_versions, "{},{}".format))


def rewrite_causes(then: Leaf, now: Leaf, relation: Relation) -> Iterator[str]:
    """ALTER TABLE computes new values only in a new file, with a new TOAST table, and changes their column's row.

    TRUNCATE, VACUUM FULL and CLUSTER make only a new file, and a rename, a default or NOT NULL changes only the row.
    """
    if now.storage.file == then.storage.file:
        return
    if relation.route.carrier:
        yield "a partition was truncated or rewritten, which publish_via_partition_root keeps out of the log"
    kept = [column for column in relation.attributes if column.number <= then.last_number]
    has_same_toast_table = now.storage.toast_table and now.storage.toast_table == then.storage.toast_table
    if not has_same_toast_table and digest([column.version for column in kept]) != then.storage.columns_version:
        altered = [column.name for column in kept if int(column.version) > then.storage.newest_column]
        yield f"it was rewritten, which may have given new values to {the_columns(altered) if altered else 'a column'}"
    if not has_same_toast_table and relation.may_have_been_unlogged:
        yield "it was rewritten, and may have been unlogged for a time"
    # A rewrite puts a new column's default into the rows, and takes it out of the catalog.
    if added := [it.name for it in relation.attributes if it.number > then.last_number and not it.fills_old_rows]:
        yield f"it gained {the_columns(added)} and was rewritten, so the catalog lacks the values of its older rows"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quoted, names))
