"""Which of a table's columns a Relation message lists.

The message has each column's name and type as they were when it was logged, but no attribute numbers, and the catalog
may have moved on since. Names cannot be relied on, because columns are renamed. Order can: columns never change places,
and new ones come last. So the message's columns are aligned with the layout, which has every column that the table has
had since its snapshot. A column that still exists must be in the message unless it was added later, and a dropped one
may or may not be.

If exactly one alignment fits the types, it is the answer. If several do, as when a column was dropped and another of a
like type was added, names and the order of transaction IDs must agree on one. Otherwise the table is re-read.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Final

from tailrace_connectors.postgres.rows.pgoutput import LoggedColumn
from tailrace_connectors.postgres.schema.datatypes import holds_values_of, needs_rewrite, print_alike
from tailrace_connectors.postgres.schema.definition import Field, Layout

DROPPED: Final = 0
Numbers = tuple[int, ...]
"""For each of the message's columns, its attribute number or DROPPED."""


def match(columns: Sequence[LoggedColumn], layout: Layout, offset: int, xid: int) -> Numbers | None:
    """Align the columns of a message whose transaction committed at `offset`, or return None if that is not clear.

    `layout` must have been read from the catalog after that transaction.
    """
    fields = [field for field in layout if field.dropped_by is None or offset < field.dropped_by]
    found = _matches(columns, fields, offset, _fits, lambda _: True)
    if len(found) > 1:
        # Two clues must then agree: names that only one column has had, and the order of transaction IDs.
        def is_named_and_there(column: LoggedColumn, field: Field) -> bool:
            if field.dropped_by is None and field.added_by <= offset:
                return _fits(column, field)
            there = field.dropped_by is None or _precedes(xid, field.dropped_in)
            return there and [each for each in fields if column.name in each.names] == [field] and _fits(column, field)

        found = _matches(columns, fields, offset, is_named_and_there, lambda field: _precedes(field.dropped_in, xid))
    return found.pop() if len(found) == 1 else None


def match_exactly(columns: Sequence[LoggedColumn], layout: Layout) -> Numbers | None:
    """Match only if nothing differs, for a layout that may be older than the message."""
    fields = [field for field in layout if field.dropped_by is None]
    expected = [LoggedColumn(field.names[-1], field.types[-1], field.modifier, field.in_identity) for field in fields]
    return tuple(field.number for field in fields) if list(columns) == expected else None


def under_identity(layout: Layout, key: Collection[str] | None) -> Layout:
    """Return the layout as it is logged if these columns are the replica identity. None stands for FULL."""
    return tuple(
        field._replace(in_identity=key is None or (field.dropped_by is None and field.names[-1] in key))
        for field in layout
    )


def _matches(
    columns: Sequence[LoggedColumn],
    fields: Sequence[Field],
    offset: int,
    may_be: Callable[[LoggedColumn, Field], bool],
    may_be_gone: Callable[[Field], bool],
) -> set[Numbers]:
    """Return the alignments that fit; of many, at least two.

    `beginnings` has, by how many of the message's columns are placed, the ways to place them in the fields so far.
    """
    found: set[Numbers] = set()
    beginnings: dict[int, set[Numbers]] = {0: {()}}
    for field in fields:
        if offset < field.added_by:
            found |= beginnings.get(len(columns), set())
        longer: defaultdict[int, set[Numbers]] = defaultdict(set)
        for count, each in beginnings.items():
            two = sorted(each)[:2]
            if count < len(columns) and may_be(columns[count], field):
                number = field.number if field.dropped_by is None else DROPPED
                longer[count + 1].update((*numbers, number) for numbers in two)
            if field.dropped_by is not None and may_be_gone(field):
                longer[count].update(two)
        beginnings = longer
    return found | beginnings.get(len(columns), set())


def _fits(column: LoggedColumn, field: Field) -> bool:
    if column.in_identity != field.in_identity:
        return False
    if field.dropped_by is not None:
        # It may have been given another type before it was dropped.
        return not any(needs_rewrite(kind, column.type) for kind in field.types)
    known_type = any(print_alike(column.type, kind) for kind in field.types)
    return known_type and (
        column.type != field.types[-1] or holds_values_of(column.type, field.modifier, column.modifier)
    )


def _precedes(xid: int, other: int) -> bool:
    return 0 < (other - xid) % 2**32 < 2**31
