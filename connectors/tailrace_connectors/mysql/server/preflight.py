"""The settings and grants that the whole source needs.

Grants are tried rather than read, which leaves roles, wildcards and partial revokes to the server.
"""

from collections.abc import Iterable, Iterator

from pymysql.constants import ER

from tailrace.errors import SourceRefused, TailraceError
from tailrace_connectors.mysql.client.session import Session, StatementFailed, quoted
from tailrace_connectors.mysql.server import positions
from tailrace_connectors.mysql.server.hosting import how_to_log, how_to_set, how_to_unset, service_of

DENIED = (
    ER.DBACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.COLUMNACCESS_DENIED_ERROR,
    ER.SPECIFIC_ACCESS_DENIED_ERROR,
)
ACCESS_DENIED = 1045
_NEEDED = {"binlog_format": "ROW", "binlog_row_metadata": "FULL"}
_FORMAT_NOTE = " Sessions that are open keep the old value. On a replica, STOP REPLICA first."
_NO_TABLE = "tailrace: no such table"


def problems(session: Session) -> list[TailraceError]:
    variables = variables_of(session, "gtid_mode", "log_replica_updates")
    return [
        *setting_problems(session, variables),
        *database_problems(session, needs_locks=variables["gtid_mode"] != "ON"),
        *_replication_problems(session, variables),
    ]


def variables_of(session: Session, *further: str) -> dict[str, str]:
    names = (*_NEEDED, "log_bin", "server_id", "log_slave_updates", *further)
    return dict(session.rows("SHOW GLOBAL VARIABLES WHERE variable_name IN %s", names))


def allowed(session: Session, statement: str) -> bool:
    """Try a statement to see whether it is granted. The server checks grants first, so any other failure means yes."""
    try:
        session.rows(statement)
    except StatementFailed as error:
        return error.code not in DENIED
    return True


def may_lock(session: Session, database: str) -> bool:
    return _refusal_of_locks(session, [database]) != ER.DBACCESS_DENIED_ERROR


def may_lock_each(session: Session, databases: Iterable[str]) -> bool:
    """Any refusal means no, as the server does not look at the databases after the first that it refuses."""
    return _refusal_of_locks(session, databases) not in DENIED


def _refusal_of_locks(session: Session, databases: Iterable[str]) -> int | None:
    try:
        session.rows("LOCK TABLES " + ", ".join(f"{quoted(database, _NO_TABLE)} READ" for database in databases))
    except StatementFailed as error:
        return error.code
    session.rows("UNLOCK TABLES")
    return None


def may_read_all(session: Session, *databases: str) -> bool:
    """Whether the user has SELECT on the whole of each database, rather than table by table."""
    return allowed(session, "SELECT " + ", ".join(f"(SELECT 1 FROM {quoted(it, _NO_TABLE)})" for it in databases))


def grant(session: Session, privilege: str, scope: str | None = None) -> str:
    """The remedy for a missing privilege; the scope is the source's database unless given."""
    scope = scope or f"{quoted(session.address.database)}.*"
    return f"Run: GRANT {privilege} ON {scope} TO {session.account()};"


def enter_database(session: Session) -> None:
    """Raise unless the database is there and open to us: otherwise it would just seem to have no tables."""
    if not (database := session.address.database):
        return
    try:
        session.rows(f"USE {quoted(database)}")
    except StatementFailed as error:
        if error.code == ER.BAD_DB_ERROR:
            raise SourceRefused(f"The server has no database {database}.", "Correct its name in the url.") from None
        if error.code == ER.DBACCESS_DENIED_ERROR:
            raise SourceRefused(
                f"{session.account()} lacks the SELECT privilege on database {database}, or that does not exist.",
                f"Check the name in the url. {grant(session, 'SELECT')}",
            ) from None
        raise


def setting_problems(session: Session, variables: dict[str, str], **also_needed: str) -> Iterator[TailraceError]:
    if variables["log_bin"] != "ON":
        yield SourceRefused("log_bin is OFF, but must be ON.", how_to_log(session))
    if variables["server_id"] == "0":
        yield SourceRefused("server_id is 0, but must be 1 or more.", how_to_set(session, "server_id", 1))
    for name, needed in (_NEEDED | also_needed).items():
        if variables[name] != needed:
            yield SourceRefused(
                f"{name} is {variables[name]}, but must be {needed}.",
                how_to_set(session, name, needed)
                + (_FORMAT_NOTE if name == "binlog_format" and not service_of(session) else ""),
            )


def database_problems(session: Session, *, needs_locks: bool) -> Iterator[TailraceError]:
    if session.address.databases:
        return  # One of many databases must not stop the others, so schema discovery blocks its tables instead.
    try:
        enter_database(session)
    except SourceRefused as error:
        yield error
        return
    readable = "SELECT 1 FROM information_schema.columns WHERE table_schema = DATABASE() AND privileges LIKE '%select%'"
    if not may_read_all(session, session.address.database) and not session.rows(f"{readable} LIMIT 1"):
        yield lacks(session, "SELECT")
    if needs_locks and not may_lock(session, session.address.database):
        yield lacks(session, "LOCK TABLES", why=", which snapshots need unless gtid_mode is ON")


def _replication_problems(session: Session, variables: dict[str, str]) -> Iterator[TailraceError]:
    if not allowed(session, "SHOW BINLOG EVENTS LIMIT 1"):
        yield lacks(session, "REPLICATION SLAVE", "*.*")
    if not allowed(session, "SHOW BINARY LOGS"):
        yield lacks(session, "REPLICATION CLIENT", "*.*")
    elif variables["log_bin"] == "ON":
        yield from filter_problems(session)
        renamed = "log_replica_updates" in variables  # It was renamed in 8.0.26.
        name, role = ("log_replica_updates", "REPLICA") if renamed else ("log_slave_updates", "SLAVE")
        if variables[name] != "ON" and session.rows(f"SHOW {role} STATUS"):
            yield SourceRefused(
                f"The server is a replica and {name} is OFF, but must be ON.",
                how_to_set(session, name, "ON", needs_restart=True),
            )


def filter_problems(session: Session) -> Iterable[TailraceError]:
    return unlogged_databases(session, [session.address.database]).values() if session.address.database else ()


def unlogged_databases(session: Session, databases: Iterable[str]) -> dict[str, TailraceError]:
    """Return those of the databases that the server keeps out of its binlog."""
    _, _, only, ignored = positions.status(session)
    if only:
        left_out = set(databases).difference(only.split(","))
        option, needed = "binlog_do_db", "be empty or include"
    else:
        left_out = set(databases).intersection(ignored.split(","))
        option, needed = "binlog_ignore_db", "not include"
    remedy = how_to_unset(session, option) if left_out else ""
    return {it: SourceRefused(f"{option} is {only or ignored}, but must {needed} {it}.", remedy) for it in left_out}


def lacks(session: Session, privilege: str, scope: str | None = None, why: str = "") -> SourceRefused:
    return SourceRefused(f"{session.account()} lacks the {privilege} privilege{why}.", grant(session, privilege, scope))
