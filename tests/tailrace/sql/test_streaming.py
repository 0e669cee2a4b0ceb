import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tailrace
from tailrace.delta.files import parquet
from tailrace.delta.files.reader import Reader
from tailrace.errors import ConfigError, DamagedData, MasterKeyError, SqlError
from tests.tailrace.sql.store import Store, rows_of

ROWS = 6_000_000


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("large")) as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "ROW_GROUP_BYTES", 2**20)
        store.make("shop", "big", *({"id": ids, "twice": ids * 2} for ids in np.split(np.arange(ROWS), 3)))
        store.make("shop", "small", {"id": [5], "a": ["x"], "b": ["y"], "c": ["z"]})
    with tailrace.connect(store.config_path) as connection:
        yield connection, store.config_path


@pytest.fixture
def rows_read(monkeypatch):
    sizes = []
    read = Reader._columns

    def counting(self, source, stored, size, file, columns):
        sizes.append(size)
        return read(self, source, stored, size, file, columns)

    monkeypatch.setattr(Reader, "_columns", counting)
    return sizes


def test_rows_are_read_only_as_they_are_taken(large, rows_read):
    reader = large[0].stream("FROM big")
    taken = len(reader.read_next_batch())
    large[0].sql("SELECT sum(range) FROM range(50000000)")  # Gives a reader that runs ahead the time to.
    assert sum(rows_read) < ROWS / 2
    assert taken + sum(map(len, reader)) == sum(rows_read) == ROWS


def test_limit_stops_the_scan(large, rows_read):
    assert rows_of(large[0].sql("FROM big LIMIT 2")) == [(0, 0), (1, 2)]
    assert sum(rows_read) < ROWS / 2


@pytest.mark.parametrize("tables", ["big JOIN small USING (id)", "small JOIN big USING (id)"])
def test_a_join_holds_the_smaller_table_in_memory(large, monkeypatch, tables):
    monkeypatch.setenv("TAILRACE_SQL_MEMORY", "32MB")
    assert rows_of(large[0].sql(f"SELECT twice, a, b, c FROM {tables}")) == [(10, "x", "y", "z")]


def test_a_query_that_needs_too_much_memory_fails_rather_than_spill(large, monkeypatch):
    monkeypatch.setenv("TAILRACE_SQL_MEMORY", "32MB")
    with pytest.raises(SqlError, match=r"(?s)more than its 30\.5 MiB of memory.*TAILRACE_SQL_MEMORY"):
        large[0].sql("FROM big ORDER BY hash(id)")
    monkeypatch.setenv("TAILRACE_SQL_MEMORY", "plenty")
    with pytest.raises(ConfigError, match="such as 4GB"):
        large[0].sql("SELECT 1")


def test_a_stream_that_its_connection_cut_short_fails(large):
    with tailrace.connect(large[1]) as connection:
        reader = connection.stream("FROM big")
        reader.read_next_batch()
    with pytest.raises(SqlError, match="closed"):
        reader.read_all()


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_python_exits_with_results_unread(large):
    code = """
import sys, tailrace
connection = tailrace.connect(sys.argv[1])
connection.stream("FROM big").read_next_batch()
kept = connection.stream("FROM big WHERE id > 5")
print(kept.read_next_batch()["id"][0])
"""
    assert python(code, large[1]) == "6\n"


def test_ctrl_c_cancels_a_query_and_leaves_the_connection_usable(large):
    code = """
import os, signal, sys, tailrace
from tailrace.delta.files.reader import Reader
signal.signal(signal.SIGINT, signal.default_int_handler)
scan = Reader.scan
def scan_and_interrupt(*arguments):
    Reader.scan = scan
    os.kill(os.getpid(), signal.SIGINT)
    return scan(*arguments)
Reader.scan = scan_and_interrupt
connection = tailrace.connect(sys.argv[1])
try:
    connection.sql("SELECT max(hash(id, range)) FROM small, range(1000000000000000)")
except KeyboardInterrupt:
    print(connection.sql("FROM small")["id"][0])
"""
    assert python(code, large[1]) == "5\n"


def test_heavy_libraries_load_only_where_needed(large):
    code = """
import sys, tailrace, tailrace.errors, tailrace_pipeline.cli.output
def show(): print(sorted({"duckdb", "numba", "pyarrow"} & set(sys.modules)))
show()
connection = tailrace.connect(sys.argv[1])
connection.sql("SHOW TABLES; DESCRIBE small; DESCRIBE HISTORY small; DESCRIBE DETAIL small")
connection.changes("small", 0).read_all()
show()
connection.sql("FROM small")
show()
"""
    assert python(code, large[1]).splitlines() == ["[]", "['pyarrow']", "['duckdb', 'pyarrow']"]


@pytest.mark.parametrize(
    "read",
    [
        lambda connection: connection.sql("SELECT sum(id) FROM t"),
        lambda connection: connection.sql("FROM t WHERE id > 0"),
        lambda connection: connection.sql("FROM table_changes('t', 0)"),
        lambda connection: connection.changes("t", 0).read_all(),
    ],
)
def test_faults_of_the_store_reach_the_caller_as_they_are(store, read, tmp_path, monkeypatch):
    table = store.make("shop", "t", {"id": np.arange(50_000)}, {"id": [1]})
    last = Path(table.storage.location, list(table.log.snapshot().files)[-1])
    last.write_bytes(last.read_bytes()[:-20])
    with tailrace.connect(store.config_path) as connection, pytest.raises(DamagedData, match=last.name):
        read(connection)
    (tmp_path / "tailrace.key").unlink()
    with tailrace.connect(store.config_path) as connection, pytest.raises(MasterKeyError, match="missing"):
        read(connection)
    monkeypatch.setenv("TAILRACE_MASTER_KEY", "00" * 32)
    with tailrace.connect(store.config_path) as connection, pytest.raises(MasterKeyError, match="Wrong"):
        read(connection)
