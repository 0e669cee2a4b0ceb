"""MariaDB's own DDL is followed, or reported where the rows do not follow from it."""

import pymysql
import pytest

from tests.connectors.mysql import test_alterations
from tests.connectors.mysql.rig import unexplained
from tests.connectors.mysql.test_alterations import TABLE, reasons
from tests.connectors.mysql.test_foreign_keys import ADD, DROP, FAMILY, late_or_live, run

FOLLOWED = (
    "ALTER TABLE t ADD COLUMN IF NOT EXISTS c INT, ADD IF NOT EXISTS a TEXT NOT NULL, ADD IF NOT EXISTS c DATE",
    "ALTER TABLE t ADD IF NOT EXISTS (b INT, d JSON, u UUID, i INET6), ADD INDEX IF NOT EXISTS k (a)",
    "ALTER TABLE t DROP COLUMN IF EXISTS d, DROP IF EXISTS absent, DROP INDEX IF EXISTS absent",
    "ALTER TABLE t DROP c, ADD IF NOT EXISTS c BIGINT",
    "ALTER TABLE t MODIFY IF EXISTS a BIGINT, MODIFY COLUMN IF EXISTS absent INT, CHANGE IF EXISTS other x INT",
    "ALTER TABLE t CHANGE COLUMN IF EXISTS u v UUID, RENAME COLUMN IF EXISTS i TO j, RENAME COLUMN IF EXISTS x TO y",
    "ALTER TABLE t ALTER COLUMN IF EXISTS a SET DEFAULT 1, ALTER IF EXISTS absent DROP DEFAULT",
    "ALTER TABLE t ADD e INT /*M!100000 , ADD f INT */ /*M!999999 , DROP a */ /*!80000 , DROP b */ /*!100100 ,DROP j*/",
    "ALTER ONLINE TABLE IF EXISTS t WAIT 5 ADD g VARCHAR(200) COMPRESSED = zlib CHARSET latin1",
    "SET STATEMENT lock_wait_timeout = 9, max_statement_time = 99 FOR ALTER TABLE t NOWAIT DROP e, ALGORITHM = NOCOPY",
    "ALTER TABLE t MODIFY b VARCHAR(300) COMPRESSED, ADD h TEXT COLLATE uca1400_ai_ci, ADD `at` TIMESTAMP",
    "ALTER TABLE t ALTER INDEX k IGNORED, CHARSET utf16 COLLATE uca1400_as_cs",
    "CREATE OR REPLACE INDEX k USING BTREE ON t (f)",
    "DROP INDEX IF EXISTS k ON t NOWAIT",
    "CREATE SEQUENCE numbers",
    "ALTER SEQUENCE numbers RESTART 5",
    "CREATE OR REPLACE VIEW seen AS SELECT id FROM t",
    "RENAME TABLE IF EXISTS t WAIT 1 TO moved, absent TO other",
    "ALTER TABLE moved RENAME t",
)


@pytest.mark.parametrize("two_phase", ["OFF", "ON"])
def test_followed_without_a_reread(database, follow, set_globally, two_phase):
    set_globally("log_bin_compress", two_phase)
    set_globally("log_bin_compress_min_len", 10)
    rig = follow(*TABLE)
    for statement in FOLLOWED:
        table = "moved" if "TO moved" in statement else "t"
        database.execute(f"SET binlog_alter_two_phase = {two_phase}", statement, f"UPDATE {table} SET a = a + 1")
        rig.assert_followed(statement)


def test_a_two_phase_alter_that_fails_changes_nothing(database, follow):
    rig = follow(*TABLE)
    before = rig.position
    with pytest.raises(pymysql.MySQLError):
        database.execute("SET binlog_alter_two_phase = ON", "ALTER TABLE t DROP b, MODIFY a INT NOT NULL")
    assert rig.drain() == []
    assert rig.position.next_offset("0-1") == before.next_offset("0-1") + 2


def test_every_spelling_of_a_type(database, follow):
    rig = follow(*TABLE)
    listed = test_alterations.TYPES.replace(" SRID 4326", "").replace(" COLUMN_FORMAT FIXED", "")
    types = [kind for line in listed.strip().splitlines() for kind in line.split(";")]
    database.execute("ALTER TABLE t " + ", ".join(f"ADD c{number} {kind}" for number, kind in enumerate(types)))
    database.execute("INSERT INTO t (id) VALUES (3)")
    rig.assert_followed()


@pytest.mark.parametrize(
    "statements",
    [
        ["ALTER IGNORE TABLE t ADD UNIQUE (b)"],
        ["CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9))"],
        ["CREATE OR REPLACE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9)) SELECT 1 AS id"],
        ["CREATE OR REPLACE SEQUENCE t"],
        ["CREATE OR REPLACE DATABASE {database}"],
        ["ALTER TABLE t MODIFY b UUID"],
        ["SET sql_mode = ORACLE", "ALTER TABLE t ADD d DATE"],
        ["SET sql_mode = MSSQL", "TRUNCATE [t]"],
        ["SET explicit_defaults_for_timestamp = OFF", "ALTER TABLE t ADD at TIMESTAMP"],
        ["SET STATEMENT sql_mode = 'ANSI_QUOTES' FOR ALTER TABLE t ADD d INT"],
        ["SET binlog_format = STATEMENT", "ANALYZE UPDATE t SET a = 1"],
        ["SET binlog_row_image = MINIMAL", "REPLACE INTO t (id) VALUES (1)"],
        [
            "CREATE TABLE parts (id INT PRIMARY KEY, a INT, b VARCHAR(9))"
            " PARTITION BY RANGE (id) (PARTITION p VALUES LESS THAN (0))",
            "ALTER TABLE parts CONVERT TABLE t TO PARTITION q VALUES LESS THAN MAXVALUE",
        ],
    ],
    ids=lambda statements: statements[-1],
)
def test_what_changes_rows_unseen_is_reported(database, follow, statements):
    rig = follow(*TABLE)
    filled = (statement.format(database=database.name) for statement in statements)
    assert reasons(rig.run("SET sql_mode = ''", *filled)).keys() == {"t"}


def test_generated_columns_follow_their_renamed_inputs(database, follow):
    rig = follow("CREATE TABLE t (a INT, b INT, total INT AS (a * 2))", "INSERT INTO t (a, b) VALUES (1, 2)")
    database.execute("ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a")
    database.execute("ALTER TABLE t RENAME COLUMN b TO é")
    rig.assert_followed()
    assert unexplained(rig.run("ALTER TABLE t RENAME COLUMN é TO c")) == {"t"}


@late_or_live
def test_a_parent_that_is_not_mirrored_has_its_children_reread_when_its_indexes_may_change(follow, is_late):
    rig = follow(*FAMILY, ADD.format("CASCADE"), selects=lambda name: name != "child")
    assert not run(rig, "ALTER TABLE child ADD note TEXT", is_late=is_late)
    for statement in ("ALTER TABLE child ADD KEY (other)", DROP):
        assert unexplained(run(rig, statement, is_late=is_late)) == {"toy"}
    assert not unexplained(rig.run("DELETE FROM parent WHERE id = 1"))


def test_a_replaced_key_index_is_reported(follow):
    rig = follow("CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, UNIQUE k (a))")
    assert unexplained(rig.run("CREATE OR REPLACE UNIQUE INDEX k ON t (b)")) == {"t"}
