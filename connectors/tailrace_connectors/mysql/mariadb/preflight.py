"""The grants and settings for replication, which MariaDB splits and names in its own way."""

from collections.abc import Iterator

from tailrace.errors import SourceRefused, TailraceError
from tailrace_connectors.mysql.client.session import Ignoring, Session
from tailrace_connectors.mysql.mariadb.server_identity import channels
from tailrace_connectors.mysql.server import positions, preflight, server_identity
from tailrace_connectors.mysql.server.hosting import how_to_set


def problems(session: Session) -> list[TailraceError]:
    """List what is wrong with the settings and grants. The session cannot be used afterwards."""
    variables = preflight.variables_of(session, "binlog_row_image", "gtid_slave_pos", "wsrep_on")
    return [
        *preflight.setting_problems(session, variables, binlog_row_image="FULL"),
        *preflight.database_problems(session, needs_locks=False),
        *_replication_problems(session, variables),
    ]


def _replication_problems(session: Session, variables: dict[str, str]) -> Iterator[TailraceError]:
    may_monitor = preflight.allowed(session, "SHOW BINARY LOGS")
    if not may_monitor:
        yield preflight.lacks(session, "BINLOG MONITOR", "*.*")
    if variables["log_bin"] != "ON":
        return
    if may_monitor:
        yield from preflight.filter_problems(session)
    if variables["log_slave_updates"] != "ON":
        yield from _unlogged_updates(session, variables)
    # Only a dump needs this privilege, so one is tried.
    lack = preflight.lacks(session, "REPLICATION SLAVE", "*.*")
    with Ignoring(*preflight.DENIED, preflight.ACCESS_DENIED):
        server_identity.file_time(session, positions.status(session)[0] if may_monitor else "")
        return
    yield lack


def _unlogged_updates(session: Session, variables: dict[str, str]) -> Iterator[TailraceError]:
    sources = channels(session)
    if sources or variables.get("wsrep_on") == "ON":
        yield SourceRefused(
            "The server is a replica and log_slave_updates is OFF, but must be ON.",
            how_to_set(session, "log_slave_updates", "ON", needs_restart=True),
        )
    elif sources is None and variables["gtid_slave_pos"]:
        why = ", which it takes to tell whether this server, with log_slave_updates OFF, is still a replica"
        yield preflight.lacks(session, "SLAVE MONITOR", "*.*", why)
