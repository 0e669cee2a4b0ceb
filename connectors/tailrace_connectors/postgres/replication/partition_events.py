"""What a partitioned table's definition says of the partitions that the log names."""

from collections.abc import Collection

from tailrace.stream.conditions import any_of, why_unknown
from tailrace.stream.hidden_columns import PARTITIONED_BY_EXCLUDED
from tailrace.stream.messages import SourceTable, Truncate, UnloggedChange
from tailrace.stream.positions import TransactionId
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_connectors.postgres.schema.partition_tree import PartitionTree


def newcomers(table: SourceTable) -> dict[int, int]:
    """Return the stale partitions, each with the offset before which its changes may not be the table's."""
    tree = PartitionTree.of(table) if table.stale else None
    return {oid: node.since for oid, node in tree.nodes.items() if node.since} if tree else {}


def truncation(
    table: SourceTable, definition: Definition, oids: Collection[int], transaction: TransactionId
) -> Truncate | UnloggedChange:
    """Return what it means for the table that these relations were truncated."""
    leaves = {leaf.oid for leaf in definition.leaves}
    if definition.oid in oids or leaves.issubset(oids):
        return Truncate(table.name, transaction)
    cause: str | None = PARTITIONED_BY_EXCLUDED
    if tree := PartitionTree.of(table):
        rows = any_of(tree.rows_of(oid) for oid in oids if oid in tree.nodes)
        if not (cause := why_unknown(rows)):
            return Truncate(table.name, transaction, rows)
    return UnloggedChange(table.name, transaction, f"a partition was truncated, and {cause}")


def of_stranger(table: SourceTable, oid: int, transaction: TransactionId) -> UnloggedChange | None:
    """Judge a partition that the definition lacks, and whose rows the log has under the name of the table."""
    if table.stale and str(oid) in table.stale.partitions:
        return None
    reason = (
        "a partition came and went between two looks at the catalog, and the log does not tell its rows from others"
    )
    return UnloggedChange(table.name, transaction, reason)
