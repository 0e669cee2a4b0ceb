"""The value that a column has in the rows from before it was added.

Postgres computes a default that is not volatile once, and keeps it in `pg_attribute.attmissingval`. A later change of
the column's default does not touch it. Only a rewrite of the table takes it away, so whenever it is found, it is right.
"""

from collections.abc import Collection
from typing import Final

import numpy as np
import pyarrow as pa

from tailrace.stream.messages import SourceTable
from tailrace_connectors.postgres.client.failures import UNPRINTABLE, StatementFailed
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.relation import Relation

_PRINTED: Final = """
SELECT DISTINCT CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END COLLATE "C"
FROM unnest($1::oid[], $2::int2[]) given (leaf, number) LEFT JOIN pg_attribute ON (attrelid, attnum) = (leaf, number)
"""


def read_defaults(session: Session, root: Relation, table: SourceTable, names: Collection[str]) -> dict[str, pa.Array]:
    """Return each column's value as an array of one. Leave it out if the leaves differ, or it does not fit."""
    found = {name: _parsed(_printed(session, root, name), table.schema.field(name).type) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def _printed(session: Session, root: Relation, name: str) -> bytes | None:
    # A partition that was made or rewritten since has the value in its rows.
    columns = ((leaf, column) for leaf in root.leaves for column in leaf.attributes if column.fills_old_rows)
    places = [(leaf.oid, column.number) for leaf, column in columns if column.name == name]
    try:
        values = session.printed(_PRINTED, [oid for oid, _ in places], [number for _, number in places])
    except StatementFailed as failure:
        if failure.sqlstate.startswith(UNPRINTABLE):
            return None
        raise
    return values[0] if len(values) == 1 else None


def _parsed(printed: bytes | None, kind: pa.DataType) -> pa.Array | None:
    # Schema discovery loads the kernels only if it comes across a new default.
    from tailrace_connectors.decoding.cells import Cells
    from tailrace_connectors.postgres.rows.values import finish

    if printed is None:
        return None
    cells = Cells(np.frombuffer(bytearray(printed), np.uint8), 1, 1)
    cells.values[:] = 0
    cells.lengths[:] = len(printed)
    cells.rows = 1
    values = finish(cells, 0, kind)
    return values.array if values.irregular is None else None
