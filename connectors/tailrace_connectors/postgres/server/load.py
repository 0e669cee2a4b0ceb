"""Whether the server has other work than ours. Any role can see this, unless that was revoked."""

from typing import Final

from tailrace_connectors.polling import polls
from tailrace_connectors.postgres.client.failures import StatementFailed
from tailrace_connectors.postgres.client.session import Session

# Other roles' states are hidden, but not their snapshots, and a running statement has one. Autovacuum has no role, and
# a standby's sender has no database.
_OTHERS_AT_WORK: Final = """
SELECT 1 FROM pg_stat_activity other, pg_stat_activity own
WHERE own.pid = pg_backend_pid() AND other.backend_xmin IS NOT NULL AND other.datid IS NOT NULL
  AND other.usesysid IS NOT NULL AND (other.usesysid, other.application_name) <> (own.usesysid, own.application_name)
LIMIT 1
"""


def is_busy(session: Session, seconds: float) -> bool:
    try:
        return any(session.rows(_OTHERS_AT_WORK) for _ in polls(seconds))
    except StatementFailed:
        return True  # An administrator has hidden the sessions, so the server is spared just in case.
