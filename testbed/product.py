"""Tailrace as a user sees it: a config file, the command and `tailrace.connect`."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

import tailrace
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from testbed import forks
from testbed.compare import assert_equals_source, assert_feed_replays
from testbed.databases import Database

COMMAND = str(Path(sys.executable).with_name("tailrace"))
_COMMAND_SECONDS = 500
Process = subprocess.Popen[bytes] | forks.ForkedCommand


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Product:
    """The database, if one is given, is the source `shop`."""

    is_forked = False
    """Whether commands come from the fork server. The tests turn this on; benchmarks need the installed command."""

    def __init__(
        self,
        home: Path,
        database: Database | None = None,
        *,
        encryption: bool = True,
        source_options: str = "",
        extra: str = "",
        url: str | None = None,
    ) -> None:
        self.home = home
        self.config = home / "tailrace.toml"
        self.log = home / "daemon.log"
        text = '[warehouse]\npath = "warehouse"\ncache_dir = "cache"\n' + ("" if encryption else "encryption = false\n")
        if url := url or (database.url if database else None):
            text += f'\n[sources.shop]\nurl = "{url}"\n{database.source_options if database else ""}{source_options}\n'
        home.mkdir(parents=True, exist_ok=True)
        self.config.write_text(f"{text}\n{extra}\n")

    def attempt(self, *words: str) -> subprocess.CompletedProcess[bytes]:
        if self.is_forked:
            return forks.run(words, self.home, _COMMAND_SECONDS)
        return subprocess.run([COMMAND, *words], cwd=self.home, capture_output=True, timeout=_COMMAND_SECONDS)

    def run(self, *words: str) -> bytes:
        done = self.attempt(*words)
        assert done.returncode == 0, done.stderr.decode()[-3000:]
        return done.stdout

    def refusal(self, *words: str) -> str:
        """Return the message of a command that must fail cleanly."""
        done = self.attempt(*words)
        message = (done.stdout + done.stderr).decode()
        assert done.returncode in (1, 2), message[-3000:]
        assert "Traceback" not in message, message[-3000:]
        assert "Unexpected" not in message, message[-3000:]
        return message

    @contextlib.contextmanager
    def background(self, *words: str) -> Iterator[Process]:
        """Run a command with its output in `log`, and SIGKILL it on leaving the block."""
        process: Process
        with self.log.open("ab") as log:
            if self.is_forked:
                process = forks.ForkedCommand(words, self.home, log, log)
            else:
                process = subprocess.Popen([COMMAND, *words], cwd=self.home, stdout=log, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def sql(self, text: str) -> pa.Table:
        with tailrace.connect(self.config) as warehouse:
            return warehouse.sql(text)

    def rows(self, text: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self.sql(text).to_pylist()]

    def table(self, name: str) -> pa.Table:
        return self.sql(f"SELECT * FROM shop.{quoted(name)}")

    def changes(self, name: str) -> pa.Table:
        """The whole feed of a table, named with its database."""
        with tailrace.connect(self.config) as warehouse:
            return warehouse.changes(name, 0).read_all()

    def status(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.run("status", "--format", "jsonl").splitlines()]

    def states(self) -> dict[str, str]:
        """The stored state of each table of the source, whether or not a process is mirroring it now."""
        with Warehouse(load_config(self.config)) as warehouse:
            statuses = SourceProgress(warehouse.catalog, "shop").statuses()
        return {name: status.state for name, status in statuses.items()}

    def location(self, name: str) -> Path:
        return Path(self.sql(f"DESCRIBE DETAIL {name}")["location"][0].as_py())

    def assert_mirrors(self, database: Database, *, feeds: bool = True) -> None:
        """Every table equals the source's, and with `feeds` its change feed replays to it."""
        assert sorted(self.sql("SHOW TABLES IN shop")["name"].to_pylist()) == database.tables()
        for name in database.tables():
            table = self.table(name)
            assert_equals_source(table, database, name)
            if feeds:
                assert_feed_replays(self.changes(f"shop.{quoted(name)}"), table)
