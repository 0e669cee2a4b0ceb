"""The peer that users run today: Debezium's embedded engine. Its consumer only counts, so it stores nothing."""

import subprocess
from pathlib import Path
from typing import Self

from benchmarks.measure import Cost, Result, forget_peak, resident_bytes
from testbed.databases import Database
from testbed.debezium import JARS, engine_settings
from testbed.servers.java import classpath, java

_PROGRAM = Path(__file__).with_name("DebeziumCounter.java")
_JVM_FLAGS = "-Xmx2g", "-XX:+UseParallelGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
"""Kafka Connect's own limit for the heap, and the collector with the best throughput."""
_TUNING = {
    "max.batch.size": "8192",
    "max.queue.size": "32768",
    "poll.interval.ms": "10",
    "snapshot.fetch.size": "10240",
    "tombstones.on.delete": "false",
    "include.schema.changes": "false",
    "database.sslmode": "disable",
    "database.ssl.mode": "disabled",
}
_WARM_UP_RECORDS = 300_000


class DebeziumPeer:
    """One JVM runs a connector for each repeat, after one more that warms it up."""

    def __init__(self, folder: Path, database: Database, repeats: int) -> None:
        self._folder = folder
        self._database = database
        self._names = [f"{database.name}_peer_{number}" for number in range(1 + repeats)]
        folder.mkdir()
        command = [str(java()), *_JVM_FLAGS, "-cp", classpath(*JARS), str(_PROGRAM)]
        with (folder / "engine.log").open("w") as log:
            self._jvm = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)
        self._start_up: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._jvm.kill()
        self._jvm.communicate()

    def snapshots(self, label: str, rows: int) -> Result:
        self._read_rows(self._names[0], min(rows, _WARM_UP_RECORDS))
        return Result(
            label, rows, [self._run(name, rows, {}, is_snapshot=True) for name in self._names[1:]], self._start_up
        )

    def join_log(self) -> None:
        """In place of `snapshots`."""
        for name in self._names:
            self._read_rows(name, 1)

    def catch_up(self, label: str, changes: int) -> Result:
        self._run(self._names[0], min(changes, _WARM_UP_RECORDS), {}, is_snapshot=False)
        return Result(
            label,
            changes,
            [self._run(name, changes, {}, is_snapshot=False) for name in self._names[1:]],
            self._start_up,
        )

    def _read_rows(self, name: str, rows: int) -> None:
        table = f"{self._database.name if self._database.kind == 'mysql' else 'public'}.orders"
        option = "snapshot.select.statement.overrides"
        self._run(
            name, rows, {option: table, f"{option}.{table}": f"SELECT * FROM {table} LIMIT {rows}"}, is_snapshot=True
        )

    def _run(self, name: str, records: int, extra: dict[str, str], *, is_snapshot: bool) -> Cost:
        files = {
            "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
            "offset.storage.file.filename": f"{self._folder / name}.offsets",
            "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename": f"{self._folder / name}.history",
        }
        settings = engine_settings(self._database, name) | files | _TUNING | extra
        path = self._folder / name
        if self._database.kind == "mysql":
            del settings["snapshot.fetch.size"]  # Any would turn its streaming of rows off.
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        assert self._jvm.stdin
        assert self._jvm.stdout
        forget_peak(self._jvm.pid)
        print(records, path, file=self._jvm.stdin, flush=True)
        operation, *figures = self._jvm.stdout.readline().split() or [""]
        if not figures or (operation == "r") != is_snapshot:
            raise RuntimeError(f"Debezium failed:\n{(self._folder / 'engine.log').read_text()[-3000:]}")
        start_up, wall_seconds, cpu_seconds = map(float, figures)
        self._start_up = self._start_up or start_up
        return Cost(wall_seconds, cpu_seconds, resident_bytes(self._jvm.pid, peak=True))
