"""The source's tables, from information_schema."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from pymysql.constants import ER

from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.mysql.client.session import Session, StatementFailed, quoted, text_of
from tailrace_connectors.mysql.mariadb.catalog import OLD_TIME_FORMAT, VERSIONED
from tailrace_connectors.mysql.schema.column_types import modern_name
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.declared_keys import among, constraints_in
from tailrace_connectors.mysql.schema.foreign_keys import Constraint, Name
from tailrace_connectors.mysql.schema.partitions import partitions_in
from tailrace_connectors.mysql.schema.table import PRIMARY_INDEX, Table
from tailrace_connectors.mysql.server.preflight import DENIED, allowed, enter_database, grant, may_lock, may_read_all

EXCLUDE = "add the table to the source's `exclude`"
_ENGINES_WITHOUT_OWN_ROWS = ("BLACKHOLE", "FEDERATED", "MRG_MYISAM", "CONNECT", "OQGRAPH", "SPHINX", "SPIDER")


class Size(NamedTuple):
    rows: int | None
    stored_bytes: int


class SourceCatalog:
    """Reads the source's database, at a cost that grows only with the tables that are asked for.

    It caches grants and foreign keys, so each use makes a new one.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._database = session.address.database
        self._parents: dict[Name, set[Name]] = {}
        """For each table whose foreign keys were read, the tables from which their actions start."""
        self._versioned: set[Name] = set()
        self._readable_databases: dict[str, bool] = {}
        self._readable_tables: dict[Name, bool] = {}

    def discover(self, selects: Callable[[str], bool], known: Mapping[str, SourceTable]) -> list[SourceTable | Blocked]:
        listed = self._listed(self._database, None)
        selected = [table for table in listed if selects(table.name)]
        self._fill(selected, None if len(selected) == len(listed) else [table.name for table in selected])
        # A table without columns may have been dropped between two queries.
        tables = [table for table in selected if table.columns or table.name not in known]
        found: list[SourceTable | Blocked] = []
        for table in tables:
            described = self.fault(table) or table.compared_with(known.get(table.name))
            if isinstance(described, SourceTable):
                # The log may have given a known table a new parent.
                is_known = described is known.get(table.name)
                described = (self._hidden_ancestor(table) if is_known else self.missing_grant(table)) or described
            found.append(described)
        for name in sorted(known.keys() - {table.name for table in tables}):
            if selects(name) and (unlisted := self._unlisted(known[name])):
                found.append(unlisted)
        return found

    def table(self, name: str) -> Table | None:
        return next(iter(self.tables([name])), None)

    def tables(self, names: list[str]) -> list[Table]:
        """Read those of these tables that exist, in a fixed number of queries."""
        tables = self._listed(self._database, names) if names else []
        self._fill(tables, names)
        return tables

    def _listed(self, database: str, names: list[str] | None) -> list[Table]:
        listed = self._session.rows(
            "SELECT table_name, engine, IFNULL(table_collation, ''), IFNULL(create_options, ''), table_type"
            " FROM information_schema.tables"
            f" {self._where(database, names)} AND table_type IN ('BASE TABLE', '{VERSIONED}')"
        )
        self._versioned.update((database, name) for name, *_, kind in listed if kind == VERSIONED)
        return [
            Table(
                name,
                engine or "",
                modern_name(collation),
                versioned=kind == VERSIONED,
                is_partitioned="partitioned" in text_of(options),
            )
            for name, engine, collation, options, kind in sorted(listed)
        ]

    def _where(self, database: str, names: list[str] | None) -> str:
        return f"WHERE table_schema = {self._session.literal(database)}{among(self._session, names)}"

    def _fill(self, listed: list[Table], names: list[str] | None) -> None:
        """Give the tables their columns and keys. `names` narrows the queries, and is None for the whole database."""
        if not listed:
            return
        where = self._where(self._database, names)
        tables = {table.name: table for table in listed}
        for table, name, base, declared, charset, collation, nullable, extra, formula, privileges in self._session.rows(
            "SELECT table_name, column_name, data_type, column_type, character_set_name, collation_name, is_nullable,"
            " IFNULL(extra, ''), IFNULL(generation_expression, ''), privileges"
            f" FROM information_schema.columns {where} ORDER BY ordinal_position"
        ):
            if table in tables:
                # MySQL escapes the whole expression as if it were a string.
                expression = (
                    text_of(formula) if self._session.is_mariadb else re.sub(r"\\(['\\])", r"\1", text_of(formula))
                )
                traits = (
                    nullable == "YES",
                    "auto_increment" in text_of(extra),
                    expression,
                    "VIRTUAL" in text_of(extra),
                )
                tables[table].columns.append(
                    Column(name, text_of(base), text_of(declared), charset, collation, *traits)
                )
                tables[table].readable &= "select" in privileges
        parts: dict[tuple[str, str], list[str]] = defaultdict(list)
        for table, index, column, prefix, nullable, kind in self._session.rows(
            "SELECT table_name, index_name, column_name, sub_part, nullable, index_type"
            f" FROM information_schema.statistics {where} AND non_unique = 0 ORDER BY index_name, seq_in_index"
        ):
            # MariaDB's long unique keys are checked above the engine, and concurrent writers can get past that.
            is_long = self._session.is_mariadb and kind == "HASH"
            parts[table, index].append(column if index == PRIMARY_INDEX or not (prefix or nullable or is_long) else "")
        for (table, index), columns in parts.items():
            # An expression has no column, and a column-level grant can hide one.
            if table in tables and set(columns) <= tables[table].possible_key_columns():
                tables[table].keys[index] = tuple(columns)
        constraints = constraints_in(self._session, self._database, names)
        for each in listed:
            each.foreign_keys = constraints.get(each.name, ())
            self._parents[self._database, each.name] = _parents_among(each.foreign_keys)
        if partitioned := [table.name for table in listed if table.is_partitioned]:
            for name, partitions in partitions_in(self._session, self._where(self._database, partitioned)).items():
                if name in tables:
                    tables[name].partitions = partitions

    def sizes(self, names: list[str]) -> dict[str, Size]:
        """Return the engine's estimates. MySQL would otherwise give those that it cached up to a day ago."""
        if not self._session.is_mariadb:
            self._session.rows("SET information_schema_stats_expiry = 0")
        query = "SELECT table_name, table_rows, IFNULL(data_length, 0) FROM information_schema.tables"
        found = self._session.rows(f"{query} {self._where(self._database, names)}")
        return {name: Size(*size) for name, *size in found}

    def fault(self, table: Table) -> Blocked | None:
        """Return why the table cannot be mirrored, as far as the catalog itself shows it."""
        if not (table.columns and table.readable):
            return self.unreadable(table.name)
        if table.versioned:
            reason = "The table is system-versioned, so the binlog mixes its history with its rows."
            return Blocked(table.name, reason, f"Run ALTER TABLE ... DROP SYSTEM VERSIONING, or {EXCLUDE}.")
        if table.engine.upper() in _ENGINES_WITHOUT_OWN_ROWS:
            reason = f"The binlog does not show what a {table.engine} table holds."
            return Blocked(table.name, reason, f"Convert it to InnoDB, or {EXCLUDE}.")
        for column in table.columns:
            if column.declared.endswith(OLD_TIME_FORMAT):
                reason = f"Column {column.name} is stored in MariaDB 5.3's format, which the binlog does not describe."
                remedy = f"Run ALTER TABLE ... FORCE while mysql56_temporal_format is ON, or {EXCLUDE}."
                return Blocked(table.name, reason, remedy)
            if column.arrow_type is None:
                reason = f"Column {column.name} has the unsupported type {column.base}."
                return Blocked(table.name, reason, f"Change the column's type, or {EXCLUDE}.")
        return None

    def missing_grant(self, table: Table) -> Blocked | None:
        """Block the table if the user lacks a grant.

        Only trying shows that, as the catalog hides what is not granted.
        """
        if not self._sees_whole(self._database, table.name):
            return self.unreadable(table.name)
        if hidden := self._hidden_ancestor(table):
            return hidden
        if table.needs_lock(self._session) and not self._may_lock:
            reason = "Its snapshot needs the LOCK TABLES privilege: only InnoDB tables with a key and GTIDs do without."
            return Blocked(table.name, reason, grant(self._session, "LOCK TABLES"))
        return None

    def unreadable(self, name: str) -> Blocked:
        remedy = grant(self._session, "SELECT", quoted(self._database, name))
        return Blocked(name, "The user lacks the SELECT privilege on the whole table.", remedy)

    def _hidden_ancestor(self, table: Table) -> Blocked | None:
        for ancestor in sorted(self._ancestors((self._database, table.name))):
            if not self._sees_whole(*ancestor):
                reason = f"Changes cascade to it from {'.'.join(ancestor)}, whose own foreign keys the user cannot see."
                return Blocked(table.name, reason, grant(self._session, "SELECT", quoted(*ancestor)))
            if ancestor in self._versioned:
                reason = f"Changes cascade to it from {'.'.join(ancestor)}, which is system-versioned."
                return Blocked(table.name, reason, f"Drop that versioning or the foreign key's action, or {EXCLUDE}.")
        return None

    def _ancestors(self, table: Name) -> set[Name]:
        found: set[Name] = set()
        level = self._parents[table]
        while level := level - found:
            found |= level
            unread = level - self._parents.keys()
            for database in {database for database, _ in unread}:
                names = [name for other, name in unread if other == database]
                self._listed(database, names)
                constraints = constraints_in(self._session, database, names)
                self._parents |= {(database, name): _parents_among(constraints.get(name, ())) for name in names}
            level = set().union(*(self._parents[name] for name in level))
        return found

    def _unlisted(self, known: SourceTable) -> SourceTable | Blocked | None:
        """Explain a known table that the catalog does not list.

        Return None if it is gone, which the server tells only to a user who would be allowed to see it.
        """
        query = "SELECT table_type FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
        for (kind,) in self._session.rows(query, self._database, known.name):
            if (kind := kind.lower()) in ("view", "sequence"):
                reason = f"It is a {kind} now, and the binlog does not show what a {kind} holds."
                return Blocked(known.name, reason, f"Make it a table again, drop the {kind}, or {EXCLUDE}.")
        try:
            self._session.rows(f"SHOW CREATE TABLE {quoted(self._database, known.name)}")
        except StatementFailed as error:
            if error.code in DENIED:
                return self.unreadable(known.name)
            enter_database(self._session)
            if error.code == ER.NO_SUCH_TABLE:
                return None
            raise
        return known  # It came back just now, and the log will tell how.

    def _sees_whole(self, database: str, name: str) -> bool:
        if database not in self._readable_databases:
            self._readable_databases[database] = may_read_all(self._session, database)
        if self._readable_databases[database]:
            return True
        if (database, name) not in self._readable_tables:
            # This is refused with only column-level grants. Unlike SELECT, it does not queue behind an ALTER.
            statement = f"SHOW CREATE TABLE {quoted(database, name)}"
            self._readable_tables[database, name] = allowed(self._session, statement)
        return self._readable_tables[database, name]

    @cached_property
    def _may_lock(self) -> bool:
        return may_lock(self._session)


def _parents_among(constraints: Iterable[Constraint]) -> set[Name]:
    return {each.parent for each in constraints if each.has_action}


def open_memory_tables(session: Session, selects: Callable[[str], bool]) -> None:
    """Open each MEMORY table: a restart empties it, and the server logs that only when it is next opened.

    One that is locked is open already, and one that the user may not read is blocked elsewhere.
    """
    database = session.address.database
    listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = %s AND engine = 'MEMORY'"
    for (name,) in session.rows(listed, database):
        if selects(name):
            allowed(session, f"SELECT /*+ SET_VAR(lock_wait_timeout = 1) */ 1 FROM {quoted(database, name)} LIMIT 1")
