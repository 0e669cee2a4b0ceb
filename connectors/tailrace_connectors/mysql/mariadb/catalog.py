"""What MariaDB's information_schema hides, or shows but cannot be mirrored."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pymysql.constants import ER

from tailrace_connectors.mysql.client.session import Ignoring, Session, quoted
from tailrace_connectors.mysql.schema.foreign_keys import ForeignKey, Name
from tailrace_connectors.mysql.schema.scope import Scope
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


def foreign_key_rules(session: Session, tables: Iterable[Name]) -> list[tuple[Name, str, str, str]]:
    """Return each foreign key's table, name and rules. referential_constraints hides them from a read-only user."""
    rules = []
    for table in tables:
        # What depends on a table that the user cannot see is blocked.
        with Ignoring(*DENIED, ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
            ((_, definition),) = session.rows(f"SHOW CREATE TABLE {quoted(*table)}")
            for key, on_delete, on_update in _FOREIGN_KEY.findall(definition):
                rules.append((table, key[1:-1].replace("``", "`"), on_delete or "RESTRICT", on_update or "RESTRICT"))
    return rules


def unindexed(session: Session, keys: Sequence[ForeignKey]) -> list[ForeignKey]:
    """Return the keys whose parent has no index that begins with the columns that they refer to."""
    indexes: dict[Name, dict[str, tuple[str, ...]]] = defaultdict(dict)
    columns = "index_name, IF(sub_part IS NULL AND index_type = 'BTREE', column_name, '')"
    parents = Scope.of(key.parent for key in keys)
    for table, index, column in parents.rows(session, "statistics", columns, "ORDER BY seq_in_index"):
        own = indexes[table]
        own[index] = (*own.get(index, ()), column.lower())
    return [key for key in keys if not any(map(key.is_backed_by, indexes[key.parent].values()))]


def without_hash_columns(logged: Sequence[str], declared: Sequence[str]) -> list[str]:
    """Leave out the hidden column that each long unique key adds to a row, and that only the binlog shows."""
    names = list(logged)
    while names and _HASH_COLUMN.fullmatch(names[-1]) and names[-1] not in declared:
        names.pop()
    return names
