"""Keeping a column's old values when some of them do not fit its new type.

The column itself has NULL in their place. So the old column stays in the history under another name, after the table's
columns and for as long as the table has its successor. It says at which times the successor is not the whole truth.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base import casts
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.layout import HIGHEST_COLUMN_ID
from tailrace.delta.schema.types import column_attribute, physical_name, to_schema_string, with_attributes, with_mapping
from tailrace.warehouse.history.layout import ADDING, CLOCK, EARLIER_VALUES, OP, microseconds

_FIRST_ID = 1_000_000
"""The table gives out the ids of its own columns, which stay far below this."""


class EarlierValues(NamedTuple):
    name: str
    """The history's column with the old values."""
    successor: str
    times: range
    """By `_tailrace_clock`, from when the first unfit value was written to when the last one went."""


def earlier_values(history: Metadata) -> list[EarlierValues]:
    names = {physical: name for name, physical in history.physical_names.items()}
    notes = ((column.name, column_attribute(column, EARLIER_VALUES)) for column in history.stored_schema)
    return [EarlierValues(name, names[note["of"]], range(note["from"], note["until"])) for name, note in notes if note]


def with_earlier_values(metadata: Metadata, history: Reader, retyped: Collection[str], retyped_at: int) -> Metadata:
    """Add the columns of earlier values to `metadata`, which has the table's new columns and is the history's next."""
    stored = history.snapshot.metadata
    names = {physical: name for name, physical in metadata.physical_names.items()}
    names |= {stored.physical_names[name]: name for name in retyped}
    kept = [
        EarlierValues(it.name, names[successor], it.times)
        for it in earlier_values(stored)
        if (successor := stored.physical_names[it.successor]) in names
    ]
    for name in retyped:
        if (times := _unfit_times(history, name, metadata.schema.field(name).type, retyped_at)) is not None:
            kept.append(EarlierValues(name, name, times))
    if not kept:
        return metadata
    columns = list(metadata.stored_schema)
    for number, (name, successor, times) in enumerate(kept, _FIRST_ID):
        column = stored.stored_schema.field(name)
        taken = {it.name.lower() for it in columns}
        free = next(it for it in _names_for(successor) if it.lower() not in taken)
        note = {"of": metadata.physical_names[successor], "from": times.start, "until": times.stop}
        column = with_mapping(column, number, physical_name(column)).with_name(free)
        columns.append(with_attributes(column, {EARLIER_VALUES: note}))
    properties = {**metadata.properties, HIGHEST_COLUMN_ID: str(number)}
    return replace(metadata, schema_string=to_schema_string(pa.schema(columns)), properties=properties)


def _names_for(successor: str) -> Iterator[str]:
    yield f"_earlier_{successor}"
    yield from (f"_earlier_{successor}_{number}" for number in itertools.count(2))


def _unfit_times(history: Reader, name: str, kind: pa.DataType, retyped_at: int) -> range | None:
    """Return None if all of the column's values fit. The range is empty if no unfit one lasted for any time."""
    clocks: list[int] = []
    still_held = 0
    for rows in history.scan([OP, CLOCK, name]):
        if len(unfit := rows.filter(casts.lost(rows[name], casts.converted(rows[name], kind)))):
            own = microseconds(unfit[CLOCK])
            clocks += [int(own.min()), int(own.max())]
            still_held += int(np.where(pc.is_in(unfit[OP], pa.array(ADDING)), 1, -1).sum())
    return range(min(clocks), retyped_at if still_held else max(clocks)) if clocks else None
