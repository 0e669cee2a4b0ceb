"""`python -m testbed.upgrade_fixture` saves a small warehouse, which every later release must open and go on from.

It is made by this release, from a real MySQL and through a real Kafka. tests/upgrades/ opens each one.
"""

import base64
import contextlib
import json
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

import tailrace
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.ownership.generation import GenerationRecord
from tailrace.stream.messages import ChangeBatch, Message
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.auth.credentials import ApiTokens
from tailrace_pipeline.console.jobs.worksheets import Worksheet, Worksheets
from tailrace_pipeline.transport.kafka import codec
from tailrace_pipeline.transport.kafka.frames import Assembler
from testbed.databases import Database
from testbed.product import Product
from testbed.servers.base import eventually
from testbed.servers.kafka import Kafka
from testbed.servers.mysql import MySQL

FIXTURES = Path(__file__).parents[1] / "tests" / "upgrades"
KEY_FILE = "master-key.txt"
"""It guards nothing but these made-up rows. Git ignores the usual name."""
PASSWORD = "a made-up password"
_CONFIG = """[warehouse]
path = "warehouse"
key_file = "{key_file}"
encryption = {encryption}
keep_dropped = "36500d"

[sources.shop]
url = "{url}"
commit_interval = "200ms"

[kafka]
bootstrap_servers = "{broker}"
topic_prefix = "{prefix}"

[sinks.audit]
type = "file"
tables = ["shop.*", "example.*"]
path = "out"
"""
_RELEASE = version("tailrace")
_PREFIX = f"upgrade-{_RELEASE.replace('.', '-')}"
_MIRRORED = """CREATE TABLE {0} (id INT PRIMARY KEY, name VARCHAR(20), amount DECIMAL(9,2), at DATETIME(6));
INSERT INTO {0} VALUES (1, 'one', 1.5, '2024-02-29 12:00:00.5'), (2, 'två', NULL, NULL), (3, '三', -3, '1999-12-31')"""
_MANAGED = """CREATE TABLE {0} (id INT, code STRING, part STRING) PARTITIONED BY (part);
INSERT INTO {0} VALUES (1, '10', 'a'), (2, 'not a number', 'a'), (3, '30', 'a'), (4, '40', 'b');
DELETE FROM {0} WHERE id = 1; UPDATE {0} SET code = '41' WHERE id = 4;
ALTER TABLE {0} ALTER COLUMN code TYPE INT; ALTER TABLE {0} RENAME COLUMN code TO number"""
_OTHERS = f"""CREATE VOLUME files; PUT 'people.csv' @example.files;
CREATE TABLE gone AS SELECT 7 AS id; DROP TABLE gone;
CREATE USER analyst PASSWORD '{PASSWORD}'; GRANT READ ON DATABASE example TO analyst"""


def contents(product: Product) -> dict[str, Any]:
    """Each table's rows and change feed, as text that does not depend on their order."""
    found = {}
    with tailrace.connect(product.config) as warehouse:
        for entry in warehouse.context.warehouse.catalog.tables():
            rows = warehouse.sql(f"FROM {entry.full_name}")
            feed = warehouse.changes(entry.full_name, 0).read_all()
            found[entry.full_name] = {
                part: sorted(json.dumps(row, default=str, ensure_ascii=False) for row in table.to_pylist())
                for part, table in (("rows", rows), ("feed", feed))
            }
    return found


def make(target: Path) -> None:
    if target.exists():
        sys.exit(f"{target} exists. Never replace that of a release; delete it first if there has been none.")
    os.environ.pop("TAILRACE_MASTER_KEY", None)
    os.environ["LOGNAME"] = "tailrace"  # The user in each table's history.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        product = Product(Path(folder, "home"))
        with Kafka() as broker, MySQL("8.4") as server, server.database() as database:
            _fill(product, database, broker)
            expected: dict[str, Any] = {"tables": contents(product), "token": _use_console(product)}
            kafka = _leave_messages(product, database, broker)
            expected["source"] = {name: database.execute(f"SELECT id, name FROM {name}") for name in database.tables()}
        _configure(product, "mysql://nobody@127.0.0.1:1/shop", "${UPGRADE_BROKER}", encryption=True)
        for name, document in (("expected.json", expected), ("kafka.json", kafka)):
            (product.home / name).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")
        _tidy(product, [folder, sys.prefix, socket.gethostname()])
        shutil.copytree(product.home, target)


def _configure(product: Product, url: str, broker: str, *, encryption: bool) -> None:
    settings = {"key_file": KEY_FILE, "url": url, "broker": broker, "prefix": _PREFIX}
    product.config.write_text(_CONFIG.format(encryption=str(encryption).lower(), **settings))


def _fill(product: Product, database: Database, broker: Kafka) -> None:
    Path("people.csv").write_text("id,name\n1,first\n2,second\n")
    for name, encryption in (("plain", False), ("sealed", True)):
        _configure(product, database.url, broker.address, encryption=encryption)
        database.execute(*_MIRRORED.format(name).split(";"))
        product.run("sync")
        product.sql(f"CREATE DATABASE IF NOT EXISTS example; USE DATABASE example; {_MANAGED.format(name)}")
        for number in range(5):  # As far as a checkpoint.
            product.sql(f"ALTER TABLE example.{name} SET TBLPROPERTIES (note = '{number}')")
    product.sql(f"USE DATABASE example; {_OTHERS}")
    for name in database.tables():
        database.execute(f"UPDATE {name} SET amount = 2 WHERE id = 1")
    product.run("sync")
    product.assert_mirrors(database)
    product.sql("INSERT INTO example.sealed VALUES (5, 50, 'b')")  # Which the sink still owes.


def _use_console(product: Product) -> str:
    """Save a worksheet, and return an API token."""
    with Warehouse(load_config(product.config)) as warehouse:
        Worksheets(warehouse, "analyst").add(Worksheet("Report", "example", "FROM sealed"))
        return ApiTokens(warehouse.catalog).issue("analyst", "nightly", None)


def _leave_messages(product: Product, database: Database, broker: Kafka) -> dict[str, Any]:
    """Capture a transaction that nothing applies, and return the records that a processor would go on with."""
    writes = ("INSERT INTO {} (id, name) VALUES (4, 'four')", "DELETE FROM {} WHERE id = 2")
    database.execute("BEGIN", *(write.format(name) for name in database.tables() for write in writes), "COMMIT")
    with Warehouse(load_config(product.config)) as warehouse:
        generation = GenerationRecord(warehouse.catalog, "shop").current()
        key = warehouse.message_key
        assert generation
        cursor = generation.cursor_at(SourceProgress(warehouse.catalog, "shop").checkpoint())

    def require_captured() -> None:
        assembler = Assembler(key, generation.scope("shop"), cursor.epoch, cursor.sequence)
        joined = (assembler.add(value) for _, value in _records(broker, generation.topic, cursor.offset))
        messages = (codec.decode(content, Message) for content in joined if content)
        assert any(isinstance(message, ChangeBatch) and message.events and message.position for message in messages)

    with product.background("run", "--role", "capture") as capture:
        eventually(require_captured, 300)
        capture.terminate()
        capture.wait(120)
    starts = {generation.topic: cursor.offset, generation.topic.removesuffix("stream") + "state": 0}
    return {
        topic: {
            "offset": start,
            "records": [[base64.b64encode(part).decode() for part in pair] for pair in _records(broker, topic, start)],
        }
        for topic, start in starts.items()
    }


def _records(broker: Kafka, topic: str, offset: int) -> list[tuple[bytes, bytes]]:
    """The keys and values of the committed ones. Of those with the same key, only the last."""
    settings = {"bootstrap.servers": broker.address, "group.id": "fixture", "enable.partition.eof": True}
    found: dict[object, tuple[bytes, bytes]] = {}
    with contextlib.closing(Consumer(settings | {"enable.auto.commit": False})) as consumer:
        consumer.assign([TopicPartition(topic, 0, offset or OFFSET_BEGINNING)])
        while (message := consumer.poll(120)) is not None and not (error := message.error()):
            label = message.key() if topic.endswith("state") else message.offset()
            found[label] = message.key() or b"", message.value() or b""
        assert message is not None and error and error.code() == KafkaError._PARTITION_EOF  # noqa: PT018
    return list(found.values())


def _tidy(product: Product, local_words: list[str]) -> None:
    product.log.unlink()
    with contextlib.closing(sqlite3.connect(product.home / "warehouse/_tailrace/catalog.sqlite")) as catalog:
        catalog.execute("VACUUM")
    for path in list(product.home.rglob("*")):
        if path.is_file() and path.suffix == ".lock":
            path.unlink()
        elif path.is_file():
            leaked = [word for word in local_words if len(word) > 5 and word.encode() in path.read_bytes()]
            assert not leaked, f"{path} holds {leaked}"


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute() if sys.argv[1:] else FIXTURES / f"release-{_RELEASE}")
