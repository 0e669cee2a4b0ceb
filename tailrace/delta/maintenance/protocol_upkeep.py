"""The changes to a table's protocol that are due although nothing writes to the table."""

from tailrace.crypto.table_encryption import signed_since
from tailrace.delta.log import commit_times, masked_feed
from tailrace.delta.log.commit_info import CHANGE_PROTOCOL, Operation
from tailrace.delta.log.features import (
    DELETION_VECTORS,
    DELETION_VECTORS_PROPERTY,
    SIGNED_LOG,
    protocol_for,
    require_writable,
    without_features,
)
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.commit_lock import CancelCheck, between_commits


def update_protocol(table: DeltaTable, snapshot: Snapshot, check_cancelled: CancelCheck) -> Snapshot:
    """Commit whatever is due, and return the latest version that is known."""

    def commit(latest: Snapshot) -> Snapshot:
        is_spare = _has_spare_vectors(latest)
        if not (is_spare or _is_exposed(latest)):
            return latest
        require_writable(latest.protocol, latest.metadata, table.storage.location)
        timestamp, metadata = commit_times.for_next_commit(table.log, latest, latest.metadata, None)
        kept = without_features(latest.protocol, frozenset([DELETION_VECTORS] if is_spare else ()))
        description = "Dropped deletion vectors" if is_spare else "Closed the table to other engines' writes"
        operation = Operation(CHANGE_PROTOCOL, description=description)
        actions = [operation.action(timestamp, metadata, latest.version, is_blind_append=False)]
        actions += [protocol_for(metadata, [], kept).action()]
        actions += [metadata.action()] if metadata != latest.metadata else []
        return table.log.append(latest, timestamp, actions)

    is_due = _has_spare_vectors(snapshot) or _is_exposed(snapshot)
    return between_commits(table, snapshot, commit, check_cancelled) if is_due else snapshot


def _is_exposed(snapshot: Snapshot) -> bool:
    """Release 0.1.0 let other engines commit to an encrypted table. Any later commit declares the feature."""
    is_signed = signed_since(snapshot.metadata.properties) is not None
    return is_signed and SIGNED_LOG not in snapshot.protocol.writer_features


def _has_spare_vectors(snapshot: Snapshot) -> bool:
    """Whether the feature was kept only for a part of the change feed that VACUUM has now removed."""
    return (
        DELETION_VECTORS in snapshot.protocol.reader_features
        and not snapshot.metadata.is_set(DELETION_VECTORS_PROPERTY)
        and masked_feed.MASKED_FEED_APPLICATION in snapshot.applications
        and not masked_feed.is_retained(snapshot)
        and not any(file.deletion_vector for file in snapshot.files.values())
    )
