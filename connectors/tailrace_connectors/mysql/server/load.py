"""Whether the server has other work than ours. Any user can see this, while the process list needs a privilege."""

from tailrace.base import liveness
from tailrace_connectors.mysql.client.session import Session


def is_busy(session: Session, seconds: float) -> bool:
    """Count the statements that begin within the time. Threads_running will not do, as it counts idle replicas."""
    before = _statements(session)
    liveness.sleep(seconds)
    return _statements(session) > before + 1


def _statements(session: Session) -> int:
    return int(session.rows("SHOW GLOBAL STATUS LIKE 'Questions'")[0][1])
