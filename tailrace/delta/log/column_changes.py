"""Finding the commits that changed a table's columns, without reading all the commits."""

from collections.abc import Hashable, Iterator

from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.layout import HIGHEST_COLUMN_ID
from tailrace.delta.log.log import Log
from tailrace.delta.log.snapshot import Snapshot


class ColumnChanges:
    """It halves the range of versions. A change that a later one has undone may be missed."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._found: dict[Hashable, list[Metadata]] = {}

    def between(self, first: Snapshot, last: Snapshot) -> list[Metadata]:
        """Return the metadata before and after each change, oldest first. A feed asks the same for many versions."""
        ends = shape_of(first.metadata), shape_of(last.metadata)
        if ends not in self._found:
            self._found[ends] = list(self._search(first.version, first.metadata, last.version, last.metadata))
        return self._found[ends]

    def _search(self, first: int, earlier: Metadata, last: int, later: Metadata) -> Iterator[Metadata]:
        if shape_of(earlier) == shape_of(later):
            return
        if last - first <= 1:
            yield from (earlier, later)
            return
        middle = (first + last) // 2
        between = self._log.snapshot(middle).metadata
        yield from self._search(first, earlier, middle, between)
        yield from self._search(middle, between, last, later)


def shape_of(metadata: Metadata) -> Hashable:
    """Most properties change their values too often to count."""
    return metadata.schema_string, frozenset(metadata.properties), metadata.properties.get(HIGHEST_COLUMN_ID)
