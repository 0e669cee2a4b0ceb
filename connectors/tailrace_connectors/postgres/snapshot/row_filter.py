"""The condition by which a snapshot reads exactly the rows that the publication's row filters let into the log."""

from collections import defaultdict
from typing import Final

from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.relation import Relation

_FILTERS: Final = "SELECT oid, pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE oid = ANY($1::oid[])"


def row_filter(session: Session, root: Relation) -> str:
    """Return a condition for WHERE. Call it in the transaction that read `root`, once the table is locked."""
    listings = list({leaf.route.row_filter for leaf in root.leaves} - {None})
    if not listings:
        return "true"
    conditions = {oid: f"({sql})" for oid, sql in session.rows(_FILTERS, listings)} | {None: "true"}
    leaves = defaultdict(list)
    for leaf in root.leaves:
        leaves[conditions[leaf.route.row_filter]].append(str(leaf.oid))
    if len(leaves) == 1:
        return next(iter(leaves))
    cases = (f"WHEN tableoid = ANY('{{{','.join(oids)}}}') THEN {condition}" for condition, oids in leaves.items())
    return f"CASE {' '.join(cases)} END"
