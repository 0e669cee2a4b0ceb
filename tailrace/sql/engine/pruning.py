"""Skipping the files and row groups that cannot hold a row which meets a query's filter.

DuckDB pushes its filter down as an Arrow expression. Rather than interpret that, this module says what is known of a
file as an expression too, such as `3 <= id <= 90`, from its partition values and statistics. Arrow then simplifies the
filter under that guarantee, and the file is skipped if nothing is left but false.

Arrow can use only guarantees that are joined by AND. So "within the bounds, or NULL" is split into two cases, the cases
of several columns are multiplied out, and a file is read if any case may match. Skipping wrongly would lose rows, so
every doubt leads to reading: bounds are widened by what other writers may have rounded, and unusable ones are ignored.
"""

import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from datetime import datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq

from tailrace.base.conversions import keeps_values
from tailrace.delta.files import statistics
from tailrace.delta.files.reader import Reader
from tailrace.delta.files.statistics import Bounds
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.stored_schemas import has_schema_on_read, stored_types

Cases = Sequence[pc.Expression]
"""Conditions of which every row meets at least one."""

_MAX_CASES = 16
_UNUSABLE = (ValueError, TypeError, ArithmeticError, pa.ArrowException)


def columns_of(condition: pc.Expression, schema: pa.Schema) -> list[str]:
    """Find an expression's columns.

    Arrow does not list them, but refuses the expression when one of them is missing.
    """

    def is_needed(name: str) -> bool:
        try:
            ds.InMemoryDataset([], schema=schema.remove(schema.get_field_index(name))).scanner([], condition)
        except pa.ArrowInvalid:
            return True
        return False

    return list(filter(is_needed, schema.names))


class Pruner:
    def __init__(
        self, reader: Reader, condition: pc.Expression, tested: pa.Schema, stored_names: Mapping[str, str] | None = None
    ) -> None:
        """`tested` are the columns that the condition uses.

        `stored_names` gives the reader's column for each, if they differ. One that it leaves out may have any value.
        """
        self._reader = reader
        self._condition = condition
        self._schema = tested
        self._stored_names = {name: name for name in tested.names} if stored_names is None else stored_names
        physical = reader.snapshot.metadata.physical_names
        # The bounds and partition values of a masked column are those of its clear values.
        bounded = {name for name, stored in self._stored_names.items() if stored not in reader.snapshot.metadata.masks}
        known = (field for field in tested if field.name in bounded and not pa.types.is_nested(field.type))
        self._fields = {physical[self._stored_names[field.name]]: field for field in known}
        nested = tuple(physical[field.name] + "." for field in reader.schema if pa.types.is_nested(field.type))
        # Parquet's statistics give a column `a.b` and the field `b` of a struct `a` the same path.
        self._paths = {name for name in self._fields if not name.startswith(nested)}

    def wants_file(self, file: DataFile) -> bool:
        known: dict[str, Bounds] = {}
        with contextlib.suppress(*_UNUSABLE):
            types = {name: field.type for name, field in self._fields.items() if self._keeps_order(file, name)}
            known = statistics.bounds(file, types, self._reader.key)
        return self._may_match(file, known, rows=None)

    def wants_row_group(self, file: DataFile, group: pq.RowGroupMetaData) -> bool:
        known = {}
        for chunk in map(group.column, range(group.num_columns)):
            is_usable = chunk.path_in_schema in self._paths and self._keeps_order(file, chunk.path_in_schema)
            if is_usable and (found := chunk.statistics) is not None:
                with contextlib.suppress(*_UNUSABLE):
                    lowest, highest = (found.min, found.max) if found.has_min_max else (None, None)
                    known[chunk.path_in_schema] = Bounds(lowest, highest, found.null_count)
        return self._may_match(file, known, group.num_rows)

    def _keeps_order(self, file: DataFile, name: str) -> bool:
        """Bounds are of the values as stored, and say nothing once text is read as numbers or some become NULL."""
        metadata = self._reader.snapshot.metadata
        kind = self._fields[name].type
        return not has_schema_on_read(metadata) or keeps_values(stored_types(file, metadata).get(name, kind), kind)

    def _may_match(self, file: DataFile, known: Mapping[str, Bounds], rows: int | None) -> bool:
        cases: Cases = [pc.scalar(True)]
        for name, field in self._fields.items():
            column = pc.field(field.name)
            if (value := self._reader.partition_value(file, self._stored_names[field.name])) is not None:
                more: Cases = [column == value if value.is_valid else column.is_null()]
            elif name in known:
                more = _cases(column, field.type, known[name], rows)
            else:
                continue
            if len(cases) * len(more) <= _MAX_CASES:
                cases = list(itertools.starmap(operator.and_, itertools.product(cases, more)))
        # These files are never opened: a fragment is the only way to have Arrow test a filter against a guarantee.
        fragments = ds.FileSystemDataset.from_paths(
            ["case"] * len(cases), self._schema, ds.IpcFileFormat(), pyarrow.fs.LocalFileSystem(), cases
        )
        return next(fragments.get_fragments(self._condition), None) is not None


def _cases(column: pc.Expression, kind: pa.DataType, bounds: Bounds, rows: int | None) -> Cases:
    """NULLs are a case of their own, as Arrow cannot prune an IN list on a column that may hold them."""
    if rows is not None and bounds.null_count == rows:
        return [column.is_null()]
    limits = [column.is_valid()]
    with contextlib.suppress(*_UNUSABLE):
        limits.append(column >= _widened(bounds.lowest, kind, -1))
    with contextlib.suppress(*_UNUSABLE):
        if pa.types.is_string(kind):
            limits.append(column < pa.scalar(_above_all_with_prefix(bounds.highest), kind))
        else:
            limits.append(column <= _widened(bounds.highest, kind, 1))
    values = functools.reduce(operator.and_, limits)
    return [values] if bounds.null_count == 0 else [values, column.is_null()]


def _widened(bound: Any, kind: pa.DataType, direction: int) -> pa.Scalar:
    """A bound moved outwards by as much as other writers round it. Raises if it is unknown or cannot be used."""
    if bound is None or (pa.types.is_binary(kind) and not isinstance(bound, bytes)):
        raise ValueError("unknown")
    if pa.types.is_timestamp(kind):
        # A file from before the column was widened holds dates.
        bound = bound if isinstance(bound, datetime) else datetime.combine(bound, time())
        bound += direction * timedelta(milliseconds=1)
    elif pa.types.is_floating(kind):
        # It may be the shortest text of a 32-bit float. NaN lies outside any bounds, but meets no pushed comparison.
        bound += direction * (abs(bound) * 1e-6 + 1e-44)
        if not math.isfinite(bound):
            raise ValueError("unbounded")
    elif pa.types.is_decimal(kind):
        # It may have gone through a 64-bit float.
        units = int(Decimal(bound).scaleb(kind.scale).to_integral_value())
        bound = Decimal(f"{units + direction * (abs(units) // 10**14)}e-{kind.scale}")
    return pa.scalar(bound, kind)


def _above_all_with_prefix(prefix: str | None) -> str:
    """Return a bound above every string with this prefix, as other writers cut the highest string short."""
    if not isinstance(prefix, str) or not prefix:
        raise ValueError("unknown")
    return prefix[:-1] + chr(ord(prefix[-1]) + 1)
