"""Schema changes that need no re-read, whether `discover` or the reader meets them first."""

import contextlib
import itertools
import os
import random
import re

import pytest

from tailrace.stream.messages import SchemaChange
from tests.connectors.postgres.mirror import ALL_VERSIONS, batches_until

SETUP = """
CREATE TABLE t (id int PRIMARY KEY, a varchar(5), b varchar(5), n numeric(4,1), c int);
INSERT INTO t VALUES (1, 'a', 'b', 1.5, 1), (2, 'c', 'd', 2.5, 2);
"""
WRITE = "UPDATE t SET id = id + 10 WHERE id % 2 = 0"
CHANGES = {
    "add": ["ALTER TABLE t ADD d int", "UPDATE t SET d = 7 WHERE id = 1", "ALTER TABLE t ALTER d SET DEFAULT 3"],
    "add an enum": ["CREATE TYPE e AS ENUM ('x', 'y')", "ALTER TABLE t ADD d e[]", "UPDATE t SET d = '{y}'"],
    "drop": ["ALTER TABLE t DROP a"],
    "rename twice": ["ALTER TABLE t RENAME a TO x", "UPDATE t SET x = 'x'", "ALTER TABLE t RENAME x TO y"],
    "rename the key": ["ALTER TABLE t RENAME id TO k", "UPDATE t SET k = -k", "ALTER TABLE t RENAME k TO id"],
    "swap names": ["ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b"],
    "widen": [
        "ALTER TABLE t ALTER a TYPE varchar(9), ALTER b TYPE text, ALTER n TYPE numeric(6,1)",
        "UPDATE t SET a = '123456789', n = 12345.6",
        "ALTER TABLE t ALTER n TYPE numeric(30,1)",
    ],
    "there and back": ["ALTER TABLE t ADD d int", "UPDATE t SET d = 1, c = 9", "ALTER TABLE t DROP d"],
    "drop one, add its like": ["ALTER TABLE t DROP c, ADD d int", "UPDATE t SET d = 5 WHERE id = 1"],
    "drop around one": ["ALTER TABLE t DROP n", "ALTER TABLE t DROP a", WRITE, "ALTER TABLE t DROP c"],
    "same name, other type": ["ALTER TABLE t DROP c, ADD c text; UPDATE t SET c = 'new' WHERE id = 1"],
    "in one transaction": ["UPDATE t SET c = 8; ALTER TABLE t ADD d int; UPDATE t SET d = 1; ALTER TABLE t DROP a"],
    "rolled back": ["BEGIN; SAVEPOINT s; ALTER TABLE t DROP a; DELETE FROM t; ROLLBACK TO s; UPDATE t SET c = 0; END"],
    "rename and compact": ["ALTER TABLE t RENAME a TO x", "VACUUM FULL t"],
}


@pytest.mark.parametrize("reader_first", [False, True], ids=["discover", "reader"])
@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
@pytest.mark.sample("postgres-discover", "postgres-reader")
def test_column_changes_between_writes_need_no_re_read(database, mirror, reader_first):
    tables = {kind: f"t{n}" for n, kind in enumerate(CHANGES)}

    def run(kind, *statements):
        database.execute(*(re.sub(r"\bt\b", tables[kind], statement) for statement in statements))

    for kind in CHANGES:
        run(kind, SETUP, "ALTER TABLE t ADD doc text" if "compact" in kind else "SELECT")
    mirror.sync()
    for kind, change in CHANGES.items():
        run(kind, WRITE, *change, WRITE)
    mirror.restart()
    if reader_first:
        mirror.catch_up(mirror.source.head())
    mirror.sync()
    mirror.assert_equal()
    assert [kind for kind, name in tables.items() if mirror.snapshots[name] > 1] == []
    assert mirror.source.discover(mirror.known) == sorted(mirror.known.values(), key=lambda table: table.name)


@pytest.fixture
def synced(database, mirror):
    database.execute(SETUP)
    mirror.sync()
    return mirror


@pytest.mark.parametrize("rename", ["", "ALTER TABLE t RENAME c TO d"], ids=["same name", "renamed after"])
def test_an_open_reader_does_not_take_a_new_column_for_the_dropped_one(database, synced, rename):
    with contextlib.closing(synced.tail()) as reader:
        database.execute(WRITE)
        synced.read(reader, synced.source.head())
        database.execute("ALTER TABLE t DROP c, ADD c int", "UPDATE t SET c = 5 WHERE id = 1", rename or "SELECT")
        synced.read(reader, synced.source.head())
    assert list(synced.unexplained) == ["t"]
    synced.sync()
    synced.assert_equal()


def test_a_name_used_again_is_clear_after_a_look(database, synced):
    database.execute("ALTER TABLE t DROP c, ADD c int")
    synced.refresh()
    database.execute("UPDATE t SET c = 5 WHERE id = 1")
    synced.sync()
    synced.assert_equal()
    assert synced.snapshots == {"t": 1}


def test_ddl_late_in_a_large_transaction_and_right_after_it(database, synced):
    fill = "INSERT INTO t (id, doc) SELECT n, repeat('x', 1900) FROM generate_series(3, 3000) n"
    database.execute(f"ALTER TABLE t ADD doc text; {fill}; ALTER TABLE t ADD d int; UPDATE t SET d = 1 WHERE id < 3")
    with contextlib.closing(synced.tail()) as reader:
        for message in batches_until(reader, synced.source.head()):
            synced.take(message)
            if message.position is None:
                break
        database.execute("ALTER TABLE t ADD e int", "UPDATE t SET e = 2 WHERE id = 1")
        synced.read(reader, synced.source.head())
    synced.assert_equal()
    assert not synced.unexplained


def test_a_table_keeps_its_copy_under_a_new_name_unless_the_old_one_is_taken(database, synced):
    database.execute(WRITE, "ALTER TABLE t RENAME TO u", "CREATE SCHEMA s", "ALTER TABLE u SET SCHEMA s")
    database.execute("ALTER TABLE s.u DROP a", "DELETE FROM s.u WHERE id = 1")
    synced.sync()
    assert synced.copies["s__u"].arrow().select(["id", "b"]).to_pylist() == [{"id": 12, "b": "d"}]
    assert synced.snapshots == {"t": 1}
    database.execute("ALTER TABLE s.u RENAME TO old", "CREATE TABLE s.u (LIKE s.old INCLUDING ALL)")
    assert not any(isinstance(found, SchemaChange) for found in synced.source.discover(synced.known))


@pytest.mark.parametrize("database", ["postgres-15", "postgres-18"], indirect=True)
def test_generated_and_printed_columns_follow_a_rename(database, mirror):
    database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int, g int GENERATED ALWAYS AS (n * 2) STORED, grid int[])",
        "INSERT INTO t (id, n, grid) VALUES (1, 1, '{{1}}')",
    )
    mirror.sync()
    renames = [f"ALTER TABLE t RENAME {name} TO {name}2" for name in ("n", "g", "grid")]
    database.execute("UPDATE t SET n = 2", *renames, "INSERT INTO t (id, n2) VALUES (2, 5)")
    mirror.sync()
    database.execute("UPDATE t SET n2 = 3 WHERE id = 1", "ALTER TABLE t DROP n2 CASCADE")
    mirror.sync()
    mirror.assert_equal()
    assert mirror.snapshots == {"t": 1}


SHAPES = {
    "keyed": "CREATE TABLE t (id int PRIMARY KEY, c0 int)",
    "keyless": "CREATE TABLE t (id int, c0 int); ALTER TABLE t REPLICA IDENTITY FULL",
    "partitioned": """
        CREATE TABLE t (id int PRIMARY KEY, c0 int) PARTITION BY HASH (id);
        CREATE TABLE p0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE p1 (c0 int, gone text, id int NOT NULL); ALTER TABLE p1 DROP gone;
        ALTER TABLE t ATTACH PARTITION p1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
}


class Churn:
    """Random DDL and writes. If `gentle`, only of the kinds that must cause no re-read."""

    def __init__(self, rng, gentle):
        self.rng = rng
        self.gentle = gentle
        self.count = itertools.count(1)
        self.table = "t"
        self.columns = {"c0": "int"}
        self.since_look = set()

    def write(self):
        values = {name: str(self.rng.choice([*range(9), "NULL"])) for name in self.columns}
        some = f"id % 3 = {self.rng.randrange(3)}"
        insert = f"INSERT INTO {self.table} ({', '.join(['id', *values])})"
        insert += f" VALUES ({', '.join([str(next(self.count)), *values.values()])})"
        changes = [f"{name} = {value}" for name, value in values.items()]
        update = f"UPDATE {self.table} SET {self.rng.choice([*changes, 'id = -id'])} WHERE {some}"
        return self.rng.choice([insert, insert, update, update, f"DELETE FROM {self.table} WHERE id % 5 = 0"])

    def ddl(self):
        kinds = ["add", "add", "drop", "drop", "rename", "widen", "move"]
        kinds += [] if self.gentle else ["add", "drop", "rename", "default", "rewrite", "truncate", "compact"]
        kind = self.rng.choice(kinds) if self.columns else "add"
        # With a column dropped and another added or dropped between two looks, the order can be beyond knowing.
        if self.gentle and self.since_look & {"add": {"drop"}, "drop": {"add", "drop"}}.get(kind, set()):
            return self.write()
        self.since_look.add(kind)
        alter = f"ALTER TABLE {self.table}"
        column = self.rng.choice([*self.columns] or [None])
        free = next(name for name in map("c{}".format, itertools.count()) if name not in self.columns)
        match kind:
            case "add" | "default":
                self.columns[free] = self.rng.choice(["int", "int", "varchar({})", "numeric({},1)"])
                return f"{alter} ADD {free} {self.columns[free].format(2)} {'DEFAULT 4' * (kind == 'default')}"
            case "drop":
                del self.columns[column]
                return f"{alter} DROP {column}"
            case "rename":
                self.columns[free] = self.columns.pop(column)
                return f"{alter} RENAME {column} TO {free}"
            case "widen" | "rewrite":
                wider = self.columns[column].format(min(38, 2 + next(self.count)))
                return f"{alter} ALTER {column} TYPE {wider} {'USING id % 7' * (kind == 'rewrite')}"
            case "move":
                self.table = f"t{next(self.count)}"
                return f"{alter} RENAME TO {self.table}"
        return f"TRUNCATE {self.table}" if kind == "truncate" else f"VACUUM FULL {self.table}"

    def statements(self):
        steps = [self.ddl() if self.rng.random() < 0.4 else self.write() for _ in range(self.rng.randint(1, 8))]
        together = self.rng.random() < 0.25 and not any(step.startswith("VACUUM") for step in steps)
        return ["; ".join(steps)] if together else steps


@pytest.mark.parametrize("seed", range(int(os.environ.get("POSTGRES_DDL_SEEDS", "6"))))
@pytest.mark.sample(0, 1)
def test_random_ddl_with_looks_at_random_moments(database, mirror, seed):
    rng = random.Random(seed)
    churn = Churn(rng, gentle=seed % 2 == 0)
    database.execute(list(SHAPES.values())[seed % 3])
    mirror.sync()
    for _ in range(10):
        database.execute(*churn.statements())
        match rng.choice(["nothing", "discover", "read", "restart", "sync"]):
            case "discover":
                mirror.refresh()
            case "read":
                with contextlib.closing(mirror.tail()) as reader:
                    for _ in range(3):
                        mirror.read(reader, mirror.source.head())
                        database.execute(*churn.statements())
            case "restart":
                mirror.restart()
            case "sync":
                mirror.sync()
                mirror.assert_equal()
                churn.since_look.clear()
    mirror.sync()
    mirror.assert_equal()
    assert not churn.gentle or mirror.snapshots == {"t": 1}
