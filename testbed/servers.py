"""Throwaway database servers on loopback. All offer TLS; only the admin logs in without a password."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import psycopg
import pymysql

from testbed.certificates import Authority
from testbed.databases import Database, MySQLDatabase, PostgresDatabase, Rows
from testbed.programs import install, system_program

Result = TypeVar("Result")
IS_ROOT = os.geteuid() == 0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def eventually(attempt: Callable[[], Result], seconds: float = 60) -> Result:
    """Call `attempt` until it succeeds, and return its result.

    It fails by raising or by returning a false value, such as False or an empty list. None is a success, since that is
    what a function made of asserts returns.
    """
    deadline = time.monotonic() + seconds
    pause = 0.02
    while True:
        started = time.monotonic()
        try:
            result = attempt()
            if result is None or result:
                return result
            raise AssertionError(f"still {result!r} after {seconds} s")
        except Exception:
            if time.monotonic() > deadline:
                raise
        # A costly attempt earns a longer pause, or polling would take the CPU from what it waits for.
        time.sleep(max(pause, min(time.monotonic() - started, 0.5)))
        pause = min(pause * 1.2, 0.2)


class Server(ABC):
    kind: str
    package: str
    crash_signal: signal.Signals
    database_class: type[Database]
    thrifty_flags: tuple[str, ...] = ()
    is_thrifty = False
    """Whether to leave out the work that guards against a power cut. What was written still outlives `crash`.

    The tests turn this on. Benchmarks measure servers as they come.
    """

    def __init__(self, version: str, *flags: str) -> None:
        self.bin = self.programs(version)
        self.port = free_port()
        self.flags = (*self.thrifty_flags, *flags) if self.is_thrifty else flags
        self.home = Path(tempfile.mkdtemp(prefix=f"tailrace-{self.kind}-"))
        self.authority = Authority(self.home)
        self.certificate, self.key = self.authority.issue("server")
        try:
            self.initialise()
            self.start()
        except BaseException:
            shutil.rmtree(self.home, ignore_errors=True)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self.home)

    def programs(self, version: str) -> Path:
        return install(f"{self.package}={version}")

    def start(self) -> None:
        log = self.home / "server.log"
        with log.open("ab") as stream:
            self.process = self.launch(stdout=stream, stderr=stream, start_new_session=True)
        try:
            eventually(lambda: self.connect().close(), seconds=120)
        except Exception as error:
            self.crash()
            raise RuntimeError(f"{self.kind} did not start:\n{log.read_text()[-2000:]}") from error
        except BaseException:
            self.crash()
            raise

    def crash(self) -> None:
        self.process.send_signal(self.crash_signal)
        self.process.wait()

    @contextlib.contextmanager
    def database(self, options: str = "") -> Iterator[Database]:
        """`options` are those of CREATE DATABASE."""
        name = "db_" + uuid.uuid4().hex[:8]
        with self.connect() as admin:
            admin.cursor().execute(f"CREATE DATABASE {name} {options}")
        database = self.database_class(self, name)
        try:
            yield database
        finally:
            database.release()

    @abstractmethod
    def initialise(self) -> None: ...

    @abstractmethod
    def launch(self, **options: Any) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def connect(self, database: str | None = None) -> Any:
        """An admin's connection, in autocommit mode."""

    @abstractmethod
    def url(self, database: str) -> str: ...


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


class Postgres(Server):
    kind = "postgres"
    package = "postgresql"
    crash_signal = signal.SIGQUIT
    database_class = PostgresDatabase
    thrifty_flags = ("--fsync=off",)

    def __init__(self, version: str = "16", *flags: str, standby_of: "Postgres | None" = None) -> None:
        self._primary = standby_of
        # Postgres refuses to run as root.
        self._account: dict[str, Any] = {"user": "nobody", "cwd": "/"} if IS_ROOT else {}
        super().__init__(version, *flags)

    def initialise(self) -> None:
        if IS_ROOT:
            for path in (self.home, self.key):
                shutil.chown(path, "nobody")
        data = self.home / "data"
        if self._primary:
            self._copy_from(self._primary)
            return
        command = [str(self.bin / "initdb"), f"--pgdata={data}", "-Upostgres", "-EUTF8", "--no-locale", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._account)
        (data / "pg_hba.conf").write_text(
            "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n"
        )
        # Not a flag, so that ALTER SYSTEM can turn it off.
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")

    def launch(self, **options: Any) -> subprocess.Popen[bytes]:
        network = [f"--port={self.port}", "--listen-addresses=127.0.0.1", "--unix-socket-directories="]
        tls = [f"--ssl-cert-file={self.certificate}", f"--ssl-key-file={self.key}"]
        command = [str(self.bin / "postgres"), "-D", f"{self.home}/data", *network, *tls, "--wal-level=logical"]
        return subprocess.Popen([*command, *self.flags], **self._account, **options)

    def connect(self, database: str | None = None) -> Any:
        return psycopg.connect(
            self.url(database or "postgres"), autocommit=True, sslmode="disable", client_encoding="UTF8"
        )

    def url(self, database: str) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    @property
    def slot(self) -> str:
        """The physical slot that this server uses while it is a standby."""
        return f"standby_{self.port}"

    def execute(self, *statements: str) -> Rows:
        return PostgresDatabase(self, "postgres").execute(*statements)

    def configure(self, **settings: str) -> None:
        """Change settings that need no restart."""
        changes = (f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items())
        self.execute(*changes, "SELECT pg_reload_conf()")
        for name, value in settings.items():
            eventually(partial(self._shows, name, value))

    def replicate(self, primary: "Postgres") -> None:
        """Have this standby stream from that server."""
        primary.execute(f"SELECT pg_create_physical_replication_slot('{self.slot}', true)")
        self.configure(primary_conninfo=primary.url("postgres"))

    def rebuild_from(self, primary: "Postgres") -> None:
        """Start this server, which has crashed, as a fresh standby of that one."""
        shutil.rmtree(self.home / "data")
        self._copy_from(primary)
        self.start()

    def catch_up_with(self, primary: "Postgres") -> None:
        ((end,),) = primary.execute("SELECT pg_current_wal_flush_lsn()")
        eventually(lambda: self.execute(f"SELECT pg_last_wal_replay_lsn() >= '{end}'")[0][0])

    def promote(self) -> None:
        assert self.execute("SELECT pg_promote()") == [(True,)]

    def _shows(self, name: str, value: str) -> bool:
        return self.execute(f"SHOW {name}") == [(value,)]

    def _copy_from(self, primary: "Postgres") -> None:
        data = self.home / "data"
        primary.execute(
            f"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{self.slot}'"
        )
        source = [f"--dbname={primary.url('postgres')}?sslmode=disable", "--create-slot", f"--slot={self.slot}"]
        command = [str(self.bin / "pg_basebackup"), f"--pgdata={data}", *source, "--checkpoint=fast", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._account)
        (data / "standby.signal").touch()
        # These replace what ALTER SYSTEM has set on the primary.
        (data / "postgresql.auto.conf").write_text(
            f"primary_conninfo = '{primary.url('postgres')}'\nprimary_slot_name = '{self.slot}'\n"
            "hot_standby_feedback = on\nwal_receiver_status_interval = 1\nwal_retrieve_retry_interval = 200\n"
        )
