"""A real Debezium connector, in its embedded engine, that follows a test database into a broker."""

import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from testbed.databases import Database
from testbed.servers.java import classpath, java
from testbed.servers.kafka import JVM_FLAGS

JARS = (
    *(f"io.debezium:debezium-{part}:3.7.1.Final" for part in ("embedded", "connector-mysql", "connector-postgres")),
    "org.slf4j:slf4j-simple:1.7.36",
)
PATIENCE_SECONDS = 180
_PROGRAM = Path(__file__).with_name("DebeziumToKafka.java")


class Debezium:
    """Each table goes to a topic under `typed_prefix` with schemas, and to one under `bare_prefix` without.

    It adds a table `marks` to the database, and is past its snapshot once it is made.
    """

    def __init__(self, database: Database, broker_address: str, settings: Mapping[str, str] | None = None) -> None:
        self._database = database
        self._marks = 0
        self._home = Path(tempfile.mkdtemp(prefix="tailrace-debezium-"))
        self._log = self._home / "engine.log"
        name = "server_" + uuid.uuid4().hex[:8]
        prefix = f"{name}.{database.name if database.kind == 'mysql' else 'public'}"
        self.typed_prefix = f"typed.{prefix}"
        self.bare_prefix = f"bare.{prefix}"
        properties = self._home / "engine.properties"
        properties.write_text(
            "".join(f"{k}={v}\n" for k, v in {**engine_settings(database, name), **(settings or {})}.items())
        )
        database.execute("CREATE TABLE IF NOT EXISTS marks (mark int PRIMARY KEY)", "DELETE FROM marks")
        command = [str(java()), *JVM_FLAGS, "-cp", classpath(*JARS), str(_PROGRAM), str(properties), broker_address]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        try:
            self.catch_up()
            self.catch_up()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()
        shutil.rmtree(self._home)

    def catch_up(self) -> None:
        """Wait until the broker has all that was committed so far."""
        self._marks += 1
        self._database.execute(f"INSERT INTO marks VALUES ({self._marks})")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while f"Struct{{mark={self._marks}}}" not in (log := self._log.read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Debezium did not catch up:\n{log[-4000:]}")
            time.sleep(0.1)


def engine_settings(database: Database, name: str) -> dict[str, str]:
    common = {
        "name": name,
        "topic.prefix": name,
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "database.hostname": "127.0.0.1",
        "database.port": str(database.server.port),
        "database.password": "",
        "skipped.operations": "none",
        "poll.interval.ms": "50",
    }
    if database.kind == "mysql":
        return common | {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.user": "root",
            "database.server.id": str(uuid.uuid4().int % 10**9 + 2),
            "database.include.list": database.name,
            "schema.history.internal": "io.debezium.relational.history.MemorySchemaHistory",
        }
    return common | {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.user": "postgres",
        "database.dbname": database.name,
        "plugin.name": "pgoutput",
        "slot.name": name,
    }
