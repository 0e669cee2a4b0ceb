"""Keeping a column's old values when some of them do not fit its new type.

The column itself has NULL in their place. So the old column stays in the history under another name, after the table's
columns and for as long as the table has its successor. It says at which times the successor is not the whole truth.

A hash does not fit a column that is no longer hashed. There it would pass for a value, and could be hashed again.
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
from tailrace.warehouse.history.layout import ADDING, CLOCK, EARLIER_VALUES, OP, hashed_columns, microseconds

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


def with_earlier_values(history: Reader, converted: Reader, retyped: Collection[str], retyped_at: int) -> Metadata:
    """Return the history's next metadata. `converted` reads the same files as `history`, in the table's new columns."""
    stored = history.snapshot.metadata
    metadata = converted.snapshot.metadata
    names = {physical: name for name, physical in metadata.physical_names.items()}
    names |= {stored.physical_names[name]: name for name in retyped}
    hashed = hashed_columns(metadata)
    kept = []
    for earlier in earlier_values(stored):
        successor = names.get(stored.physical_names[earlier.successor])
        if stored.physical_names[earlier.name] in names:  # A RESTORE has brought the column back.
            continue
        if successor and successor not in hashed:
            kept.append(earlier._replace(successor=successor))
        elif earlier.name in hashed_columns(stored) and (successor or earlier.successor) in hashed:
            kept.append(earlier._replace(successor=successor or earlier.successor))
    for name in retyped:
        if (times := _unfit_times(history, converted, name, retyped_at)) is not None:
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


def _unfit_times(history: Reader, converted: Reader, name: str, retyped_at: int) -> range | None:
    """Return None if all of the column's values fit. The range is empty if no unfit one lasted for any time."""
    clocks: list[int] = []
    still_held = 0
    for rows, later in zip(history.scan([OP, CLOCK, name]), converted.scan([name]), strict=True):
        if len(unfit := rows.filter(casts.lost(rows[name], later[name]))):
            own = microseconds(unfit[CLOCK])
            clocks += [int(own.min()), int(own.max())]
            still_held += int(np.where(pc.is_in(unfit[OP], pa.array(ADDING)), 1, -1).sum())
    # Only some of a row's hashes may have got their values back, so the count says nothing of those.
    lasts = still_held or name in hashed_columns(history.snapshot.metadata)
    return range(min(clocks), retyped_at if lasts else max(clocks)) if clocks else None
