"""First snapshots of many tables and of a large one, which are read side by side."""

import contextlib
import itertools
import logging
import random
import threading
import uuid

import pytest

from tailrace.base import failpoints
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.stream.reasons import Reason
from tailrace.warehouse.signals import Signals
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.readers import Readers
from testbed import in_process
from testbed.product import Product

SMALL = [f"small_{number}" for number in range(6)]
CHUNKS = "snapshot_chunk_rows = 40"


class Crash(BaseException):
    pass


def fill(database, names, rows):
    values = ", ".join(f"({number % 3}, {number}, 0, 'canary')" for number in range(rows))
    columns = "a INT, id INT, n INT, secret VARCHAR(9), PRIMARY KEY (a, id)"
    pairs = ((f"CREATE TABLE {name} ({columns})", f"INSERT INTO {name} VALUES {values}") for name in names)
    database.execute(*itertools.chain.from_iterable(pairs))


@contextlib.contextmanager
def writing(database, names):
    """Update, insert, delete and move rows of these tables."""
    done = threading.Event()
    chooser = random.Random(1)

    def write():
        with database.connect() as connection:
            for new in itertools.count(10_000):
                name = chooser.choice(names)
                row = f"id = {chooser.randrange(1000 if name == 'large' else 10)}"
                statements = [
                    f"UPDATE {name} SET n = n + 1 WHERE {row}",
                    f"UPDATE {name} SET a = {new % 3}, id = {-new} WHERE {row}",
                    f"INSERT INTO {name} VALUES ({new % 3}, {new}, 0, '')",
                    f"DELETE FROM {name} WHERE {row}",
                ]
                connection.cursor().execute(chooser.choice(statements))
                if done.wait(0.01):
                    return

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def assert_read_once(product, database):
    product.assert_mirrors(database)
    for name in database.tables():
        assert "Re-read" not in str(product.sql(f"DESCRIBE HISTORY shop.{name}").to_pylist()), name


@pytest.fixture
def readers_taken(monkeypatch):
    counts = []
    take = Readers.take
    monkeypatch.setattr(Readers, "take", lambda *given: counts.append(len(found := take(*given))) or found)
    return counts


@pytest.mark.parametrize("database", ["mysql", "mysql-8.0-offsets", "mariadb", "postgres"], indirect=True)
@pytest.mark.sample("postgres")
def test_tables_and_ranges_under_writes(database, tmp_path, readers_taken):
    fill(database, SMALL, 10)
    fill(database, ["large"], 1000)
    product = Product(tmp_path, database, source_options=CHUNKS)
    with writing(database, [*SMALL, *["large"] * 6]):
        in_process.sync(product)
    in_process.sync(product)
    assert_read_once(product, database)
    assert max(readers_taken) == 3

    readers_taken.clear()
    with Warehouse(load_config(product.config)) as warehouse:
        Signals(warehouse, "shop").ask(["large"], Reason("a test asks for it"))
    in_process.sync(product)
    assert set(readers_taken) == {0}


@pytest.mark.parametrize("point", ["table-commit", "snapshot-end", "snapshot-chunk"])
@pytest.mark.sample("mysql-snapshot-chunk")
def test_a_crash_loses_nothing(database, tmp_path, monkeypatch, point):
    fill(database, SMALL, 10)
    fill(database, ["large"], 1000)
    product = Product(tmp_path, database, source_options=f'{CHUNKS}\ncommit_interval = "1ms"')

    def crash(name):
        if name == point:
            raise Crash

    monkeypatch.setattr(failpoints, "observer", crash)
    with pytest.raises(Crash):
        in_process.sync(product)
    monkeypatch.undo()
    database.execute("DELETE FROM small_0 WHERE id < 5", "UPDATE large SET n = 1 WHERE id % 7 = 0")
    in_process.sync(product)
    product.assert_mirrors(database)


@pytest.mark.sample("mysql")
def test_a_connection_limit_means_fewer_at_a_time(database, tmp_path, readers_taken, caplog):
    fill(database, SMALL, 10)
    fill(database, ["large"], 1000)
    user = f"limited_{uuid.uuid4().hex[:8]}"
    if database.kind == "mysql":
        database.execute(
            f"CREATE USER {user} IDENTIFIED BY 'x' WITH MAX_USER_CONNECTIONS 5", f"GRANT ALL ON *.* TO {user}"
        )
    else:
        owned = (f"ALTER TABLE {name} OWNER TO {user}" for name in database.tables())
        role = f"CREATE ROLE {user} LOGIN REPLICATION PASSWORD 'x' CONNECTION LIMIT 5"
        database.execute(role, f"GRANT CREATE ON DATABASE {database.name} TO {user}", *owned)
    url = f"{database.url.partition('://')[0]}://{user}:x@{database.url.rpartition('@')[2]}"
    product = Product(tmp_path, url=url, source_options=f"{CHUNKS}\nsnapshot_connections = 8")
    with caplog.at_level(logging.INFO):
        in_process.sync(product)
    assert_read_once(product, database)
    assert max(readers_taken) < 5
    assert "of 8 connections" in caplog.text


def test_excluded_columns_stay_out_on_every_connection(database, tmp_path):
    fill(database, SMALL[:3], 10)
    fill(database, ["large"], 1000)
    lists = "".join(f'[sources.shop.table.{name}]\nexclude_columns = ["secret"]\n' for name in database.tables())
    product = Product(tmp_path, database, encryption=False, source_options=CHUNKS, extra=lists)
    in_process.sync(product)
    for name in database.tables():
        assert product.table(name).shape == (1000 if name == "large" else 10, 3)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"canary" in file.read_bytes()]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_publication_filters_rows_and_columns_on_every_connection(database, tmp_path):
    fill(database, SMALL[:3], 10)
    fill(database, ["large"], 1000)
    listed = ", ".join(f"{name} (a, id, n) WHERE (id % 2 = 0)" for name in database.tables())
    database.execute(f"CREATE PUBLICATION theirs FOR TABLE {listed}")
    product = Product(tmp_path, database, source_options=f'{CHUNKS}\npublication = "theirs"')
    in_process.sync(product)
    for name in database.tables():
        expected = database.execute(f"SELECT a, id, n FROM {name} WHERE id % 2 = 0")
        assert sorted(product.rows(f"FROM shop.{name}")) == sorted(expected)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_table_that_cannot_be_made_does_not_stop_those_that_travel_with_it(database, tmp_path):
    fill(database, SMALL[:3], 1)
    database.execute('ALTER TABLE small_0 ADD "N" int')
    product = Product(tmp_path, database, extra='[sources.shop.table.small_1]\npartition_by = ["missing"]')
    with pytest.raises(AssertionError, match="letter case"):
        in_process.sync(product)
    assert product.states() == {"small_0": "blocked", "small_1": "blocked", "small_2": "streaming"}


@pytest.mark.sample("postgres")
def test_small_tables_share_their_checkpoints_and_changes_of_state(database, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tailrace_pipeline.capture.small_tables._BUNDLE_SECONDS", 3600)
    monkeypatch.setattr("tailrace_pipeline.capture.small_tables._SLICE_SECONDS", 3600)
    monkeypatch.setattr("tailrace_pipeline.capture.small_tables._BUNDLE_TABLES", 30)
    fill(database, [f"t{number}" for number in range(60)], 1)
    product = Product(tmp_path, database, source_options='commit_interval = "1h"')
    writes = []
    monkeypatch.setattr(failpoints, "observer", writes.append)
    monkeypatch.setattr(SourceProgress, "save_status", lambda *_: writes.append("status"))
    with caplog.at_level(logging.INFO):
        in_process.sync(product)
    assert writes.count("source-checkpoint") < 8
    assert "status" not in writes
    assert "tables that wait for their first snapshot: 30" in caplog.text
    assert list(product.states().values()) == ["streaming"] * 60


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
@pytest.mark.long
def test_small_tables_go_through_kafka(database, broker, tmp_path):
    fill(database, SMALL, 10)
    fill(database, ["large"], 1000)
    kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "t{uuid.uuid4().hex}"'
    product = Product(tmp_path, database, source_options=CHUNKS, extra=kafka)
    with writing(database, [*SMALL, "large"]):
        in_process.sync(product)
    in_process.sync(product)
    assert_read_once(product, database)
