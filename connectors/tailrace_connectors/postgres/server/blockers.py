"""Naming the transaction that a slot or a snapshot waits for. A query's text may hold row values, and is never read."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Collection, Iterator
from typing import Any, Final

from tailrace.base import waits
from tailrace.base.waits import Wait
from tailrace.errors import SourceUnreachable, TailraceError
from tailrace_connectors.postgres.client.failures import SourceBusy, StatementFailed, quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import standby

POLL_SECONDS: Final = 2.0
_OLDEST: Final = """
SELECT transactionid::text, pid FROM pg_locks
WHERE locktype = 'transactionid' AND granted AND coalesce(transactionid::text::int8 = ANY($1::int8[]), true)
ORDER BY age(transactionid) DESC LIMIT 1
"""
_RUNNING: Final = """
SELECT usename, application_name, datname, extract(epoch FROM clock_timestamp() - xact_start)::int8
FROM pg_stat_activity WHERE pid = $1
"""
_PREPARED: Final = """
SELECT quote_literal(gid), owner, database, extract(epoch FROM clock_timestamp() - prepared)::int8
FROM pg_prepared_xacts WHERE transaction::text = $1
"""


def for_writer(session: Session, work: str, among: Collection[int] | None = None) -> Wait | None:
    """Describe the wait of this work for the oldest open write transaction, or the oldest `among` some."""
    waits_for = f"{work} must wait for an open write transaction"
    if session.is_standby:
        if not (xids := standby.open_transactions(session)):
            return None
        xid = xids[0] % 2**32
        return Wait(
            f"{work} {xid}",
            f"{waits_for} on the primary, which has the ID {xid}.",
            f"End that transaction, or wait. On the primary, it is the backend_xid {xid} in pg_stat_activity, or the"
            f" transaction {xid} in pg_prepared_xacts.",
        )
    if not (oldest := session.rows(_OLDEST, list(among) if among else None)):
        return None
    xid, process = oldest[0]
    remedy = "End that transaction, or wait."
    if process:
        user, application, database, age = _details(session, _RUNNING, process)
        holder = f"of the server process {process}"
    else:
        gid, user, database, age = _details(session, _PREPARED, xid)
        application = None
        holder = f"which was prepared as {gid}" if gid else f"which was prepared and has the ID {xid}"
        if gid:
            remedy = f"Have its transaction manager end it, with COMMIT PREPARED {gid} or ROLLBACK PREPARED {gid}."
    names = {"user": user, "application": application, "database": database}
    facts = [f"{label} {quoted(name)}" for label, name in names.items() if name]
    facts += [] if age is None else [f"{'open' if process else 'prepared'} for {age} s"]
    return Wait(f"{work} {xid}", f"{waits_for}, {holder}" + (f" ({', '.join(facts)})." if facts else "."), remedy)


def for_slot(session: Session, work: str) -> Wait | None:
    """Describe the wait of work that makes a slot."""
    if not session.is_standby:
        return for_writer(session, work)
    reason = f"{work} must wait for the primary to log its running transactions, which an idle primary does not do."
    if xids := standby.open_transactions(session):
        reason += f" Its open write transactions must end too, of which the oldest has the ID {xids[0] % 2**32}."
    return Wait(work, reason, "On the primary, run: SELECT pg_log_standby_snapshot();")


@contextlib.contextmanager
def reporting(session: Session, work: str, patience: float | None = None) -> Iterator[None]:
    """Report what holds the session up while it makes a slot. After `patience` seconds, raise SourceBusy."""
    done = threading.Event()
    given_up = threading.Event()
    began = time.monotonic()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            with contextlib.suppress(TailraceError), Session(session.login) as other:
                waits.report(for_slot(other, work))
            if patience and time.monotonic() - began >= patience and not done.is_set():
                given_up.set()
                session.cancel()

    watcher = threading.Thread(target=contextvars.copy_context().run, args=[watch], daemon=True)
    watcher.start()
    try:
        yield
    except SourceUnreachable:
        if given_up.is_set():
            raise SourceBusy(f"{work} has waited for {patience:g} s.") from None
        raise
    finally:
        done.set()
        watcher.join()
        waits.report(None)


def _details(session: Session, query: str, key: object) -> tuple[Any, ...]:
    """Each is None if the transaction has just ended, or the role may not see it."""
    with contextlib.suppress(StatementFailed):
        for row in session.rows_with_names(query, key):
            return tuple(row)
    return (None,) * 4
