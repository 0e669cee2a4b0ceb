"""What MariaDB's information_schema hides, or shows but cannot be mirrored."""

import re
from collections.abc import Iterable, Sequence

from pymysql.constants import ER

from tailrace_connectors.mysql.client.session import Ignoring, Session, quoted
from tailrace_connectors.mysql.server.preflight import DENIED

VERSIONED = "SYSTEM VERSIONED"
OLD_TIME_FORMAT = "/* mariadb-5.3 */"

_NAME = "`(?:[^`]|``)+`"
_NAMES = rf"\({_NAME}(?:, ?{_NAME})*\)"
_ACTION = "RESTRICT|CASCADE|SET NULL|SET DEFAULT|NO ACTION"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT ({_NAME}) FOREIGN KEY {_NAMES} REFERENCES (?:{_NAME}\.)?{_NAME} {_NAMES}"
    rf"(?: ON DELETE ({_ACTION}))?(?: ON UPDATE ({_ACTION}))?,?$",
    re.MULTILINE,
)
_HASH_COLUMN = re.compile(r"DB_ROW_HASH_\d+")


def foreign_key_rules(session: Session, database: str, tables: Iterable[str]) -> list[tuple[str, str, str, str]]:
    """Return each foreign key's table, name and rules. referential_constraints hides them from a read-only user."""
    rules = []
    for table in tables:
        with Ignoring(*DENIED, ER.NO_SUCH_TABLE):  # What depends on a table that the user cannot see is blocked.
            ((name, definition),) = session.rows(f"SHOW CREATE TABLE {quoted(database, table)}")
            for key, on_delete, on_update in _FOREIGN_KEY.findall(definition):
                rules.append((name, key[1:-1].replace("``", "`"), on_delete or "RESTRICT", on_update or "RESTRICT"))
    return rules


def without_hash_columns(logged: Sequence[str], declared: Sequence[str]) -> list[str]:
    """Leave out the hidden column that each long unique key adds to a row, and that only the binlog shows."""
    names = list(logged)
    while names and _HASH_COLUMN.fullmatch(names[-1]) and names[-1] not in declared:
        names.pop()
    return names
