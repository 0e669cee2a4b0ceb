"""Telling the rows of a part of a table from the others, both among row images and in the table's files."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from tailrace.delta.files.reader import Reader, RowNumbers
from tailrace.delta.log.actions import DataFile
from tailrace.stream.conditions import NO_ROW, Condition
from tailrace.stream.evaluation import Mask, Undecidable, columns_of, meets
from tailrace.stream.messages import DELETE, INSERT, UPDATE_BEFORE, RowChanges
from tailrace_sinks.mirror.merge.foreign_key_action import ForeignKeyAction
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.merge.row_buffer import BufferedImages, RowBuffer


def inside(rows: pa.Table | pa.RecordBatch, part: Condition) -> Mask:
    try:
        return meets(rows, part)
    except Undecidable as doubt:
        raise ReplicaDiverged(f"one of its partitions changed, and {doubt}") from None


def only(changes: RowChanges, wanted: Mask) -> RowChanges:
    if wanted.all():
        return changes
    return replace(
        changes,
        rows=changes.rows.filter(wanted),
        operations=_operations(changes.operations, changes.unchanged, wanted),
        transactions=changes.transactions[wanted],
        unchanged={column: mask[wanted] for column, mask in changes.unchanged.items()},
        sequence=None if changes.sequence is None else changes.sequence[wanted],
    )


def images_outside(buffer: RowBuffer, part: Condition) -> Iterator[BufferedImages]:
    for rows, operations, unchanged, sequence in buffer.pieces():
        wanted = ~inside(rows, part)
        yield BufferedImages(
            rows.filter(wanted),
            _operations(operations, unchanged, wanted),
            {column: mask[wanted] for column, mask in unchanged.items()},
            sequence if isinstance(sequence, int) else sequence[wanted],
        )


def actions_inside(
    actions: Sequence[ForeignKeyAction], shards: Condition
) -> tuple[list[ForeignKeyAction], list[ForeignKeyAction]]:
    """Return the actions on these shards of a merged table, and the others. Each foreign key begins with the shard."""
    columns = columns_of(shards)
    if not (actions and columns):
        return [], list(actions)
    labels = {name: [it.old[it.link.columns.index(name)] for it in actions] for name in columns}
    marks = inside(pa.record_batch(labels), shards)
    return list(compress(actions, marks)), list(compress(actions, ~marks))


def stored_inside(reader: Reader, part: Condition) -> list[tuple[DataFile, RowNumbers]]:
    """Find the part's rows in the table's files, of which only the columns that the condition names are read."""
    columns = [column for column in columns_of(part) if column in reader.schema.names]
    places = []
    for file in reader.snapshot.files.values() if part != NO_ROW else ():
        found = [numbers[inside(rows, part)] for numbers, rows in reader.numbered_rows(file, columns)]
        if any(map(len, found)):
            places.append((file, np.concatenate(found)))
    return places


def _operations(operations: NDArray[np.uint8], unchanged: Mapping[str, Mask], wanted: Mask) -> NDArray[np.uint8]:
    """Return the wanted images' operations. One half of an update becomes a delete or an insert."""
    leaving = np.flatnonzero((operations[:-1] == UPDATE_BEFORE) & (wanted[:-1] != wanted[1:]))
    arriving = leaving + 1
    if any((mask[arriving] & wanted[arriving]).any() for mask in unchanged.values()):
        raise ReplicaDiverged(
            "a row moved to or from a partition that changed, and the log left out some of its values"
        )
    split = operations.copy()
    split[leaving] = DELETE
    split[arriving] = INSERT
    return split[wanted]
