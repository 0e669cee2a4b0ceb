"""A transaction that sees exactly the commits before one offset of the log.

Making a temporary replication slot gives an offset together with such a database snapshot, which another session can
import. On a standby that would wait for the primary, and for ever if that is idle. But a standby shows exactly what it
has replayed, so a moment at which its replay rests serves as well.

Either way the write transactions that are open at the start must end first. The log may lack rows that they wrote
before their table was published.
"""

import math
import secrets

from tailrace.base import waits
from tailrace.base.timers import Deadline
from tailrace_connectors.postgres.client.failures import SourceBusy
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import blockers, standby, wal, writers


class MustWait(SourceBusy):
    """The snapshot cannot begin until a transaction ends, or until a standby's primary logs those that are running."""

    kind = "source_busy"


def begin(session: Session, slot: str, work: str, patience: float | None) -> int:
    """Begin the transaction, and return its offset. Raise MustWait if that takes over `patience` seconds."""
    if session.is_standby:
        _await_writers(session, work, Deadline(patience or math.inf))
        if offset := standby.begin_if_still(session):
            return offset
    temporary = f"{slot[:54]}_{secrets.token_hex(4)}"
    with Session(session.login, replication=True) as exporter:
        if patience:
            exporter.rows(f"SET lock_timeout = '{patience}s'")
        create = f"CREATE_REPLICATION_SLOT {temporary} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
        try:
            # A standby waits for records of the log, and not for locks.
            with blockers.reporting(exporter, work, patience if session.is_standby else None):
                _, consistent_point, exported, _ = exporter.rows(create, may_take_long=True)[0]
        except SourceBusy:
            if patience and (wait := blockers.for_slot(session, work)):
                raise MustWait(wait.reason, wait.remedy) from None
            raise
        session.rows(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '{exported}'")
        exporter.rows(f"DROP_REPLICATION_SLOT {temporary}")
    return wal.parse_lsn(consistent_point)


def _await_writers(session: Session, work: str, deadline: Deadline) -> None:
    awaited = writers.writers_of(session, ())
    try:
        while awaited := writers.still_writing(session, (), awaited, min(blockers.POLL_SECONDS, deadline.remaining)):
            wait = blockers.for_writer(session, work)
            if wait and deadline.has_passed:
                raise MustWait(wait.reason, wait.remedy)
            waits.report(wait)
    finally:
        waits.report(None)
