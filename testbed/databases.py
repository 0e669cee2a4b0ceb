"""One database on a throwaway server. Values come back as the server prints them, so no driver's opinion gets in."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from testbed.servers.base import Server

Rows = Sequence[Sequence[Any]]
_PASSWORD = "throwaway"


class Database(ABC):
    def __init__(self, server: "Server", name: str) -> None:
        self.server = server
        self.name = name
        self.kind = server.kind
        self.url = server.url(name)
        self.source_options = ""
        """What a source with this `url` needs in its section of the config."""

    def as_reader(self) -> Self:
        """Return the database with the `url` of a new role that can only read. `execute` stays the administrator's."""
        reader = copy.copy(self)
        role = f"reader_{self.name}"
        reader.url = re.sub(r"//\w+@", f"//{role}:{_PASSWORD}@", self.url)
        reader.source_options = self._admit_reader(role)
        return reader

    def connect(self) -> Any:
        return self.server.connect(self.name)

    def execute(self, *statements: str) -> Rows:
        """Run the statements in one session, and return the last one's rows."""
        with self.connect() as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    @abstractmethod
    def _admit_reader(self, role: str) -> str:
        """Create the role, and return its `source_options`."""

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def read(self, table: str) -> tuple[list[str], Rows]:
        """The column names and the rows."""

    @abstractmethod
    def release(self) -> None:
        """Free what the server has only a few of."""


class MySQLDatabase(Database):
    def _admit_reader(self, role: str) -> str:
        self.execute(
            "SET sql_log_bin = 0",
            f"CREATE USER {role} IDENTIFIED BY '{_PASSWORD}'",
            f"GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {role}",
            f"GRANT SELECT, LOCK TABLES ON {self.name}.* TO {role}",
        )
        return ""

    def tables(self) -> list[str]:
        return sorted(name for name, kind in self.execute("SHOW FULL TABLES") if kind == "BASE TABLE")

    def read(self, table: str) -> tuple[list[str], Rows]:
        def quoted(name: str) -> str:
            return "`" + name.replace("`", "``") + "`"

        def exact(name: str, declared: str | bytes) -> str:
            kind = (declared.decode() if isinstance(declared, bytes) else declared).split("(")[0].split()[0]
            in_full = {"float": "CAST({} AS DOUBLE)", "double": "CAST({} AS DOUBLE)", "bit": "{} + 0"}
            in_full["vector"] = "CAST({} AS BINARY)"  # The driver would take it for text.
            return in_full.get(kind, "{}").format(quoted(name))

        columns = self.execute(f"SHOW COLUMNS FROM {quoted(table)}")
        select = f"SELECT {', '.join(exact(*column[:2]) for column in columns)} FROM {quoted(table)}"
        return [column[0] for column in columns], self.execute("SET time_zone = '+00:00'", select)

    def release(self) -> None:
        pass


class PostgresDatabase(Database):
    def _admit_reader(self, role: str) -> str:
        self.execute(
            f"CREATE ROLE {role} LOGIN REPLICATION PASSWORD '{_PASSWORD}'",
            f"ALTER ROLE {role} SET default_transaction_read_only = on",
            f"REVOKE ALL ON DATABASE {self.name} FROM PUBLIC; GRANT CONNECT ON DATABASE {self.name} TO {role}",
            "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
            f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {role}",
            f"ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {role}",
            "CREATE PUBLICATION everything FOR ALL TABLES",
        )
        return 'publication = "everything"\n'

    def tables(self) -> list[str]:
        found = self.execute(
            "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
            " AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition"
        )
        return sorted(name for (name,) in found)

    def read(self, table: str) -> tuple[list[str], Rows]:
        with self.connect() as connection:
            connection.execute("SET TimeZone = 'UTC'")
            cursor = connection.execute('SELECT * FROM "' + table.replace('"', '""') + '"')
            result = cursor.pgresult
            cells = ((result.get_value(r, c) for c in range(result.nfields)) for r in range(result.ntuples))
            rows = [tuple(None if cell is None else cell.decode() for cell in row) for row in cells]
            return [column.name for column in cursor.description], rows

    def release(self) -> None:
        slots = "FROM pg_replication_slots WHERE database = current_database()"
        self.execute(
            f"SELECT pg_terminate_backend(active_pid, 30000) {slots} AND active",
            f"SELECT pg_drop_replication_slot(slot_name) {slots}",
        )
