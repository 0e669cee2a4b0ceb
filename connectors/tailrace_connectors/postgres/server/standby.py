"""What a standby can tell of its replay, and of the transactions that are open on its primary.

It makes commits visible in the order of the log, and decodes no further than it has replayed. Its replay position moves
only after a record's effects are visible, so a query can see one record more than that position says.
"""

from typing import Final, NamedTuple

from tailrace_connectors.polling import polls
from tailrace_connectors.postgres.client.failures import server_changed
from tailrace_connectors.postgres.client.session import Session

_REPLAY_SECONDS: Final = 1.0
"""How long a standby gets to replay what it has received. One that takes longer is paused, delayed or far behind."""
_REPLAY: Final = """
SELECT (pg_last_wal_replay_lsn() - '0/0')::int8, coalesce(pg_last_wal_receive_lsn() - '0/0', 0)::int8,
       extract(epoch FROM CASE
           WHEN pg_last_wal_replay_lsn() = pg_last_wal_receive_lsn() AND EXISTS (SELECT FROM pg_stat_wal_receiver)
           THEN statement_timestamp() ELSE coalesce(pg_last_xact_replay_timestamp(), 'epoch') END)::float8,
       pg_is_in_recovery()
"""
# One round trip, so that even a busy standby is soon found between two records.
_BEGIN_IF_STILL: Final = """
BEGIN; SELECT set_config('tailrace.replayed', pg_last_wal_replay_lsn()::text, false); COMMIT;
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SELECT (replayed - '0/0')::int8 FROM CAST(current_setting('tailrace.replayed') AS pg_lsn) replayed
WHERE replayed = pg_last_wal_replay_lsn() AND replayed = pg_last_wal_receive_lsn() AND pg_is_in_recovery()
"""
_OPEN: Final = """
SELECT pg_snapshot_xmin(now)::text::int8, pg_snapshot_xmax(now)::text::int8 + age(pg_snapshot_xmax(now)::xid)
FROM pg_current_snapshot() now
"""


class Replay(NamedTuple):
    replayed: int
    received: int
    timestamp: float
    """The time up to which the standby has the primary's commits, or 0 if it cannot tell."""


def replay(session: Session) -> Replay:
    *found, is_standby = session.rows(_REPLAY)[0]
    if not is_standby:  # Its replay position stands still from now on.
        raise server_changed(session.login.address, "has been promoted")
    return Replay(*found)


def await_replay(session: Session, offset: int) -> Replay:
    """Wait a moment for the replay to reach the offset, or to run out of records."""
    for _ in polls(_REPLAY_SECONDS):
        now = replay(session)
        if now.replayed >= offset or now.replayed == now.received:
            break
    return now


def begin_if_still(session: Session) -> int | None:
    """Begin a transaction while no record is being replayed, and return the offset that it sees exactly.

    Return None, with no transaction open, if the replay does not rest.
    """
    for _ in polls(_REPLAY_SECONDS):
        if found := session.rows(_BEGIN_IF_STILL):
            return int(found[0][0])
        session.rows("ROLLBACK")
    return None


def open_transactions(session: Session) -> range:
    """Return IDs that include those of all the primary's open write transactions. The first is that of the oldest."""
    return range(*session.rows(_OPEN)[0])
