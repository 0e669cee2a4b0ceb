"""Throwaway MySQL and MariaDB servers."""

import signal
import subprocess
from pathlib import Path
from typing import Any

import pymysql

from testbed.databases import MySQLDatabase, Rows
from testbed.servers.base import IS_ROOT, Server
from testbed.servers.programs import system_program


class MySQL(Server):
    kind = "mysql"
    package = "mysql-server"
    crash_signal = signal.SIGKILL
    database_class = MySQLDatabase
    program = "mysqld"
    own_flags: tuple[str, ...] = ("--mysqlx=OFF",)
    thrifty_flags: tuple[str, ...] = (
        "--sync-binlog=0",
        "--innodb-flush-method=nosync",
        "--innodb-doublewrite=OFF",
        "--loose-innodb-log-writer-threads=OFF",  # They spin.
    )

    def __init__(self, version: str = "8.4", *flags: str, gtids: bool = True) -> None:
        super().__init__(version, *(["--gtid-mode=ON", "--enforce-gtid-consistency=ON"] if gtids else []), *flags)

    def _command(self, *flags: str) -> list[str]:
        user = ["--user=root"] if IS_ROOT else []
        # A server that starts deletes the temporary tables in its tmpdir, so no two may share one.
        folders = [f"--datadir={self.home}/data", f"--tmpdir={self.home}"]
        return [str(self.bin / self.program), "--no-defaults", *user, *folders, *flags]

    def initialise(self) -> None:
        subprocess.run(
            self._command("--initialize-insecure", "--auto-generate-certs=OFF", *self.thrifty_flags),
            check=True,
            capture_output=True,
        )

    def launch(self, **options: Any) -> subprocess.Popen[bytes]:
        network = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.home}/sock"]
        tls = [f"--ssl-ca={self.authority.certificate}", f"--ssl-cert={self.certificate}", f"--ssl-key={self.key}"]
        settings = ["--binlog-row-metadata=FULL", "--character-set-server=utf8mb4", *self.own_flags]
        return subprocess.Popen(self._command(*network, *tls, *settings, *self.flags), **options)

    def connect(self, database: str | None = None) -> Any:
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="root",
            database=database,
            autocommit=True,
            conv={},
            ssl_disabled=True,
        )

    def url(self, database: str) -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def execute(self, *statements: str) -> Rows:
        return MySQLDatabase(self, "mysql").execute(*statements)

    def replicate(self, primary: "MySQL") -> None:
        """Become its replica, by GTID. The two need different server ids."""
        self.execute(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {primary.port},"
            " SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1",
            "START REPLICA",
        )

    def catch_up_with(self, primary: "MySQL") -> None:
        ((executed,),) = primary.execute("SELECT @@GLOBAL.gtid_executed")
        if self.execute(f"SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 60)") != [("0",)]:
            raise TimeoutError(f"the replica is stuck: {self.execute('SHOW REPLICA STATUS')}")

    def promote(self) -> None:
        self.execute("STOP REPLICA", "RESET REPLICA ALL")


class MariaDB(MySQL):
    program = "mariadbd"
    own_flags = ("--log-bin=binlog", "--binlog-format=ROW", "--log-slave-updates", "--max-allowed-packet=64M")
    thrifty_flags = ("--innodb-flush-method=nosync", "--innodb-doublewrite=OFF")

    def __init__(self, *flags: str) -> None:
        super().__init__("10.11", *flags, gtids=False)

    def programs(self, version: str) -> Path:
        return system_program(self.program, package="mariadb-server-core").resolve().parent

    def initialise(self) -> None:
        """As mariadb-install-db does, which needs programs from further packages."""
        (self.home / "data").mkdir()
        script = b"CREATE DATABASE mysql;\nUSE mysql;\nSET @auth_root_socket = NULL;\n"
        for part in ("system_tables", "system_tables_data"):
            script += next(self.bin.parent.glob(f"share/m*/m*_{part}.sql")).read_bytes()
        subprocess.run(self._command("--bootstrap"), input=script, check=True, capture_output=True)

    def replicate(self, primary: MySQL) -> None:
        self.execute(
            "SET GLOBAL gtid_slave_pos = @@gtid_current_pos",
            f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {primary.port},"
            " MASTER_USER = 'root', MASTER_USE_GTID = slave_pos",
            "START REPLICA",
        )

    def catch_up_with(self, primary: MySQL) -> None:
        ((logged,),) = primary.execute("SELECT @@gtid_binlog_pos")
        if self.execute(f"SELECT MASTER_GTID_WAIT('{logged}', 60)") != [("0",)]:
            raise TimeoutError(f"the replica is stuck: {self.execute('SHOW REPLICA STATUS')}")
