"""Foreign-key actions on MySQL, which the binlog leaves out, under seeded random writes."""

import contextlib
import os
import random

import pymysql
import pytest

from tailrace_sinks.mirror.table_writer import TableWriter
from testbed.proof import Proof

pytestmark = pytest.mark.parametrize("database", ["mysql"], indirect=True)

BOTH = "ON DELETE CASCADE ON UPDATE CASCADE"
NULLS = "ON DELETE SET NULL ON UPDATE SET NULL"
FAMILY = {
    "parent": "a INT PRIMARY KEY, b VARCHAR(9) UNIQUE, c INT",
    "child": f"a INT, b INT, c INT, PRIMARY KEY (a, b), FOREIGN KEY (a) REFERENCES parent (a) {BOTH}",
    "grandchild": f"a INT, b INT, c INT PRIMARY KEY, FOREIGN KEY (a, b) REFERENCES child (a, b) {BOTH}",
    "label": f"a INT PRIMARY KEY, b VARCHAR(9), c INT, FOREIGN KEY (b) REFERENCES parent (b) {BOTH},"
    f" FOREIGN KEY (c) REFERENCES grandchild (c) {NULLS}",
    "keyless": f"a INT, b INT, c INT, FOREIGN KEY (a) REFERENCES parent (a) {BOTH},"
    f" FOREIGN KEY (c) REFERENCES grandchild (c) {NULLS}",
    "tree": "a INT PRIMARY KEY, b INT, c INT, FOREIGN KEY (b) REFERENCES tree (a) ON DELETE CASCADE,"
    f" FOREIGN KEY (c) REFERENCES parent (a) {BOTH}",
}
CHAIN = [
    "CREATE TABLE parent (id INT PRIMARY KEY)",
    f"CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id) {BOTH})",
    f"CREATE TABLE toy (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES child (id) {BOTH})",
    *(f"INSERT INTO {table} VALUES {rows}" for table, rows in [("parent", "(1), (2)"), ("child", "(1, 1), (2, 2)")]),
    "INSERT INTO toy VALUES (1, 1), (2, 2)",
]


def write(database, dice, count, row_image="FULL"):
    """Few values, so that most statements meet rows. Those that break a constraint are left out."""

    def statement():
        table = dice.choice(list(FAMILY))
        roll = dice.random()
        column = dice.choice("abc")
        (x, y, z) = (dice.randrange(7) for _ in range(3))
        if roll < 0.72:
            verb = "INSERT" if roll < 0.68 else "REPLACE"
            return f"{verb} INTO {table} VALUES ({x}, {dice.choice([y, y, 'NULL'])}, {z})"
        if roll < 0.86:
            return f"UPDATE {table} SET {column} = {x} WHERE {dice.choice('abc')} = {y}"
        if roll < 0.92:
            return (
                f"UPDATE {table} SET a = a {dice.choice('+-')} 1 WHERE a >= {y} ORDER BY a {dice.choice(['', 'DESC'])}"
            )
        return f"DELETE FROM {table} WHERE {column} IN ({x}, {y})"

    with database.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"SET binlog_row_image = {row_image}")
        for number in range(count):
            with contextlib.suppress(pymysql.IntegrityError, pymysql.OperationalError):
                cursor.execute("BEGIN" if number % 7 == 0 else statement())
        cursor.execute("COMMIT")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sample("0-mysql")
def test_random_writes_need_no_reread(database, seed, tmp_path):
    dice = random.Random(seed)
    proof = Proof(tmp_path, database, source_options=[f"deletion_vectors = {seed != 1}".lower()])
    database.execute(*(f"CREATE TABLE {name} ({columns})" for name, columns in FAMILY.items()))
    for count in (300, 30, 30, 600, 60):
        write(database, dice, count)
        proof.check(may_reread=False)
    assert all(proof.product.changes(f"shop.{name}").num_rows for name in FAMILY)


@pytest.mark.parametrize("change", ["id = 9", "b = 1"])
def test_a_partial_image_does_not_hide_a_row_from_an_action(database, change, tmp_path):
    proof = Proof(tmp_path, database)
    database.execute(
        "CREATE TABLE parent (a INT, b INT, PRIMARY KEY (a, b))",
        f"CREATE TABLE child (id INT PRIMARY KEY, a INT, b INT, FOREIGN KEY (a, b) REFERENCES parent (a, b) {BOTH})",
        "INSERT INTO parent VALUES (1, 1), (1, 2)",
        f"INSERT INTO child VALUES (1, 1, {2 if 'b' in change else 1})",
    )
    proof.check()
    database.execute("SET binlog_row_image = MINIMAL", f"UPDATE child SET {change}", "DELETE FROM parent WHERE b = 1")
    proof.check()
    assert proof.product.rows("FROM shop.child") == []


@pytest.mark.parametrize("seed", range(int(os.environ.get("CASCADE_SEEDS", 1))))
@pytest.mark.long
def test_random_writes_with_partial_images(database, seed, tmp_path):
    dice = random.Random(seed)
    proof = Proof(tmp_path, database, source_options=["snapshot_chunk_rows = 4"])
    database.execute(*(f"CREATE TABLE {name} ({columns})" for name, columns in FAMILY.items()))
    for count in (400, *[25] * 6):
        write(database, dice, count, row_image="MINIMAL")
        proof.check()


def test_a_crash_between_two_tables_commits_loses_no_action(database, tmp_path, monkeypatch):
    proof = Proof(tmp_path, database)
    commit = TableWriter._commit
    committed = []
    database.execute(*CHAIN)
    proof.check()
    database.execute("DELETE FROM parent WHERE id = 1")

    def commit_one(table, *arguments, **options):
        if committed:
            raise KeyboardInterrupt
        committed.append(commit(table, *arguments, **options))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(TableWriter, "_commit", commit_one)
        proof.check()
    proof.check(may_reread=False)


@pytest.mark.parametrize(
    ("columns", "parent", "child", "reason"),
    [
        (("VARCHAR(9)", "VARCHAR(9)"), "'abc'", "'ABC'", "another spelling"),
        (("VARCHAR(9)", "VARCHAR(9)"), "'e'", "'é'", "another spelling"),
        (("VARCHAR(9) COLLATE utf8mb4_bin",) * 2, "'a'", "'a '", "another spelling"),
        (("CHAR(9)", "VARCHAR(9)"), "'a'", "'a        '", "do not show which rows match"),
        (("ENUM('a', 'b')", "ENUM('b', 'a')"), "'a'", "'b'", "do not show which rows match"),
    ],
)
def test_rows_that_match_by_other_values_are_reread(database, columns, parent, child, reason, tmp_path):
    proof = Proof(tmp_path, database)
    database.execute(
        f"CREATE TABLE parent (id {columns[0]} PRIMARY KEY)",
        f"CREATE TABLE child (id INT PRIMARY KEY, up {columns[1]}, FOREIGN KEY (up) REFERENCES parent (id) {BOTH})",
        f"INSERT INTO parent VALUES ({parent})",
        f"INSERT INTO child VALUES (1, {child})",
    )
    proof.check()
    database.execute("DELETE FROM parent")
    (reread,) = proof.check()
    assert reason in reread


def test_a_table_below_one_that_is_read_meanwhile_is_reread(database, tmp_path):
    proof = Proof(tmp_path, database)
    database.execute(*CHAIN)
    proof.check()
    database.execute("DELETE FROM parent WHERE id = 1")
    proof.product.run("resync", "child")
    assert [reread.partition(":")[0] for reread in proof.check()] == ["child", "toy"]


def test_an_excluded_column_stays_out_of_an_action(database, tmp_path):
    proof = Proof(tmp_path, database, source_options=['table.child.exclude_columns = ["up"]'])
    database.execute(*CHAIN)
    proof.product.run("sync")
    database.execute("DELETE FROM parent WHERE id = 1")
    proof.product.run("sync")
    assert (proof.product.rows("FROM shop.child"), proof.product.rows("FROM shop.toy")) == ([(2,)], [(2, 2)])
