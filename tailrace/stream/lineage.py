"""Following a stored column through later versions, in which it may have other names and other physical names."""

from collections.abc import Sequence
from itertools import pairwise

from tailrace.delta.log.actions import Metadata


def successors_of(physical_name: str, versions: Sequence[Metadata]) -> dict[str, str]:
    """Return the column and all that may have taken over its values: by physical name, the last name of each, folded.

    `versions` begins with one that has the column. A column that is retyped, hashed, or dropped and added again gets
    another physical name and keeps its name. A re-read cannot see a renaming, and takes it for a drop and an addition.
    """
    found = {physical_name: _names_in(versions[0])[physical_name]}
    for earlier, later in pairwise(map(_names_in, versions)):
        found |= {physical: later[physical] for physical in found.keys() & later.keys()}
        gone = {name for physical, name in found.items() if physical not in later}
        left = {physical: name for physical, name in earlier.items() if physical not in later}
        arrived = {physical: name for physical, name in later.items() if physical not in earlier}
        may_be_renamed = any(left[it] not in arrived.values() for it in found.keys() & left.keys())
        found |= {
            physical: name
            for physical, name in arrived.items()
            if name in gone or (may_be_renamed and name not in left.values())
        }
    return found


def _names_in(metadata: Metadata) -> dict[str, str]:
    return {physical: name.casefold() for name, physical in metadata.physical_names.items()}
