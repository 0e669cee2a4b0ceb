"""The source's tables, from information_schema."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from pymysql.constants import ER

from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.mysql.client.session import Session, StatementFailed, quoted, text_of
from tailrace_connectors.mysql.mariadb.catalog import OLD_TIME_FORMAT, VERSIONED
from tailrace_connectors.mysql.schema.column_types import modern_name
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.declared_keys import constraints_in
from tailrace_connectors.mysql.schema.foreign_keys import Constraint, Name
from tailrace_connectors.mysql.schema.grants import Grants
from tailrace_connectors.mysql.schema.partitions import partitions_in
from tailrace_connectors.mysql.schema.scope import Scope
from tailrace_connectors.mysql.schema.table import PRIMARY_INDEX, Table
from tailrace_connectors.mysql.server.preflight import DENIED, allowed, enter_database, grant, unlogged_databases

EXCLUDE = "add the table to the source's `exclude`"
_ENGINES_WITHOUT_OWN_ROWS = ("BLACKHOLE", "FEDERATED", "MRG_MYISAM", "CONNECT", "OQGRAPH", "SPHINX", "SPIDER")


class Size(NamedTuple):
    rows: int | None
    stored_bytes: int


class SourceCatalog:
    """Reads the source's databases, at a cost that grows only with the tables that are asked for.

    It takes and gives the names that tables have in the stream. It caches grants and foreign keys, so each use makes a
    new one.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._grants = Grants(session)
        self._parents: dict[Name, set[Name]] = {}
        """For each table whose foreign keys were read, the tables from which their actions start."""
        self._versioned: set[Name] = set()

    def discover(self, selects: Callable[[str], bool], known: Mapping[str, SourceTable]) -> list[SourceTable | Blocked]:
        session = self._session
        scope = Scope.followed(session)
        self._grants = Grants(session, scope.databases)
        unlogged = unlogged_databases(session, scope.databases) if session.address.databases else {}
        listed = self._listed(scope)
        selected = {name: table for name, table in listed.items() if selects(table.name)}
        self._fill(selected, scope if len(selected) == len(listed) else Scope.of(selected))
        self._read_ancestors(selected)
        # A table without columns may have been dropped between two queries.
        tables = {name: table for name, table in selected.items() if table.columns or table.name not in known}
        found: list[SourceTable | Blocked] = []
        for (database, _), table in tables.items():
            if problem := unlogged.get(database):
                found.append(Blocked(table.name, problem.cause, problem.remedy))
                continue
            described = self.fault(table) or table.compared_with(known.get(table.name))
            if isinstance(described, SourceTable):
                # The log may have given a known table a new parent.
                is_known = described is known.get(table.name)
                described = (self._hidden_ancestor(table) if is_known else self.missing_grant(table)) or described
            found.append(described)
        for name in sorted(known.keys() - {table.name for table in tables.values()}):
            if selects(name) and (unlisted := self._unlisted(known[name])):
                found.append(unlisted)
        return found

    def table(self, name: str) -> Table | None:
        return next(iter(self.tables([name])), None)

    def tables(self, names: list[str]) -> list[Table]:
        """Read those of these tables that exist, in a fixed number of queries."""
        scope = Scope.of(map(self._session.server_name, names))
        tables = self._listed(scope)
        self._fill(tables, scope)
        return list(tables.values())

    def _listed(self, scope: Scope) -> dict[Name, Table]:
        listed = scope.rows(
            self._session,
            "tables",
            "engine, IFNULL(table_collation, ''), IFNULL(create_options, ''), table_type",
            f"AND table_type IN ('BASE TABLE', '{VERSIONED}')",
        )
        self._versioned.update(name for name, *_, kind in listed if kind == VERSIONED)
        return {
            name: Table(
                self._session.stream_name(name),
                engine or "",
                modern_name(collation),
                versioned=kind == VERSIONED,
                is_partitioned="partitioned" in text_of(options),
            )
            for name, engine, collation, options, kind in sorted(listed)
        }

    def _fill(self, tables: Mapping[Name, Table], scope: Scope) -> None:
        """Give the tables their columns and keys. `scope` takes in all of them."""
        if not tables:
            return
        session = self._session
        for table, *described, privileges in scope.rows(
            session,
            "columns",
            "column_name, data_type, column_type, character_set_name, collation_name, is_nullable,"
            " IFNULL(extra, ''), IFNULL(generation_expression, ''), privileges",
            "ORDER BY ordinal_position",
        ):
            if table in tables:
                tables[table].columns.append(_column(tuple(described), is_mariadb=session.is_mariadb))
                tables[table].readable &= "select" in privileges
        parts: dict[tuple[Name, str], list[str]] = defaultdict(list)
        for table, index, column, prefix, nullable, kind in scope.rows(
            session,
            "statistics",
            "index_name, column_name, sub_part, nullable, index_type",
            "AND non_unique = 0 ORDER BY index_name, seq_in_index",
        ):
            # MariaDB's long unique keys are checked above the engine, and concurrent writers can get past that.
            is_long = session.is_mariadb and kind == "HASH"
            parts[table, index].append(column if index == PRIMARY_INDEX or not (prefix or nullable or is_long) else "")
        for (table, index), columns in parts.items():
            # An expression has no column, and a column-level grant can hide one.
            if table in tables and set(columns) <= tables[table].possible_key_columns():
                tables[table].keys[index] = tuple(columns)
        constraints = constraints_in(session, scope)
        for name, each in tables.items():
            each.foreign_keys = constraints.get(name, ())
            self._parents[name] = _parents_among(each.foreign_keys)
        partitioned = Scope.of(name for name, each in tables.items() if each.is_partitioned)
        for name, partitions in partitions_in(session, partitioned).items():
            if name in tables:
                tables[name].partitions = partitions

    def sizes(self, names: list[str]) -> dict[str, Size]:
        """Return the engine's estimates. MySQL would otherwise give those that it cached up to a day ago."""
        session = self._session
        if not session.is_mariadb:
            session.rows("SET information_schema_stats_expiry = 0")
        found = Scope.of(map(session.server_name, names)).rows(session, "tables", "table_rows, IFNULL(data_length, 0)")
        return {session.stream_name(name): Size(*size) for name, *size in found}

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
        name = self._session.server_name(table.name)
        if not self._grants.sees_whole(name):
            return self.unreadable(table.name)
        if hidden := self._hidden_ancestor(table):
            return hidden
        if table.needs_lock(self._session) and not self._grants.may_lock(name[0]):
            reason = "Its snapshot needs the LOCK TABLES privilege: only InnoDB tables with a key and GTIDs do without."
            return Blocked(table.name, reason, grant(self._session, "LOCK TABLES", f"{quoted(name[0])}.*"))
        return None

    def unreadable(self, name: str) -> Blocked:
        remedy = grant(self._session, "SELECT", self._session.quoted_table(name))
        return Blocked(name, "The user lacks the SELECT privilege on the whole table.", remedy)

    def _hidden_ancestor(self, table: Table) -> Blocked | None:
        for ancestor in sorted(self._read_ancestors([self._session.server_name(table.name)])):
            if not self._grants.sees_whole(ancestor):
                reason = f"Changes cascade to it from {'.'.join(ancestor)}, whose own foreign keys the user cannot see."
                return Blocked(table.name, reason, grant(self._session, "SELECT", quoted(*ancestor)))
            if ancestor in self._versioned:
                reason = f"Changes cascade to it from {'.'.join(ancestor)}, which is system-versioned."
                return Blocked(table.name, reason, f"Drop that versioning or the foreign key's action, or {EXCLUDE}.")
        return None

    def _read_ancestors(self, tables: Iterable[Name]) -> set[Name]:
        """Return the tables from which changes cascade to these. Each level of them is read from the catalog once."""
        found: set[Name] = set()
        level = set(tables)
        while level := set().union(*(self._parents[name] for name in level)) - found:
            found |= level
            if unread := {name for name in level if name not in self._parents}:
                self._listed(Scope.of(unread))
                constraints = constraints_in(self._session, Scope.of(unread))
                self._parents |= {name: _parents_among(constraints.get(name, ())) for name in unread}
        return found

    def _unlisted(self, known: SourceTable) -> SourceTable | Blocked | None:
        """Explain a known table that the catalog does not list.

        Return None if it is gone, which the server tells only to a user who would be allowed to see it.
        """
        query = "SELECT table_type FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
        for (kind,) in self._session.rows(query, *self._session.server_name(known.name)):
            if (kind := kind.lower()) in ("view", "sequence"):
                reason = f"It is a {kind} now, and the binlog does not show what a {kind} holds."
                return Blocked(known.name, reason, f"Make it a table again, drop the {kind}, or {EXCLUDE}.")
        try:
            self._session.rows(f"SHOW CREATE TABLE {self._session.quoted_table(known.name)}")
        except StatementFailed as error:
            if error.code in DENIED:
                return self.unreadable(known.name)
            enter_database(self._session)
            if error.code in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
                return None
            raise
        return known  # It came back just now, and the log will tell how.


@lru_cache(maxsize=16_384)
def _column(row: tuple[Any, ...], *, is_mariadb: bool) -> Column:
    """Databases with the same tables share their columns, and so the work of describing them."""
    name, base, declared, charset, collation, nullable, extra, formula = row
    # MySQL escapes the whole expression as if it were a string.
    expression = text_of(formula) if is_mariadb else re.sub(r"\\(['\\])", r"\1", text_of(formula))
    traits = (nullable == "YES", "auto_increment" in text_of(extra), expression, "VIRTUAL" in text_of(extra))
    return Column(name, text_of(base), text_of(declared), charset, collation, *traits)


def _parents_among(constraints: Iterable[Constraint]) -> set[Name]:
    return {each.parent for each in constraints if each.has_action}


def open_memory_tables(session: Session, selects: Callable[[str], bool]) -> None:
    """Open each MEMORY table: a restart empties it, and the server logs that only when it is next opened.

    One that is locked is open already, and one that the user may not read is blocked elsewhere.
    """
    for name, _ in Scope.followed(session).rows(session, "tables", "engine", "AND engine = 'MEMORY'"):
        if selects(session.stream_name(name)):
            allowed(session, f"SELECT /*+ SET_VAR(lock_wait_timeout = 1) */ 1 FROM {quoted(*name)} LIMIT 1")
