"""What comes before a blocking or an incremental snapshot of a table, and what its failures mean."""

from collections.abc import Callable
from typing import TypeVar

from pymysql.constants import ER

from tailrace.base.retries import retrying
from tailrace.errors import SourceUnreachable
from tailrace.stream.messages import Blocked
from tailrace_connectors.mysql.client.session import Ignoring, Session, StatementFailed
from tailrace_connectors.mysql.schema.catalog import EXCLUDE, SourceCatalog
from tailrace_connectors.mysql.schema.table import Table
from tailrace_connectors.mysql.server import commit_visibility
from tailrace_connectors.mysql.server.preflight import DENIED

LOCK_WAIT_SECONDS = 1
"""It is short, because the application's writes queue behind a lock that is waiting."""
ATTEMPTS = 7
_FIRST_PAUSE_SECONDS = 0.25
"""Those writes catch up in the pauses between attempts, which double and add up to about 16 seconds."""
COMMIT_WAIT_SECONDS = 2
"""Ample for a commit under way, unless something holds it up."""
TABLE_CHANGED = 1412
_NO_SUCH_PARTITION = (1735, 1747)
_GONE = (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR)
WORTH_RETRYING = (ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK, *_GONE, TABLE_CHANGED, *_NO_SUCH_PARTITION)
_MAX_COMMIT_SECONDS = 60

Opened = TypeVar("Opened")


def await_commits(session: Session) -> None:
    """Wait until a new read sees, and the head covers, every transaction that the binlog has sent."""
    if not commit_visibility.have_ended(session, _MAX_COMMIT_SECONDS):
        raise SourceUnreachable(
            f"A transaction has been committing for over {_MAX_COMMIT_SECONDS} s, which holds up a snapshot.",
            "See SHOW PROCESSLIST, and whether the server waits for a semi-synchronous replica.",
        )


def retry_on_lock_timeout(name: str, attempt: Callable[[], Opened]) -> Opened | Blocked:
    """Retry `attempt` while the table is locked, and then block the table. A failed attempt must leave no lock."""
    with Ignoring(*WORTH_RETRYING):
        return retrying(_is_worth_retrying, first_pause=_FIRST_PAUSE_SECONDS, attempts=ATTEMPTS)(attempt)
    return Blocked(
        name,
        f"Other transactions kept the table locked through {ATTEMPTS} attempts to start its snapshot.",
        "End the long transaction or ALTER on it (see SHOW PROCESSLIST and XA RECOVER), and sync again.",
    )


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, StatementFailed) and error.code in WORTH_RETRYING


def readable_table(catalog: SourceCatalog, name: str, found: Table | None) -> Table | Blocked:
    if not found:
        return Blocked(name, "The table is gone, or hidden from the user.", f"Restore it, or {EXCLUDE}.")
    return catalog.fault(found) or catalog.missing_grant(found) or found


def refusal(catalog: SourceCatalog, name: str, error: StatementFailed) -> Blocked:
    if error.code in DENIED:
        return catalog.unreadable(name)
    # The server's own words may quote a row.
    reason = f"MySQL answered a read of the table {name} with error {error.code}."
    return Blocked(name, reason, f"SELECT from it for the full message and mend that, or {EXCLUDE}.")
