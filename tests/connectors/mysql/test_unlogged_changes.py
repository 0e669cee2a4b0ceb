"""Whatever changes a table without whole row images is reported, for just the tables that it may concern."""

import pytest

from tailrace.stream.messages import INSERT, RowChanges, UnloggedChange
from tests.connectors.mysql.rig import BOTH, cascaded, images, unexplained

pytestmark = pytest.mark.parametrize("database", BOTH, indirect=True)

TABLES = (
    "CREATE TABLE t (id INT PRIMARY KEY, v TEXT)",
    "CREATE TABLE bystander (id INT PRIMARY KEY)",
    "INSERT INTO t VALUES (1, 'a')",
)
FAMILY = (
    "CREATE TABLE parent (id INT PRIMARY KEY, code VARCHAR(9) UNIQUE, note TEXT)",
    "CREATE TABLE child (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE)",
    "CREATE TABLE toy (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES child (id) ON DELETE SET NULL)",
    "CREATE TABLE part (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES toy (id) ON DELETE CASCADE)",
    "CREATE TABLE label (Code VARCHAR(9) PRIMARY KEY, FOREIGN KEY (code) REFERENCES parent (CODE) ON UPDATE CASCADE)",
    "CREATE TABLE plain (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES parent (id))",
    "INSERT INTO parent VALUES (1, 'a', ''), (2, 'b', ''), (3, 'c', ''), (4, 'd', ''), (5, 'e', '')",
)


def unlogged(statement):
    return "SET sql_log_bin = OFF", statement, "SET sql_log_bin = ON"


def test_ddl(follow):
    rig = follow(
        *TABLES,
        "CREATE TABLE by_index (u INT NOT NULL, UNIQUE KEY uk (u))",
        "CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2",
    )
    for statement, concerned in (
        ("ALTER TABLE t ADD INDEX i (v(3)), COMMENT 'x, DROP v', ALTER id SET DEFAULT 1", set()),
        ("DROP INDEX i ON t", set()),
        ("CREATE TABLE IF NOT EXISTS t (id INT)", set()),
        ("CREATE TABLE copied AS SELECT * FROM t", set()),
        ("CREATE VIEW seen AS SELECT * FROM t", set()),
        ("CREATE PROCEDURE wipe() DELETE FROM t", set()),
        ("OPTIMIZE TABLE t", set()),
        ("ALTER TABLE t /*!99999 DROP v, */ COMMENT ''", set()),
        ("ALTER TABLE t COMMENT '' /*!50000 , ADD w INT DEFAULT (id + 7) */", {"t"}),
        ("ALTER TABLE by_index DROP INDEX uk", {"by_index"}),
        ("ALTER TABLE parts TRUNCATE PARTITION p0", {"parts"}),
        ("ALTER TABLE parts EXCHANGE PARTITION p1 WITH TABLE bystander", {"parts", "bystander"}),
        ("RENAME TABLE t TO old, copied TO t", {"t"}),
        ("DROP TABLE old, parts", {"parts"}),
        (f"DROP DATABASE {rig.database.name}", {"t", "bystander", "by_index", "parts"}),
    ):
        assert unexplained(rig.run(statement)) == concerned, statement


def test_rows_that_fit_go_on_after_rows_that_do_not(follow):
    events = follow(*TABLES).run(
        *unlogged("ALTER TABLE t ADD w INT"),
        "INSERT INTO t VALUES (2, 'wider', 0)",
        *unlogged("ALTER TABLE t DROP w, MODIFY v VARCHAR(9) CHARACTER SET latin1"),
        "INSERT INTO t VALUES (3, 'é')",
        *unlogged("ALTER TABLE t MODIFY id INT UNSIGNED"),
        "INSERT INTO t VALUES (4, 'unsigned')",
    )
    assert [type(event) for event in events] == [UnloggedChange, RowChanges, UnloggedChange]
    assert images(events) == [(INSERT, 3, "é")]
    assert len({event.transaction for event in events if isinstance(event, UnloggedChange)}) == 2


def test_statement_format_concerns_its_table_and_quotes_nothing(follow):
    rig = follow(*TABLES)
    events = rig.run("SET binlog_format = STATEMENT, @v = 'x'", "UPDATE t SET v = CONCAT('canary', @v, RAND())")
    assert unexplained(events) == {"t"}
    assert "canary" not in repr(events)
    shadowed = ("SET binlog_format = STATEMENT", "CREATE TEMPORARY TABLE t (id INT)", "TRUNCATE t")
    assert [(type(event), event.table) for event in rig.run(*shadowed)] == [(UnloggedChange, "t")]


def test_rows_without_names(database, follow):
    rig = follow(*TABLES)
    try:
        (event,) = rig.run("SET GLOBAL binlog_row_metadata = MINIMAL", "INSERT INTO t VALUES (5, 'e')")
    finally:
        database.execute("SET GLOBAL binlog_row_metadata = FULL")
    assert "binlog_row_metadata" in event.reason


@pytest.mark.parametrize("left_out", [set(), {"parent", "child"}], ids=["mirrored", "unmirrored"])
def test_foreign_key_actions(follow, left_out):
    rig = follow(*FAMILY, selects=lambda name: name not in left_out)
    for statements, concerned in (
        (["INSERT INTO parent VALUES (6, 'f', '')", "UPDATE parent SET note = 'n', id = id + 10"], set()),
        (["UPDATE parent SET code = 'A' WHERE id = 11"], {"label"}),
        (["DELETE FROM parent WHERE id = 12"], {"child", "toy"}),
        (["SET foreign_key_checks = 0", "DELETE FROM parent WHERE id = 13"], set()),
        (["ALTER TABLE parent ADD first_now INT FIRST", "UPDATE parent SET first_now = 1"], set()),
        (["SET binlog_row_image = MINIMAL", "UPDATE parent SET code = NULL WHERE id = 14"], {"label"}),
        (["ALTER TABLE child DROP FOREIGN KEY child_ibfk_1"], set()),
        (["DELETE FROM parent WHERE id = 15"], set()),
    ):
        events = rig.run(*statements)
        assert unexplained(events) | cascaded(events) == concerned - left_out, statements


def test_an_action_keeps_its_place_and_crosses_databases(database, follow):
    with database.server.database() as other:
        other.execute(*FAMILY[:2], FAMILY[-1])
        key = f"FOREIGN KEY (up) REFERENCES {other.name}.child (id) ON DELETE CASCADE"
        rig = follow(f"CREATE TABLE t (id INT PRIMARY KEY, up INT, {key})")
        deletion = f"DELETE FROM {other.name}.parent WHERE id < 3"
        events = rig.run("INSERT INTO t VALUES (1, NULL)", deletion, "INSERT INTO t VALUES (2, NULL)")
    assert [type(event) for event in events] == [RowChanges, UnloggedChange, RowChanges]
