"""Throwaway Postgres servers, and their standbys."""

import shutil
import signal
import subprocess
from functools import partial
from typing import Any

import psycopg

from testbed.databases import PostgresDatabase, Rows
from testbed.servers.base import IS_ROOT, Server, eventually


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
