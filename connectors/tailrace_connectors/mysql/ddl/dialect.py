"""The settings of the server and of a session that decide what a statement means."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tailrace_connectors.mysql.client.session import Session, StatementFailed
from tailrace_connectors.mysql.events.bodies import QueryEvent
from tailrace_connectors.mysql.schema.tokens import MARIADB, NotUnderstood

_REAL_AS_FLOAT = 1 << 0
_PAD_CHAR_TO_FULL_LENGTH = 1 << 31
_ORACLE = 1 << 9
_MAXDB = 1 << 12
_UTF8MB4_COLLATIONS = {45: "utf8mb4_general_ci", 255: "utf8mb4_0900_ai_ci"}
_DEPRECATIONS = (1287, 1681, 3719, 3778, 4079)
"""The warnings that MySQL gives for any use of an older character set or collation."""
_STRICT = 1 << 21 | 1 << 22
_MYSQL_TIME_TRUNCATE_FRACTIONAL = 1 << 32
_MARIADB_EMPTY_STRING_IS_NULL = 1 << 32
_MARIADB_TIME_ROUND_FRACTIONAL = 1 << 34


class Charset(NamedTuple):
    collation: str
    max_bytes: int
    """The most bytes that a character takes."""


@dataclass(frozen=True)
class Dialect:
    query: QueryEvent
    charsets: Mapping[str, Charset]
    system_zone: str
    database: str
    """The database in the source's url, if it names one."""
    lowers_names: bool
    has_inline_references: bool
    """Whether REFERENCES in a column's declaration makes a foreign key. Before version 9, MySQL ignores it."""
    client_charset: str
    connection_charset: str
    connect: Callable[[], Session]

    @property
    def is_mariadb(self) -> bool:
        return bool(self.query.sql_mode & MARIADB)

    @property
    def has_foreign_types(self) -> bool:
        """Whether MariaDB's sql_mode gives type names the meaning that they have in other databases."""
        return bool(self.query.sql_mode & (_ORACLE | _MAXDB))

    @property
    def real_is_float(self) -> bool:
        return bool(self.query.sql_mode & _REAL_AS_FLOAT)

    @property
    def pads_char(self) -> bool:
        return bool(self.query.sql_mode & _PAD_CHAR_TO_FULL_LENGTH)

    @property
    def is_strict(self) -> bool:
        """Whether ALTER TABLE fails rather than replace a NULL, or a number that does not fit."""
        return bool(self.query.sql_mode & _STRICT)

    @property
    def rounds_fractions(self) -> bool:
        if self.is_mariadb:
            return bool(self.query.sql_mode & _MARIADB_TIME_ROUND_FRACTIONAL)
        return not self.query.sql_mode & _MYSQL_TIME_TRUNCATE_FRACTIONAL

    @property
    def empty_text_is_null(self) -> bool:
        return self.is_mariadb and bool(self.query.sql_mode & _MARIADB_EMPTY_STRING_IS_NULL)

    @property
    def has_steady_clock(self) -> bool:
        """Whether the session's time zone never repeats a local time. The event names the zone only if it was used."""
        zone = self.system_zone if self.query.time_zone == "SYSTEM" else self.query.time_zone
        return bool(re.fullmatch(r"|UTC|[+-]\d\d:\d\d", zone))

    def ask(self, expression: str) -> Any:
        """Have the server compute an expression. Its answer must not be NULL, or come with a warning."""
        try:
            with self.connect() as session:
                value = session.value(f"SELECT {expression}")
                if value is None or any(code not in _DEPRECATIONS for _, code, _ in session.rows("SHOW WARNINGS")):
                    raise NotUnderstood
                return value
        except StatementFailed:
            raise NotUnderstood from None  # The server's message may quote the value.

    def known(self, charset: str) -> str:
        """Return the name of a character set, which is safe to put into a query because the server has it."""
        self._charset(charset)
        return charset

    def max_bytes(self, charset: str) -> int:
        return self._charset(charset).max_bytes

    def default_collation(self, charset: str) -> str:
        usual = self._charset(charset).collation
        return _UTF8MB4_COLLATIONS.get(self.query.utf8mb4_collation, usual) if charset == "utf8mb4" else usual

    def _charset(self, name: str) -> Charset:
        if name not in self.charsets:
            raise NotUnderstood
        return self.charsets[name]
