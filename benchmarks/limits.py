"""What the server can deliver at all: its log and its table, received and thrown away."""

import os
import sys
from pathlib import Path

from benchmarks.measure import Cost, measure, measure_module
from benchmarks.sources import url_of
from testbed.databases import Database
from testbed.servers.programs import install


class Binlog:
    """The backlog that is written from now on."""

    title = "the binlog, not decoded"

    def __init__(self, database: Database, readers: int) -> None:
        self._database = database
        self.file, self.offset, *_ = database.execute("SHOW BINARY LOG STATUS")[0]

    def size(self) -> int:
        sizes = (int(size) for name, size, *_ in self._database.execute("SHOW BINARY LOGS") if name >= self.file)
        return sum(sizes) - int(self.offset)

    def receive(self) -> Cost:
        arguments = self._database.server.port, self.file, self.offset, self.size()
        return measure_module("raw_binlog", *map(str, arguments))

    def start_up(self) -> Cost:
        return python_start("import pymysql")


class Wal:
    """The backlog that is written from now on, which can be received `readers` times."""

    title = "`pg_recvlogical`"

    def __init__(self, database: Database, readers: int) -> None:
        self._database = database
        self._slots = [f"{database.name}_limit_{number}" for number in range(1 + readers)]
        self._program = str(database.server.bin / "pg_recvlogical")
        slots = (f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')" for slot in self._slots)
        database.execute("CREATE PUBLICATION peer FOR ALL TABLES", *slots)

    def size(self) -> int:
        """Of the messages, as the log itself also has indexes and whole pages."""
        options = f"'{self._slots[0]}', NULL, NULL, 'proto_version', '1', 'publication_names', 'peer'"
        query = f"SELECT sum(length(data)) FROM pg_logical_slot_peek_binary_changes({options})"
        return int(self._database.execute(query)[0][0])

    def receive(self, *, tls: bool = False) -> Cost:
        ((end,),) = self._database.execute("SELECT pg_current_wal_flush_lsn()::text")
        command = [self._program, "-d", url_of(self._database, tls=tls), "--start"]
        command += [f"--endpos={end}", "-f", os.devnull, "--fsync-interval=0", "-S", self._slots.pop()]
        return measure(Path.cwd(), *command, "-o", "proto_version=1", "-o", "publication_names=peer")

    def start_up(self) -> Cost:
        return measure(Path.cwd(), self._program, "--version")


def dump(database: Database) -> Cost:
    if database.kind == "postgres":
        command = [str(database.server.bin / "pg_dump"), "--data-only", "--table=orders", url_of(database)]
    else:
        command = [str(install("mysql-client=8.4") / "mysqldump"), "--no-defaults", "-h127.0.0.1", "-uroot"]
        command += [f"-P{database.server.port}", "--ssl-mode=DISABLED", "--single-transaction", database.name, "orders"]
    return measure(Path.cwd(), *command)


def python_start(statement: str = "pass") -> Cost:
    return measure(Path.cwd(), sys.executable, "-c", statement)
