"""Which stored schemas a table's retained versions hold, which takes all their commits to find out."""

from collections.abc import Iterator

from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.log import Log
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.log.stored_schemas import stored_schema_id

WIDENED_APPLICATION = "tailrace-widened"
"""The id of a `txn` action, with the version that stored all widened columns in their new types.

Earlier files do not count from then on, or the next change of a column would close the table to other readers again.
"""


class RetainedSchemas:
    """Remembers what it has read: a commit that read it all at each attempt would always lose to a busy writer."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._known: tuple[int, int, dict[str, DataFile]] | None = None
        """A range of versions, and one file of each schema in it. It is replaced whole, as threads share a table."""

    def since(self, first_retained: int, snapshot: Snapshot) -> Iterator[DataFile]:
        """Yield at least one file of each stored schema in the versions from `first_retained` to the snapshot's."""
        yield from snapshot.files.values()
        first = max(first_retained, snapshot.applications.get(WIDENED_APPLICATION, 0))
        if snapshot.version > first:
            yield from self._examples(first, snapshot.version).values()

    def _examples(self, first_retained: int, last: int) -> dict[str, DataFile]:
        known = self._known
        first = max(first_retained, self._log.folder.start())
        if known and known[0] == first and known[1] <= last:
            reached = known[1]
            examples = dict(known[2])
        else:
            reached = first
            examples = {stored_schema_id(file): file for file in self._log.snapshot(reached).files.values()}
        for version in range(reached + 1, last + 1):
            added = map(DataFile.from_body, self._log.commit(version).bodies("add"))
            examples |= {stored_schema_id(file): file for file in added}
        self._known = first, last, examples
        return examples
