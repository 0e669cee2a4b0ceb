"""DDL is followed without a re-read wherever the rows after it follow from those before."""

import contextlib

import pytest

from tailrace.errors import SourceRefused
from tailrace.stream.messages import INSERT, Blocked, ChangeBatch, SchemaChange, UnloggedChange
from testbed.servers.mysql import MySQL
from tests.connectors.mysql.rig import BOTH, BinlogRig, cascaded, images, unexplained

both = pytest.mark.parametrize("database", BOTH, indirect=True)

TABLE = ("CREATE TABLE t (id INT PRIMARY KEY, a INT, b VARCHAR(9))", "INSERT INTO t VALUES (1, 10, 'x'), (2, NULL, '')")
FAMILY = (
    "CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE, note INT)",
    "CREATE TABLE child (up INT PRIMARY KEY, FOREIGN KEY (up) REFERENCES parent (code) ON UPDATE CASCADE)",
    "INSERT INTO parent VALUES (1, 1, 0)",
    "INSERT INTO child VALUES (1)",
)

CLAUSES = (
    "ADD c INT",
    "ADD COLUMN d TEXT NULL DEFAULT NULL COMMENT 'a, DROP b' FIRST, ADD e DATE AFTER id, ALGORITHM = COPY, LOCK SHARED",
    "ADD (f JSON, `g``h` BLOB, INDEX (a), é TIMESTAMP(3) ON UPDATE NOW(3)) /* , DROP a */ -- , DROP b",
    "DROP COLUMN d, DROP `g``h`, DROP É /*!99999 , DROP a */ /*!80000 , DROP f */",
    "RENAME COLUMN a TO b, RENAME COLUMN b TO a",
    "CHANGE a b VARCHAR(20) FIRST, CHANGE COLUMN b a BIGINT DEFAULT -1.5e+3 AFTER c",
    "CHANGE id Number BIGINT AFTER a, MODIFY c INT AFTER number, ADD z INT AFTER c, MODIFY e DATE FIRST",
    "MODIFY NUMBER BIGINT NOT NULL INVISIBLE",
    "ALTER number SET VISIBLE, ALTER COLUMN a SET DEFAULT (1 + 2), ALTER c DROP DEFAULT",
    "DROP a, ADD a BIGINT AFTER b",
    "ADD UNIQUE KEY u (b, c) USING BTREE, ADD CONSTRAINT k CHECK (z IN (1, 2)), COMMENT 'it''s' AUTO_INCREMENT = 5",
    "RENAME INDEX u TO v, DROP CHECK k, ENGINE = InnoDB ROW_FORMAT = COMPACT, STATS_PERSISTENT = 1",
    "DROP KEY v, FORCE, MODIFY z INT CONSTRAINT CHECK (z > 0) NOT ENFORCED",
    "DEFAULT CHARACTER SET latin1, ADD west TEXT, MODIFY b VARCHAR(30) CHARSET utf8mb4 DEFAULT _utf8mb4'a' 'b'",
    "MODIFY west MEDIUMTEXT, COLLATE latin1_bin",
    "CHARSET = latin1",
    "CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
    "CHARSET binary, ADD raw VARCHAR(3), ADD pick ENUM('a')",
    "CHARSET utf8 PARTITION BY HASH (number) PARTITIONS 2",
    "ADD PARTITION PARTITIONS 2",
    "COALESCE PARTITION 1",
    "ADD y INT PARTITION BY RANGE (number) (PARTITION p VALUES LESS THAN (2), PARTITION q VALUES LESS THAN (9))",
    "ALGORITHM = INPLACE, REORGANIZE PARTITION p, q INTO (PARTITION r VALUES LESS THAN MAXVALUE)",
    "REBUILD PARTITION ALL",
    "REMOVE PARTITIONING",
)
TYPES = """
    BOOL; INT1 UNSIGNED; INT2; MIDDLEINT; INTEGER(4) ZEROFILL; INT8 UNSIGNED; DEC; NUMERIC(7); FIXED(50, 3) ZEROFILL
    DECIMAL(0); FLOAT; FLOAT(24); FLOAT(25); FLOAT(7, 2) UNSIGNED; REAL; DOUBLE PRECISION(9, 1); BIT; BIT(64); YEAR(4)
    TIME; TIME(3); DATETIME(0); TIMESTAMP; CHAR; CHAR(0); CHARACTER VARYING(3); NCHAR(2); NATIONAL VARCHAR(4) BINARY
    VARCHAR(3) ASCII; CHAR(3) UNICODE; CHAR(2) BYTE; CHAR(2) BINARY; VARCHAR(3) CHARACTER SET 'utf8' COLLATE utf8_bin
    TINYTEXT COLLATE latin1_german1_ci; TEXT(63); TEXT(64); TEXT CHARSET binary; BLOB(70000); LONG; LONG VARBINARY
    BINARY; VARBINARY(3); LONGBLOB; JSON; POINT SRID 4326; GEOMETRYCOLLECTION; SET('a', "b") CHARSET latin1
    ENUM('it''s', 'a\\\\b', 'line\\n', 'é,高😀', 'pad  ', '', '\\%\\t"'); INT UNIQUE COLUMN_FORMAT FIXED
"""
WIDENINGS = (
    ("TINYINT", "-128", "INT"),
    ("INT UNSIGNED NOT NULL", "4294967295", "BIGINT"),
    ("MEDIUMINT", "-8388608", "INT(3)"),
    ("INT UNSIGNED", "7", "BIGINT ZEROFILL"),
    ("BIGINT UNSIGNED", "18446744073709551615", "DECIMAL(22, 2)"),
    ("INT", "-2147483648", "DOUBLE"),
    ("DECIMAL(5, 2)", "-999.99", "DECIMAL(38, 10)"),
    ("DECIMAL(40, 2)", "1.5", "DECIMAL(65, 2)"),
    ("FLOAT", "0.1", "DOUBLE"),
    ("FLOAT(7, 3)", "0.123", "DOUBLE"),
    ("DOUBLE(7, 3)", "0.123", "DOUBLE"),
    ("BIT(7)", "127", "BIT(64)"),
    ("BIT(8)", "255", "BIT(9)"),
    ("DATE", "'2024-02-29'", "DATETIME(3)"),
    ("DATETIME(1)", "'2024-02-29 23:59:59.9'", "DATETIME(6)"),
    ("TIMESTAMP", "'2024-10-27 02:30:00'", "TIMESTAMP(6)"),
    ("CHAR(3)", "' a'", "CHAR(9)"),
    ("CHAR(3)", "'a'", "VARCHAR(3)"),
    ("CHAR(3)", "'a'", "TEXT"),
    ("VARCHAR(3)", "'😀  '", "VARCHAR(300) COLLATE utf8mb4_bin"),
    ("VARCHAR(63)", "CONCAT(REPEAT('😀', 62), ' ')", "TINYTEXT"),
    ("TINYTEXT", "CONCAT(REPEAT('a', 254), ' ')", "VARCHAR(255)"),
    ("TINYTEXT CHARSET latin1", "REPEAT('€', 255)", "TEXT"),
    ("VARCHAR(3) CHARSET latin1", "_latin1 X'81FF20'", "VARCHAR(3)"),
    ("TEXT CHARSET utf8mb3", "'高'", "TEXT"),
    ("VARBINARY(3)", "X'610020'", "BLOB"),
    ("ENUM('b', 'é')", "'é'", "ENUM('b', 'é', 'a')"),
    ("ENUM('b', 'é') CHARSET latin1", "'é'", "ENUM('b', 'é', '高')"),
    ("SET('b', 'a')", "'a,b'", "SET('b', 'a', 'c', 'd', 'e', 'f', 'g', 'h', 'i')"),
)
RETYPINGS = (
    ("BIGINT", "INT"),
    ("INT", "MEDIUMINT"),
    ("INT", "BIGINT UNSIGNED"),
    ("MEDIUMINT UNSIGNED", "MEDIUMINT"),
    ("INT", "FLOAT"),
    ("INT", "VARCHAR(20)"),
    ("SMALLINT", "YEAR"),
    ("DECIMAL(5, 2)", "DECIMAL(9, 1)"),
    ("DECIMAL(38, 2)", "DECIMAL(39, 2)"),
    ("DECIMAL(40, 2)", "DECIMAL(50, 3)"),
    ("DECIMAL(40, 2) ZEROFILL", "DECIMAL(50, 2) ZEROFILL"),
    ("DOUBLE", "DOUBLE(9, 2)"),
    ("BIT(1)", "BIT(2)"),
    ("TIME", "TIME(3)"),
    ("DATETIME(3)", "DATETIME"),
    ("DATETIME", "TIMESTAMP"),
    ("VARCHAR(9)", "VARCHAR(8)"),
    ("VARCHAR(9)", "CHAR(20)"),
    ("VARCHAR(64)", "TINYTEXT"),
    ("BINARY(2)", "BINARY(3)"),
    ("TEXT CHARSET latin1", "TEXT"),
    ("VARCHAR(9)", "VARCHAR(20) CHARSET latin1"),
    ("TEXT", "JSON"),
    ("ENUM('a', 'b')", "ENUM('A', 'b', 'c')"),
    ("ENUM('a', 'A') COLLATE utf8mb4_bin", "ENUM('a', 'A')"),
    ("ENUM('😀')", "ENUM('?')"),
    ("SET('a', 'b')", "SET('b', 'a')"),
)


def reasons(events):
    assert not [event for event in events if isinstance(event, SchemaChange)]
    return {event.table: event.reason for event in events if isinstance(event, UnloggedChange)}


@both
@pytest.mark.sample("mysql")
def test_clauses(database, follow):
    rig = follow(*TABLE)
    for clauses in CLAUSES:
        database.execute(f"ALTER TABLE t {clauses}")
        rig.assert_followed(clauses)


@both
def test_every_spelling_of_a_type(database, follow):
    rig = follow(*TABLE)
    types = [kind for line in TYPES.strip().splitlines() for kind in line.split(";")]
    database.execute("ALTER TABLE t " + ", ".join(f"ADD c{number} {kind}" for number, kind in enumerate(types)))
    database.execute("INSERT INTO t (id) VALUES (3)")
    rig.assert_followed()
    assert "it's" not in rig.copies["t"].table.definition


@both
def test_widenings_keep_every_value(database, follow):
    olds, values, news = zip(*WIDENINGS, strict=True)
    columns = ", ".join(f"c{number} {kind}" for number, kind in enumerate(olds))
    insert = f"INSERT INTO t VALUES (%d, {', '.join(values)})"
    rig = follow(
        f"CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, {columns})",
        "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'",
        insert % 0,
        "INSERT INTO t (id) VALUES (1)",
    )
    clauses = ", ".join(f"MODIFY c{number} {kind}" for number, kind in enumerate(news))
    database.execute(
        "SET time_zone = '+02:00'", f"ALTER TABLE t MODIFY id BIGINT AUTO_INCREMENT, {clauses}", insert % 2
    )
    rig.assert_followed()


def test_other_retypings_are_unexplained(follow):
    rig = follow(*(f"CREATE TABLE t{number} (c {old})" for number, (old, _) in enumerate(RETYPINGS)))
    alters = (f"ALTER TABLE t{number} MODIFY c {new}" for number, (_, new) in enumerate(RETYPINGS))
    found = reasons(rig.run("SET sql_mode = ''", *alters))
    assert found.keys() == rig.copies.keys()
    assert all("may not keep every value" in reason for reason in found.values())


def test_what_cannot_be_derived_names_its_cause(follow):
    plain = "(id INT PRIMARY KEY, a INT, n INT NOT NULL, KEY (n))"
    by_index = "(id INT NOT NULL, a INT, UNIQUE KEY u (id))"
    listed = f"{plain} PARTITION BY LIST (id % 9) (PARTITION p VALUES IN (1, 2), PARTITION q VALUES IN (3))"
    generated = "(id INT PRIMARY KEY, d DECIMAL(5, 1), g TEXT AS (CONCAT(d)) STORED)"
    cases = (
        (plain, "ADD c INT DEFAULT (a + 7)", "column c, whose default"),
        (plain, "ADD c SERIAL", "AUTO_INCREMENT column c"),
        (plain, "ADD c INT AS (a + 1)", "generated column c"),
        ("(id INT PRIMARY KEY, a TIMESTAMP NULL)", "MODIFY a TIMESTAMP NOT NULL", "column a NOT NULL"),
        (plain, "MODIFY n INT NOT NULL AUTO_INCREMENT", "AUTO_INCREMENT"),
        (plain, "DROP id", "key"),
        (plain, "DROP PRIMARY KEY, ADD PRIMARY KEY (n)", "key"),
        (plain, "DROP INDEX `primary`", "key"),
        (plain, "COMMENT 'x' ENGINE = MyISAM", "engine"),
        (plain, "DISCARD TABLESPACE", "not known"),
        (by_index, "DROP INDEX U", "key"),
        (by_index, "MODIFY id INT", "key"),
        (by_index, "RENAME COLUMN id TO old, ADD id INT FIRST", "key"),
        (by_index, "MODIFY a INT PRIMARY KEY", "key"),
        ("(id VARCHAR(9) PRIMARY KEY)", "MODIFY id VARCHAR(9) COLLATE utf8mb4_bin", "collation"),
        ("(id INT PRIMARY KEY, a TEXT)", "CONVERT TO CHARACTER SET latin1", "may not keep"),
        (listed, "DROP PARTITION p", "DROP PARTITION"),
        (listed, "TRUNCATE PARTITION p, q", "TRUNCATE PARTITION"),
        (listed, "REORGANIZE PARTITION p INTO (PARTITION p VALUES IN (1))", "REORGANIZE PARTITION"),
        (generated, "MODIFY d DECIMAL(6, 2)", "generated"),
        (generated, "MODIFY g TEXT AS (CONCAT(d, 'x')) STORED", "generated"),
    )
    rig = follow(*(f"CREATE TABLE t{number} {table}" for number, (table, _, _) in enumerate(cases)))
    found = reasons(rig.run(*(f"ALTER TABLE t{number} {clauses}" for number, (_, clauses, _) in enumerate(cases))))
    for number, (_, clauses, cause) in enumerate(cases):
        assert cause in found.get(f"t{number}", ""), clauses
    assert "could not be followed" in reasons(rig.run("ALTER TABLE t0 ADD later INT"))["t0"]


def test_the_sessions_settings_count(database, follow):
    names = ("quoted", "stamped", "padded", "shadowed")
    rig = follow(*(f"CREATE TABLE {name} (id INT PRIMARY KEY, c CHAR(3))" for name in names))
    database.execute(
        "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', default_collation_for_utf8mb4 = utf8mb4_general_ci",
        "USE mysql",
        f"""ALTER TABLE "{database.name}"."quoted" ADD "a""b" REAL, ADD e ENUM('\\') CHARSET utf8mb4""",
    )
    rig.assert_followed()
    events = rig.run(
        "SET explicit_defaults_for_timestamp = OFF, sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'",
        "ALTER TABLE stamped ADD t TIMESTAMP",
        "ALTER TABLE padded MODIFY c VARCHAR(9)",
        "SET binlog_format = STATEMENT",
        "CREATE TEMPORARY TABLE shadowed (id INT, c INT)",
        "ALTER TABLE shadowed DROP c",
    )
    assert reasons(events).keys() == {"stamped", "padded", "shadowed"}


def test_other_keys_and_generated_columns(database, follow):
    rig = follow(
        "CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, n INT, g INT AS (n + 1), UNIQUE KEY u (a), UNIQUE KEY v (b))",
        "CREATE TABLE bag (a INT, b INT)",
        "INSERT INTO t (a, b, n) VALUES (1, 2, 3)",
        "INSERT INTO bag VALUES (1, 1), (1, 2), (1, 2)",
    )
    for statement in (
        "DROP INDEX v ON t",
        "ALTER TABLE t RENAME INDEX u TO w, CHANGE a c BIGINT NOT NULL, RENAME COLUMN g TO h",
        "ALTER TABLE t DROP h",
        "ALTER TABLE t MODIFY n BIGINT",
        "ALTER TABLE bag DROP b",
    ):
        database.execute(statement)
        rig.assert_followed(statement)
    assert reasons(rig.run("DROP INDEX w ON t")).keys() == {"t"}


def test_ddl_that_changes_no_definition_is_silent(follow):
    statements = ("CREATE INDEX i ON t (a)", "DROP INDEX i ON t", "OPTIMIZE TABLE t", "ANALYZE TABLE t")
    assert follow(*TABLE).run(*statements, "ALTER TABLE t MODIFY a INT(5) DEFAULT 3 COMMENT 'x' INVISIBLE") == []


@both
def test_no_position_holds_ddl_before_its_alteration(database, follow):
    rig = follow(*TABLE)
    database.execute("INSERT INTO t VALUES (3, 3, '')")
    before = rig.source.head()
    database.execute("ALTER TABLE t DROP b, ADD b VARCHAR(9)")
    after = rig.source.head()
    database.execute("INSERT INTO t VALUES (4, 4, '')")
    rig.reopen()
    batches = []
    while isinstance(message := rig.reader.read(0.5), ChangeBatch):
        batches.append(message)
        assert before.includes(message.position)
    assert images([event for batch in batches for event in batch.events]) == [(INSERT, 3, 3, "")]
    assert (batches[-1].position, message.position) == (before, after)
    assert (message.table, message.columns) == (message.earlier, {"id": "id", "a": "a"})


@both
def test_ddl_that_a_copy_reflects_is_not_applied_again(database, follow):
    rig = follow(*TABLE, "CREATE TABLE behind (id INT PRIMARY KEY)")
    database.execute(
        "INSERT INTO t VALUES (3, 3, 'narrow')",
        "ALTER TABLE t RENAME COLUMN a TO b, RENAME COLUMN b TO a, ADD c INT NOT NULL",
        "ALTER TABLE t DROP b, ADD b INT",
        "INSERT INTO t VALUES (4, 'wide', 4, 4)",
        "ALTER TABLE behind ADD a INT",
    )
    rig.copies |= rig.read([rig.copies["t"].table])
    database.execute("ALTER TABLE t ADD d INT", "INSERT INTO t (id, c) VALUES (5, 5)")
    rig.reopen()
    rig.assert_followed()


def test_a_change_outside_the_log_is_caught(follow):
    hidden = ("SET sql_log_bin = OFF", "ALTER TABLE t ADD hidden INT", "SET sql_log_bin = ON")
    events = follow(*TABLE).run(*hidden, "ALTER TABLE t DROP a", "INSERT INTO t (id) VALUES (3)")
    assert [type(event) for event in events] == [SchemaChange, UnloggedChange]


@both
def test_renamed_tables(database, follow):
    rig = follow(*TABLE, "CREATE TABLE other (id INT PRIMARY KEY)")
    database.execute(
        "RENAME TABLE t TO passing, other TO `o 2`, passing TO u",
        "INSERT INTO u VALUES (3, 3, '')",
        f"ALTER TABLE u ADD c INT, RENAME TO {database.name}.T",
        "INSERT INTO T VALUES (4, 4, '', 4)",
        "ALTER TABLE T RENAME T",
        "INSERT INTO `o 2` VALUES (1)",
    )
    rig.assert_followed()
    assert rig.copies.keys() == {"T", "o 2"}


class CaseBlindMySQL(MySQL):
    def _command(self, *flags):
        return super()._command("--lower-case-table-names=1", *flags)


@pytest.mark.slow
def test_a_server_that_ignores_case():
    with CaseBlindMySQL() as server, server.database() as database, contextlib.closing(BinlogRig(database)) as rig:
        database.execute(*TABLE)
        rig.start()
        database.execute(
            f"ALTER TABLE {database.name.upper()}.T ADD c INT",
            f"RENAME TABLE T TO {database.name.upper()}.Upper",
            "ALTER TABLE UPPER DROP a",
            "INSERT INTO uPPer VALUES (3, '', 3)",
        )
        rig.assert_followed()
        assert rig.copies.keys() == {"upper"}


def test_renamings_that_need_a_reread(database, follow):
    names = ("blue", "green", "live", "_live_gho", "leaves", "emigrates", "dropped", "heir", "slow", "_slow_gho")
    rig = follow(*(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in names), selects=lambda name: name != "out")
    with database.server.database() as other:
        events = rig.run(
            "RENAME TABLE blue TO spare, green TO blue, spare TO green",
            "RENAME /* gh-ost */ TABLE live TO _live_del, _live_gho TO live",
            "ALTER TABLE slow RENAME _slow_del",
            "ALTER TABLE _slow_gho RENAME slow",
            "RENAME TABLE leaves TO `out`",
            f"ALTER TABLE emigrates RENAME {other.name}.abroad",
            "DROP TABLE dropped",
            "RENAME TABLE heir TO dropped",
        )
    assert reasons(events).keys() == set(names)


@both
def test_foreign_keys_follow_renamings(follow):
    rig = follow(*FAMILY)
    for number, (statement, update) in enumerate(
        (
            ("RENAME TABLE parent TO mother", "UPDATE mother SET code"),
            ("RENAME TABLE child TO son", "UPDATE mother SET code"),
            ("ALTER TABLE mother RENAME COLUMN code TO note, RENAME COLUMN note TO code", "UPDATE mother SET note"),
        )
    ):
        rig.apply(rig.run(statement))
        assert {event.table for event in rig.run(f"{update} = {number + 2}")} == rig.copies.keys(), statement
    assert {event.table for event in rig.run("UPDATE mother SET code = 9")} == {"mother"}


@pytest.mark.parametrize(
    "renaming",
    [
        "RENAME TABLE parent TO mother",
        "RENAME TABLE child TO son",
        "ALTER TABLE parent RENAME COLUMN code TO note, RENAME COLUMN note TO code",
    ],
)
def test_actions_before_a_renaming_are_not_lost_on_a_late_reader(database, follow, renaming):
    rig = follow(*FAMILY)
    database.execute("UPDATE parent SET code = 2", renaming)
    rig.reopen()
    events = rig.drain()
    assert (unexplained(events), cascaded(events)) == (set(), {"child"})
    assert isinstance(events[-1], SchemaChange)


def test_only_a_table_that_is_gone_counts_as_dropped(database, follow, user):
    names = ("kept", "dropped", "revoked", "viewed")
    database.execute(*(f"CREATE TABLE {name} (id INT PRIMARY KEY)" for name in names))
    url = user("REPLICATION SLAVE, REPLICATION CLIENT ON *.*", *(f"SELECT ON DB.{name}" for name in names))
    rig = follow(url=url)
    account = url.split("//")[1].split(":")[0]
    known = {name: copy.table for name, copy in rig.copies.items()}
    database.execute(
        "DROP TABLE dropped, viewed", "CREATE VIEW viewed AS SELECT 1", f"REVOKE SELECT ON revoked FROM {account}"
    )
    kept, revoked, viewed = rig.source.discover(known)
    assert kept is known["kept"]
    assert (type(revoked), revoked.table, "GRANT SELECT" in revoked.remedy) == (Blocked, "revoked", True)
    assert (type(viewed), viewed.table, "view" in viewed.reason) == (Blocked, "viewed", True)

    database.execute(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account}")
    with pytest.raises(SourceRefused, match="lacks the SELECT privilege"):
        rig.source.discover(known)
    database.execute(f"DROP DATABASE {database.name}")
    with contextlib.closing(BinlogRig(database)) as root, pytest.raises(SourceRefused, match="no database"):
        root.source.discover(known)
