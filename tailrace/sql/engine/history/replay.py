"""Replaying a history's images into versions of rows, in DuckDB.

The replay sees only what tells rows apart and orders them, so its memory does not grow with the width of the rows. It
gives the place of each version's image, from which the caller reads the other columns.

With a key, a version lasts until the next image of its key. Without one, the n-th image that takes a row away ends the
n-th equal image that added it. Equal rows are found by a digest.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.sql.engine.engine import Engine
from tailrace.sql.engine.scans import ROW_ID, Scan
from tailrace.warehouse.history.layout import ADDING, CLOCK, OP, SEQUENCE, TIME, TRANSACTION

VALID_FROM: Final = "_valid_from"
VALID_TO: Final = "_valid_to"
_RESULT = pa.field(ROW_ID, pa.int64()), pa.field(VALID_TO, TIME)

_LAST_OF_EACH_KEY = (
    "SELECT arg_max(place, sequence) AS place FROM {images} GROUP BY {identity} HAVING arg_max(adds, sequence)"
)
_NUMBERED = """(
    SELECT *, row_number() OVER (PARTITION BY digest, adds ORDER BY sequence) AS nth
    FROM (SELECT * EXCLUDE ({identity}), unhex(sha256(row({identity})::VARCHAR)) AS digest FROM {images}))"""
_NOT_TAKEN_AWAY = f"SELECT max(place) AS place FROM {_NUMBERED} GROUP BY digest, nth HAVING bool_and(adds)"
# These two leave out a version that ended in the transaction that made it.
_VERSIONS_BY_KEY = """
    SELECT place, lead(clock) OVER next AS valid_to FROM {images}
    WINDOW next AS (PARTITION BY {identity} ORDER BY sequence)
    QUALIFY adds AND (valid_to = clock AND lead(transaction) OVER next = transaction) IS NOT TRUE"""
_VERSIONS_BY_COUNT = f"""
    SELECT max(place) FILTER (adds) AS place, max(clock) FILTER (NOT adds) AS valid_to FROM {_NUMBERED}
    GROUP BY digest, nth HAVING bool_or(adds)
        AND NOT (count(transaction) = 2 AND min(transaction) = max(transaction) AND min(clock) = max(clock))"""


class Replay:
    def __init__(self, identity: Sequence[pa.Field], *, has_key: bool, keeps_ended: bool) -> None:
        """`identity` is the key, or all columns. With `keeps_ended` it finds all versions, and not only the last."""
        self._identity = {f"column{number}": field for number, field in enumerate(identity)}
        self._order = {"sequence": pa.field(SEQUENCE, pa.int64())}
        if keeps_ended:
            self._order |= {"clock": pa.field(CLOCK, TIME), "transaction": pa.field(TRANSACTION, pa.string())}
            self._query = _VERSIONS_BY_KEY if has_key else _VERSIONS_BY_COUNT
        else:
            self._query = _LAST_OF_EACH_KEY if has_key else _NOT_TAKEN_AWAY
        self.columns = [OP, *(field.name for field in (*self._order.values(), *identity))]
        """The stored columns that it needs."""

    def versions(self, engine: Engine, images: Callable[[], Iterator[pa.Table]]) -> pa.Table:
        """Return the ROW_ID of each version's image, in ascending order. With `keeps_ended`, VALID_TO follows.

        The images have `columns` and ROW_ID.
        """
        scan = _Images({**self._identity, **self._order, "place": pa.field(ROW_ID, pa.int64())}, images)
        query = self._query.format(images=engine.expose(scan, "history", "images"), identity=", ".join(self._identity))
        found = engine.run(f"{query} ORDER BY 1").read_all()
        return pa.table(found.columns, schema=pa.schema(_RESULT[: found.num_columns]))


class _Images(Scan):
    """Images under names of our own, which need no quoting and differ by more than letter case."""

    def __init__(self, fields: dict[str, pa.Field], images: Callable[[], Iterator[pa.Table]]) -> None:
        schema = pa.schema({"adds": pa.bool_(), **{name: field.type for name, field in fields.items()}})
        super().__init__(schema, expected_rows=0)
        self._fields = fields
        self._images = images

    def _parts(self, names: Sequence[str], condition: pc.Expression | None) -> Iterator[pa.Table]:
        for rows in self._images():
            adds = pc.is_in(rows[OP], pa.array(ADDING))
            yield pa.table({"adds": adds, **{name: rows[field.name] for name, field in self._fields.items()}})
