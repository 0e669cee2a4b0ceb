"""An insert that was logged without some columns gets the values that it had, whatever happened to its row since."""

import pytest

from tailrace.stream.messages import INSERT, RowChanges, SchemaChange, UnloggedChange
from tailrace_connectors.mysql.client.session import Session
from testbed.compare import assert_same_rows, bag, rows_of
from tests.connectors.mysql.rig import BOTH, assert_followed, images, unexplained
from tests.connectors.mysql.test_defaults import ROUTINE, is_mariadb, listed

MINIMAL = "SET binlog_row_image = MINIMAL"
FULL = "SET binlog_row_image = FULL"
TABLE = ("CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL DEFAULT 7, v TEXT)", "INSERT INTO t VALUES (1, 1, 'a')")


def inserted(events):
    assert not unexplained(events), events
    return [image[1:] for image in images(events) if image[0] == INSERT]


@pytest.mark.sample("keyless-MINIMAL-mysql")
@pytest.mark.parametrize("database", BOTH, indirect=True)
@pytest.mark.parametrize("image", ["MINIMAL", "NOBLOB"])
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
def test_every_kind_of_default(database, follow, image, key):
    columns = [*listed(ROUTINE), "INT DEFAULT (id + 1)", "INT AS (id * 3) STORED", "INT DEFAULT 3"]
    declared = ", ".join(f"c{at} {column}" for at, column in enumerate(columns))
    rig = follow(
        f"CREATE TABLE t (id INT {key}, by_trigger INT DEFAULT 1, {declared})",
        f"ALTER TABLE t ALTER c{len(columns) - 1} DROP DEFAULT",
        "CREATE TRIGGER fill BEFORE INSERT ON t FOR EACH ROW SET NEW.by_trigger = NEW.id + 5",
    )
    settings = f"SET binlog_row_image = {image}, sql_mode = '', time_zone = '+03:00'"
    assert_followed(rig, settings, "INSERT INTO t (id) VALUES (1), (2)", "INSERT INTO t (id, c3) VALUES (3, NULL)")


def test_the_defaults_of_a_table_that_is_empty_again(database, follow):
    unclear = ("FLOAT", "BINARY", "BLOB", "😀", "latin1 DEFAULT X", "NOW", "CURRENT", "JSON")
    columns = [column for column in listed(ROUTINE) if not any(word in column for word in unclear)]
    declared = ", ".join(f"c{at} {column}" for at, column in enumerate(columns))
    rig = follow(f"CREATE TABLE t (id INT PRIMARY KEY, {declared})", "CREATE TABLE kept LIKE t")
    inserts = (f"INSERT INTO {name} (id) VALUES (1)" for name in ("t", "kept"))
    events = rig.run(MINIMAL, "SET sql_mode = ''", *inserts, "DELETE FROM t")
    expected = rig.read([rig.copies["kept"].table])["kept"].rows
    assert_same_rows(expected, bag(inserted([event for event in events if event.table == "t"])), "t")


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_what_happens_to_the_row_afterwards_does_not_show(database, follow):
    rig = follow(*TABLE)
    database.execute(MINIMAL, "INSERT INTO t (id) VALUES (2), (3), (4)")
    database.execute(FULL, "UPDATE t SET n = 8, v = 'later' WHERE id = 2", "DELETE FROM t WHERE id = 3")
    database.execute(FULL, "UPDATE t SET id = 5 WHERE id = 4", "INSERT INTO t VALUES (4, 9, 'other')")
    assert inserted(rig.drain()) == [(2, 7, None), (3, 7, None), (4, 7, None), (4, 9, "other")]


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_each_insert_gets_the_default_of_its_time(database, follow):
    rig = follow(*TABLE)
    database.execute(
        MINIMAL,
        "INSERT INTO t (id) VALUES (2), (3)",
        "UPDATE t SET n = 0 WHERE id = 3",
        "ALTER TABLE t ALTER n SET DEFAULT 8",
        "INSERT INTO t (id) VALUES (4)",
        "ALTER TABLE t MODIFY n INT NOT NULL DEFAULT 9, ADD INDEX (n)",
        "INSERT INTO t (id) VALUES (5)",
    )
    rig.reopen()
    assert [row[1] for row in inserted(rig.drain())] == [7, 7, 8, 9]
    assert inserted(rig.run(MINIMAL, "INSERT INTO t (id) VALUES (6)")) == [(6, 9, None)]
    assert not rig.run("ALTER TABLE t ALTER n SET DEFAULT 10")
    assert inserted(rig.run(MINIMAL, "INSERT INTO t (id) VALUES (7)")) == [(7, 10, None)]


@pytest.mark.parametrize(
    "later",
    [
        ("ALTER TABLE t ALTER n SET DEFAULT 8", "UPDATE t SET n = 9"),
        ("ALTER TABLE t ALTER n SET DEFAULT 8", "TRUNCATE t", "INSERT INTO t VALUES (2, 9, NULL)"),
        ("ALTER TABLE t DROP n, ADD n INT NOT NULL DEFAULT 8",),
        ("RENAME TABLE t TO old", "CREATE TABLE t LIKE old", "INSERT INTO t VALUES (2, 9, NULL)"),
    ],
    ids=["updated", "truncated", "dropped", "renamed"],
)
def test_a_default_that_is_lost_is_not_guessed(database, follow, later):
    rig = follow(*TABLE)
    database.execute(MINIMAL, "INSERT INTO t (id, v) VALUES (2, 'b')", *later)
    first, *_ = rig.drain()
    assert isinstance(first, UnloggedChange)
    assert "the column n," in first.reason


def test_a_virtual_column_is_no_constant(database, follow):
    """MySQL logs it, and MariaDB does not."""
    rig = follow("CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 7, twice INT AS (id * 2))")
    events = rig.run(MINIMAL, "INSERT INTO t (id) VALUES (1), (2)")
    if is_mariadb(database):
        assert ["the column twice," in event.reason for event in events] == [True]
    else:
        assert inserted(events) == [(1, 7, 2), (2, 7, 4)]


def test_other_changes_of_the_table_do_not_matter(database, follow):
    rig = follow("CREATE TABLE t (n INT DEFAULT 7, m INT)")
    database.execute(MINIMAL, "INSERT INTO t () VALUES ()", "ALTER TABLE t ADD later INT, ADD INDEX (n)")
    rows, change = rig.drain()
    assert (type(rows), type(change)) == (RowChanges, SchemaChange)
    assert list(rows_of(rows.rows)) == [(7, None)]


def test_the_source_is_asked_only_once(follow, monkeypatch):
    rig = follow(*TABLE)
    rig.run(MINIMAL, "INSERT INTO t (id) VALUES (2)")
    rig.database.execute(MINIMAL, "INSERT INTO t (id) VALUES (3)")
    head = rig.source.head()
    monkeypatch.setattr(rig.source, "head", lambda: head)
    monkeypatch.delattr(Session, "rows")
    assert inserted(rig.drain()) == [(3, 7, None)]
