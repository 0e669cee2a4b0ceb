"""Committing a statement after other writers' commits without running it again, as Delta's WriteSerializable does.

The statement read one version, and others have committed since. It may still commit what it wrote if they changed no
metadata, and each of their commits is one of these:

- Upkeep, which changes no row.
- A blind append. That read nothing, so the outcome is as if the statement had run just before it.
- A change to rows that the statement's conditions match neither before nor after the change. The statement would do the
  same if it ran again.

Its deletions are row numbers in files, so those files must still be in the table.
"""

from collections.abc import Callable, Sequence

from tailrace.delta.files import deletion_vectors
from tailrace.delta.log.log import Commit
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.write.transaction import Transaction

Overlap = Callable[[Sequence[Commit]], bool]
"""Whether the statement's outcome may depend on a row that these commits inserted, updated or deleted."""


def always(_: Sequence[Commit]) -> bool:
    """The overlap of a statement that depends on every row."""
    return True


def rebase(transaction: Transaction, overlaps: Overlap) -> bool:
    """Move a finished transaction onto the latest version. False means that its statement must run again."""
    log = transaction.table.log
    latest = transaction.snapshot
    if transaction.metadata != latest.metadata:
        return False
    edits = []
    while commit := log.find_commit(latest.version + 1):
        if commit.bodies("metaData") or commit.bodies("protocol"):
            return False
        if not (commit.is_upkeep or _is_blind_append(commit)):
            edits.append(commit)
        latest = log.advance(latest, commit)
    if latest is transaction.snapshot or (edits and overlaps(edits)) or not _move_deletions(transaction, latest):
        return False
    transaction.rebase(latest, transaction.metadata)
    return True


def _is_blind_append(commit: Commit) -> bool:
    return commit.info.get("isBlindAppend") is True and not commit.bodies("remove")


def _move_deletions(transaction: Transaction, latest: Snapshot) -> bool:
    """Have the deletion vectors written again if others have deleted other rows from the same files."""
    reader = transaction.reader
    masked = {file.path: file for file in transaction.masked}
    if any(file.path not in latest.files for file in transaction.removed):
        return False
    changed = {it.path for it in transaction.removed if latest.files[it.path].deletion_vector != it.deletion_vector}
    if not changed:
        return True
    own = {path: reader.deleted(file) - reader.deleted(reader.snapshot.files[path]) for path, file in masked.items()}
    if any(path not in own or own[path].intersect(reader.deleted(latest.files[path])) for path in changed):
        return False
    transaction.discard_vectors()
    transaction.masked = []
    transaction.removed = [file for file in transaction.removed if file.path not in masked]
    for path, rows in own.items():
        transaction.delete(latest.files[path], deletion_vectors.to_rows(rows))
    return True
