"""REORG … APPLY (PURGE): rewriting the files that still hold deleted rows or dropped columns."""

import contextlib
from collections.abc import Callable, Collection

from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.retention import Vacuumed
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.compaction import Compaction
from tailrace.delta.maintenance.replacements import stored_columns
from tailrace.delta.table import DeltaTable
from tailrace.errors import CommitConflict

_ATTEMPTS = 20
IsDropped = Callable[[str], bool]
"""It takes a physical name that a file has."""


def has_remains(table: DeltaTable, snapshot: Snapshot, file: DataFile, is_dropped: IsDropped) -> bool:
    return bool(file.deletion_vector) or any(map(is_dropped, stored_columns(table, snapshot.metadata, file.path)))


def purge(
    table: DeltaTable,
    snapshot: Snapshot,
    paths: Collection[str],
    is_dropped: IsDropped,
    user: str | None,
    require_listed: Callable[[], None],
) -> Snapshot:
    """Rewrite these files, and return a version that has none of them. It changes no row."""
    for _ in range(_ATTEMPTS):
        if not (groups := [[snapshot.files[path]] for path in paths if path in snapshot.files]):
            return snapshot
        compaction = Compaction(table, snapshot, groups, lambda: None, paths, is_dropped)
        with contextlib.suppress(Vacuumed):  # Another writer has removed one of the files.
            compaction.run(user, require_listed)
        snapshot = table.log.refresh(compaction.snapshot)
    raise CommitConflict(f"Other writers kept changing {snapshot.metadata.name}.", "Try again when it is quieter.")
