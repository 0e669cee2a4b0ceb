"""Open write transactions. A commit is in the log before others see it: for long, under synchronous replication.

A transaction keeps its locks until it is visible, so pg_locks tells what a new snapshot may still miss. A standby
passes on no commit before it is visible. It knows which transactions are open on its primary, but not their tables.
"""

from collections.abc import Collection
from typing import Final

from tailrace_connectors.polling import polls, still_open
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import standby

_REMEMBERED: Final = 100_000
_OPEN: Final = "SELECT transactionid::text::int8 FROM pg_locks WHERE locktype = 'transactionid' AND granted"
_HOLDING: Final = """
WITH held AS (SELECT * FROM pg_locks WHERE granted)
SELECT transactionid::text::int8 FROM held WHERE locktype = 'transactionid' AND virtualtransaction IN (
    SELECT virtualtransaction FROM held WHERE relation = ANY($1::oid[])
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND mode = ANY($2::text[]))
"""


def open_writers(session: Session) -> set[int]:
    """The IDs of the transactions that have written anything, in any database."""
    return {xid for (xid,) in session.rows(_OPEN)}


def writers_of(session: Session, oids: Collection[int]) -> set[int]:
    """On a standby, the newest ID stands for all the transactions that are open on the primary."""
    if session.is_standby:
        return set(standby.open_transactions(session)[-1:])
    return _holders(session, oids, ["RowExclusiveLock", "AccessExclusiveLock"])


def still_writing(session: Session, oids: Collection[int], among: set[int], seconds: float) -> set[int]:
    """Wait for these results of `writers_of`, and return any that outlast the time."""
    if not session.is_standby:
        return still_open(lambda: writers_of(session, oids), seconds, among)
    for _ in polls(seconds):
        if not among or standby.open_transactions(session).start > max(among):
            return set()
    return among


def alterers_of(session: Session, oids: Collection[int]) -> set[int]:
    return _holders(session, oids, ["AccessExclusiveLock"])


def _holders(session: Session, oids: Collection[int], modes: list[str]) -> set[int]:
    # Query twice, because pg_locks is not read at one instant, and PREPARE TRANSACTION gives locks another holder.
    return {xid for _ in range(2) for (xid,) in session.rows(_HOLDING, list(oids), modes)}


class EmittedTransactions:
    """The transactions that a source's readers have passed on, and that a chunk must therefore be able to see."""

    def __init__(self) -> None:
        self.offset = 0
        self._xids: set[int] = set()

    def add(self, xids: Collection[int], session: Session) -> None:
        self._xids.update(xids)
        if len(self._xids) > _REMEMBERED:
            self.invisible(session)

    def invisible(self, session: Session) -> set[int]:
        """Return those that a new snapshot would not see yet, and forget the others."""
        if self._xids:
            self._xids &= open_writers(session)
        return set(self._xids)
