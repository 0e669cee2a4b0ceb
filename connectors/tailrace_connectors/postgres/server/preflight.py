"""The server settings and grants without which no table can be mirrored."""

import contextlib
from typing import Final, NamedTuple

from tailrace.errors import SourceRefused, TailraceError
from tailrace_connectors.postgres.client.failures import MissingReplication, StatementFailed, quoted
from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server import wal
from tailrace_connectors.postgres.server.identity import identify
from tailrace_connectors.postgres.server.names import Names
from tailrace_connectors.postgres.server.services import Service, service_of

OLDEST_VERSION: Final = 14
OLDEST_STANDBY: Final = 16
SLOTS_NEEDED: Final = 2
"""One slot follows the log, and a temporary one starts each snapshot. Each also takes a WAL sender."""

_FACTS: Final = """
SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(), current_setting('wal_level'),
       current_setting('max_replication_slots')::int,
       (SELECT count(*) FROM pg_replication_slots WHERE left(slot_name, length($1)) <> $1),
       current_setting('max_wal_senders')::int, current_user
"""
_SENDERS: Final = """
SELECT count(*), count(*) FILTER (WHERE NOT EXISTS (
    SELECT FROM pg_replication_slots WHERE active_pid = sender.pid AND left(slot_name, length($1)) = $1))
FROM pg_stat_replication sender
"""
_MAY_REPLICATE: Final = """
SELECT rolsuper OR rolreplication OR coalesce(pg_has_role(to_regrole('rds_replication'), 'USAGE'), false)
FROM pg_roles WHERE rolname = current_user
"""
# Everyone may use these, unless an administrator has revoked that. We do without those that are not listed.
_NEEDED: Final = (
    "pg_create_logical_replication_slot pg_drop_replication_slot pg_replication_slot_advance pg_replication_slots"
    " pg_get_replication_slots pg_logical_slot_peek_binary_changes pg_locks pg_lock_status pg_current_snapshot"
    " pg_export_snapshot pg_table_size pg_get_expr inet_server_addr inet_server_port pg_publication pg_publication_rel"
)
_NEEDED_ON_PRIMARY: Final = "pg_current_wal_lsn pg_current_wal_flush_lsn pg_current_wal_insert_lsn"
_NEEDED_ON_STANDBY: Final = (
    "pg_last_wal_replay_lsn pg_last_wal_receive_lsn pg_last_xact_replay_timestamp pg_stat_wal_receiver"
    " pg_stat_get_wal_receiver"
)
_REVOKED: Final = """
SELECT 'EXECUTE ON FUNCTION ' || oid::regprocedure FROM pg_proc
WHERE proname = ANY($1::name[]) AND pronamespace = 'pg_catalog'::regnamespace
    AND NOT has_function_privilege(oid, 'EXECUTE')
UNION ALL
SELECT 'SELECT ON ' || oid::regclass FROM pg_class
WHERE relname = ANY($1::name[]) AND relnamespace = 'pg_catalog'::regnamespace AND NOT has_table_privilege(oid, 'SELECT')
"""


class Facts(NamedTuple):
    version: int
    standby: bool
    wal_level: str
    max_slots: int
    slots_of_others: int
    max_senders: int
    user: str
    senders: int = 0
    senders_of_others: int = 0


def check(session: Session, names: Names) -> list[TailraceError]:
    if revoked := _revoked(session):
        return revoked
    facts = Facts(*session.rows(_FACTS, names.slot)[0])
    with contextlib.suppress(StatementFailed):  # The role may not see the WAL senders.
        senders, of_others = session.rows(_SENDERS, names.slot)[0]
        facts = facts._replace(senders=senders, senders_of_others=of_others)
    service = service_of(session)
    problems = setting_problems(facts, service)
    if facts.standby and names.is_own_publication:
        cause = "The server is a standby, where Tailrace cannot keep a publication of its own."
        remedy = "Point the source's url at the primary. Or create a publication there, and name it in `publication`."
        problems.append(SourceRefused(cause, remedy))
    try:
        # Hosted servers grant replication in ways of their own, so a login is the test wherever one can be tried.
        if facts.senders < facts.max_senders:
            identify(session)
        elif not session.rows(_MAY_REPLICATE)[0][0]:
            raise MissingReplication(facts.user)
        # Aurora fails these calls, rather than withhold the right to make them, until wal_level is logical.
        if not problems:
            wal.flushed(session)
            wal.inserted(session)
    except MissingReplication as problem:
        problems.append(SourceRefused(problem.cause, service.replication.format(role=quoted(facts.user))))
    except TailraceError as problem:
        problems.append(problem)
    return problems


def setting_problems(facts: Facts, service: Service) -> list[TailraceError]:
    problems: list[TailraceError] = []
    if facts.version < OLDEST_VERSION:
        cause = f"The server runs Postgres {facts.version}; Tailrace needs {OLDEST_VERSION} or newer."
        problems.append(SourceRefused(cause, "Upgrade the server, for example with pg_upgrade."))
    elif facts.standby and facts.version < OLDEST_STANDBY:
        cause = f"The server is a standby, and those can decode their log only from Postgres {OLDEST_STANDBY} on."
        problems.append(SourceRefused(cause, "Point the source's url at the primary."))
    if facts.wal_level != "logical":
        problems.append(_wrong_setting(service, "wal_level", facts.wal_level, "logical"))
    for name, limit, taken, needed in (
        ("max_replication_slots", facts.max_slots, facts.slots_of_others, SLOTS_NEEDED),
        # On a standby, one more WAL sender watches the timeline.
        ("max_wal_senders", facts.max_senders, facts.senders_of_others, SLOTS_NEEDED + facts.standby),
    ):
        if limit < taken + needed:
            found = f"{limit}, with {taken} in use by others"
            problems.append(_wrong_setting(service, name, found, str(taken + needed)))
    return problems


def _revoked(session: Session) -> list[TailraceError]:
    needed = f"{_NEEDED} {_NEEDED_ON_STANDBY if session.is_standby else _NEEDED_ON_PRIMARY}".split()
    user = quoted(session.pgconn.user.decode())
    return [
        SourceRefused(f"The Postgres role {user} lacks {right}.", f"Run: GRANT {right} TO {user};")
        for (right,) in session.rows(_REVOKED, needed)
    ]


def _wrong_setting(service: Service, name: str, found: str, needed: str) -> SourceRefused:
    return SourceRefused(
        f"The Postgres setting {name} is {found}; Tailrace needs {needed}.",
        service.how_to_set(name, needed, needs_restart=True),
    )
