"""Following a stored column through later versions, in which it may have other names and other physical names."""

from collections.abc import Sequence
from itertools import pairwise

from tailrace.delta.log.actions import Metadata
from tailrace.stream.shards import MergedTable, is_merged
from tailrace.stream.withheld_columns import described_by


def successors_of(physical_name: str, versions: Sequence[Metadata]) -> dict[str, str]:
    """Return the column and all that may have taken over its values: by physical name, the last name of each, folded.

    `versions` begins with one that has the column. A column that is retyped, hashed, or dropped and added again gets
    another physical name and keeps its name. A re-read cannot see a renaming, and takes it for a drop and an addition.
    """
    found = {physical_name: _names_in(versions[0])[physical_name]}
    for before, after in pairwise(versions):
        earlier = _names_in(before)
        later = _names_in(after)
        found |= {physical: later[physical] for physical in found.keys() & later.keys()}
        gone = {name for physical, name in found.items() if physical not in later}
        left = {physical: name for physical, name in earlier.items() if physical not in later}
        arrived = {physical: name for physical, name in later.items() if physical not in earlier}
        renamed = {left[it] for it in found.keys() & left.keys()}.difference(arrived.values())
        taken_over = {other for name in renamed for other in _never_beside(name, before)}
        found |= {
            physical: name
            for physical, name in arrived.items()
            if name in gone or (renamed and name not in left.values())
        }
        found |= {physical: name for physical, name in later.items() if name in taken_over}
    return found


def _never_beside(column: str, metadata: Metadata) -> set[str]:
    """Return the columns that only the shards without this one have. A renaming reaches one shard after another."""
    table = described_by(metadata)
    shapes = {shard.shape for shard in MergedTable.of(table).shards.values()} if is_merged(table) else ()
    layouts = [{name.casefold() for name in shape.schema.names} for shape in shapes]
    return set().union(*layouts).difference(*(names for names in layouts if column in names))


def _names_in(metadata: Metadata) -> dict[str, str]:
    return {physical: name.casefold() for name, physical in metadata.physical_names.items()}
