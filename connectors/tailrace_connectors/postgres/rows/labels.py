"""Checks that an enum's labels in the log still mean what they did.

The log prints a label as it was named then. Schema discovery notices when a label that it knows is renamed, but the
catalog does not tell a new label from one that was added, used and renamed since it last looked. So no row passes
unless the table's definition has its labels, and each of them had its name before the row's transaction began.
"""

from collections.abc import Collection
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace_connectors.postgres.client.failures import UNPRINTABLE, StatementFailed
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.schema.datatypes import DataType

_LONG_AGO: Final = -1
# A frozen row keeps its xmin, which can seem to lie in the future once the IDs have wrapped around.
_LABELS: Final = f"""
SELECT enumlabel::text,
       CASE WHEN (e.xmin = t.xmin AND e.cmin = t.cmin) OR age(e.xmin) < 0 THEN {_LONG_AGO} ELSE e.xmin::text::int8 END
FROM pg_enum e JOIN pg_type t ON t.oid = enumtypid WHERE t.oid = $1::oid AND concat(e.oid, ':', e.xmin) = ANY($2)
"""
_COUNTS: Final = "SELECT enumtypid::int8, count(*) FROM pg_enum WHERE enumtypid = ANY($1::oid[]) GROUP BY 1"


class Labels(NamedTuple):
    enum: int
    names: pa.Array
    named_in: NDArray[np.int64]
    """For each label that may have taken its name from another, the ID of the transaction that named it."""

    def doubtful_rows(self, column: pa.Array, xids: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Mark the rows of an enum column, or of an array of them, with a label that may have been renamed since."""
        rows = np.arange(len(column))
        if pa.types.is_list(column.type):
            rows = pc.list_parent_indices(column).to_numpy()
            column = column.flatten()
        places = pc.index_in(column, self.names).fill_null(-1).to_numpy()
        named_in = np.append(self.named_in, _LONG_AGO)[places]
        is_too_early = (named_in != _LONG_AGO) & ((named_in - xids[rows]) % 2**32 < 2**31)
        doubtful = np.zeros(len(xids), np.bool_)
        doubtful[rows[np.asarray(column.is_valid()) & ((places < 0) | is_too_early)]] = True
        return doubtful


def read_labels(session: Session, enum: DataType) -> Labels | None:
    """Return the labels that are still as `enum` shows them, or None if one of them has no UTF-8 form."""
    try:
        found = session.rows(_LABELS, enum.oid, enum.label_versions)
    except StatementFailed as failure:
        if failure.sqlstate.startswith(UNPRINTABLE):
            return None
        raise
    named_in = np.array([xid for _, xid in found], np.int64)
    if np.count_nonzero(named_in != _LONG_AGO) < 2:  # A name passes from one label to another only if both change.
        named_in[:] = _LONG_AGO
    return Labels(enum.oid, pa.array([name for name, _ in found], pa.string()), named_in)


def outgrown(session: Session, known: Collection[Labels]) -> set[int]:
    """Return the OIDs of the enums that have gained a label. Postgres can drop none."""
    counts = dict(session.rows(_COUNTS, [labels.enum for labels in known]))
    return {labels.enum for labels in known if counts.get(labels.enum, 0) > len(labels.names)}
