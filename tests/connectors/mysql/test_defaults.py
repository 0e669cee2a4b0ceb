"""A column that is added with a constant gets exactly the value that the server stored, or else causes a re-read."""

import itertools
import random

import pymysql
import pytest

from tailrace.stream.messages import SchemaChange, UnloggedChange
from testbed.compare import assert_same_rows
from tests.connectors.mysql.rig import BOTH, unexplained

TABLE = ("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
ROUTINE = r"""
    BOOL DEFAULT FALSE NOT NULL; BOOL DEFAULT b'1' NOT NULL; TINYINT(1) NOT NULL DEFAULT '0'; INT DEFAULT -5
    INT DEFAULT (7); BIGINT UNSIGNED DEFAULT 18446744073709551615; BIGINT DEFAULT -9223372036854775808
    INT DEFAULT 2.5; INT DEFAULT 1e3; DECIMAL(10, 2) DEFAULT '0.00'; DECIMAL(5, 1) DEFAULT -1.25
    DECIMAL(50, 3) DEFAULT .5; DECIMAL(40, 1) ZEROFILL DEFAULT 3; FLOAT DEFAULT 0.1
    DOUBLE PRECISION DEFAULT 0.0e0 NOT NULL; DOUBLE DEFAULT -1.5e-300; FLOAT(7, 2) DEFAULT 1.005; BIT DEFAULT 1
    BIT(64) DEFAULT 0xFFFFFFFFFFFFFFFF; BIT(9) DEFAULT b'100000001'; YEAR DEFAULT 2024; YEAR DEFAULT '1999'
    VARCHAR(9) DEFAULT '' NOT NULL; VARCHAR(9) DEFAULT 'it''s\n\\'; VARCHAR(9) DEFAULT "é高😀 "
    CHAR(5) DEFAULT ' a  '; VARCHAR(9) DEFAULT 'a' 'b'; VARCHAR(9) DEFAULT 1.50; VARCHAR(9) DEFAULT N'é'
    VARCHAR(9) DEFAULT _latin1'é'; VARCHAR(9) CHARSET latin1 DEFAULT '€'; CHAR(3) CHARSET utf16 DEFAULT '😀'
    VARCHAR(3) CHARSET sjis DEFAULT '高'; VARCHAR(3) CHARSET latin1 DEFAULT X'E9'; BINARY(4) DEFAULT 'é'
    VARBINARY(4) DEFAULT 0x00FF; BLOB DEFAULT (X'00FF'); VARBINARY(4) DEFAULT _binary'' NOT NULL
    LONGTEXT DEFAULT ('text') NOT NULL; JSON DEFAULT ('{"b":1, "a":[]}'); JSON DEFAULT (JSON_OBJECT())
    JSON NOT NULL DEFAULT (JSON_ARRAY()); ENUM('a', 'é') DEFAULT 'é'; ENUM('new', 'old') NOT NULL DEFAULT 'OLD'
    SET('a', 'b', 'c') DEFAULT 'c,a'; SET('a') DEFAULT ''; DATE DEFAULT '2024-02-29'; DATE DEFAULT 20240229
    DATE DEFAULT (DATE '2024-02-29'); DATETIME DEFAULT '2024-02-29'
    DATETIME(6) DEFAULT '2024-02-29 01:02:03.000456' NOT NULL; DATETIME(1) DEFAULT '2024-12-31 23:59:59.96'
    TIMESTAMP NULL DEFAULT '2024-10-27 02:30:00'; TIMESTAMP(3) NOT NULL DEFAULT '2001-02-03 04:05:06.7'
    TIME DEFAULT '09:30'; TIME(2) DEFAULT '-100:00:59.999'
    DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP; DATETIME(6) NOT NULL DEFAULT NOW(6)
    TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP; TIMESTAMP(3) NULL DEFAULT NOW(3)
    DATETIME(6) DEFAULT (CURRENT_TIMESTAMP(6)) NOT NULL; INT DEFAULT (NULL); INT NOT NULL
    BIGINT UNSIGNED NOT NULL; DECIMAL(45, 2) NOT NULL; DECIMAL(5, 2) NOT NULL; FLOAT NOT NULL; BIT NOT NULL
    YEAR NOT NULL; CHAR(2) NOT NULL; BINARY(2) NOT NULL; TEXT NOT NULL; BLOB NOT NULL; ENUM('é', 'b') NOT NULL
    SET('a') NOT NULL; TIME(3) NOT NULL
"""
TYPES = r"""
    TINYINT; INT UNSIGNED; BIGINT; BIGINT UNSIGNED; DECIMAL(4, 1); DECIMAL(38, 10); DECIMAL(65, 30) ZEROFILL
    FLOAT; FLOAT(5, 1); DOUBLE; DOUBLE(20, 3); BIT(1); BIT(16); YEAR; DATE; DATETIME; DATETIME(3); TIMESTAMP
    TIMESTAMP(6); TIME; TIME(1); CHAR(4); VARCHAR(30); VARCHAR(30) CHARSET latin1; CHAR(9) CHARSET ucs2
    VARCHAR(9) CHARSET cp932; BINARY(4); VARBINARY(30); TINYTEXT; TEXT CHARSET latin1; BLOB; JSON
    ENUM('1', 'a', 'é', ''); SET('a', 'A', '0') COLLATE utf8mb4_bin; ENUM('ß', 'e', 'a') CHARSET latin1; POINT
    UUID; INET6
"""
LITERALS = r"""
    0; 1; -1; +2; 007; 127.5; -0.04; -0; 2.5; 2.5e0; 1.e2; 0.15; 16777217; 1e-50; 9007199254740993; 1999; 69; TRUE
    NULL; 18446744073709551615; '0'; '1'; ' 1 '; '-2.5'; '1e2'; '0000'; '1x'; ''; 'a'; 'A,a'; 'a   '; 'é'; 'É'
    'ss'; '😀'; '¥'; '\0\\'; 'it''s'; '?'; '[1, 2.50]'; _latin1'é'; _binary'é'; _utf16'ab'; N'é'; 0x31; X'31'
    0xC3A9; X''; b'1'; 0b110001; _utf8mb4 X'C3A9'; _binary 0xFF; '2024-02-29'; '2021-02-31'; '0000-00-00'
    '2024-00-01 00:00:00'; '0001-01-01'; '1970-01-01 00:00:01'; '2024-03-31 02:30:00'; '2024-02-29 23:59:59.9996'
    '2024-2-3T4:05'; 20240229010203; '24-02-29'; '2024-02-29 01:02:03+05:00'; TIMESTAMP '2024-02-29 01:02:03.55'
    TIME '01:02:03'; '12:30'; '-00:00:00.96'; '838:59:59'; '1:02:03.25'; CURRENT_TIMESTAMP; NOW(3); LOCALTIME(6)
    JSON_ARRAY(); '::FFFF:1.2.3.4'; '123e4567e89b12d3a456426655440000'
"""
MODES = ("", "TRADITIONAL", "STRICT_TRANS_TABLES", "ANSI,NO_BACKSLASH_ESCAPES", "ALLOW_INVALID_DATES")
OWN_MODES = {
    False: ("TIME_TRUNCATE_FRACTIONAL", "PAD_CHAR_TO_FULL_LENGTH"),
    True: ("TIME_ROUND_FRACTIONAL", "EMPTY_STRING_IS_NULL"),
}


def listed(text):
    return [item.strip() for line in text.strip().splitlines() for item in line.split(";")]


def is_mariadb(database):
    return "MariaDB" in database.execute("SELECT VERSION()")[0][0]


def with_named_zone(database):
    """Give the server a zone whose clocks go forward and back in 2024, and return its name."""
    database.execute(
        "INSERT IGNORE INTO mysql.time_zone VALUES (901, 'N')",
        "INSERT IGNORE INTO mysql.time_zone_name VALUES ('Test/Summer', 901)",
        "INSERT IGNORE INTO mysql.time_zone_transition_type VALUES (901, 0, 3600, 0, 'W'), (901, 1, 7200, 1, 'S')",
        "INSERT IGNORE INTO mysql.time_zone_transition VALUES (901, 1711846800, 1), (901, 1729990800, 0)",
    )
    return "Test/Summer"


@pytest.mark.sample("mysql")
@pytest.mark.parametrize("database", [*BOTH, "mysql-9"], indirect=True)
def test_routine_defaults_need_no_reread(database, follow):
    zone = with_named_zone(database)
    columns = listed(ROUTINE)
    rig = follow(*TABLE)
    for zone, algorithm in ((zone, "DEFAULT"), ("SYSTEM", "COPY")):  # noqa: B020
        for first in range(0, len(columns), 8):
            added = [f"ADD c{algorithm}{at} {column}" for at, column in enumerate(columns[first : first + 8], first)]
            database.execute(f"SET time_zone = '{zone}'", f"ALTER TABLE t {', '.join(added)}, ALGORITHM = {algorithm}")
        rig.assert_followed(algorithm)


def test_a_default_that_is_dropped_before_the_log_is_read(database, follow):
    rig = follow(*TABLE)
    database.execute(
        "ALTER TABLE `t` ADD COLUMN `state` varchar(9) DEFAULT 'new' NOT NULL",
        "ALTER TABLE `t` ALTER COLUMN `state` DROP DEFAULT",
        "INSERT INTO t VALUES (3, 'paid')",
        "ALTER TABLE t MODIFY state varchar(20) NOT NULL DEFAULT 'other'",
    )
    rig.reopen()
    rig.assert_followed()
    assert "new" not in rig.copies["t"].table.definition


@pytest.mark.sample("0-mysql")
@pytest.mark.parametrize("database", [*BOTH, "mysql-9"], indirect=True)
@pytest.mark.parametrize("seed", range(3))
def test_any_default_is_exact_or_causes_a_reread(database, follow, seed):
    rng = random.Random(f"{seed} {database.server.flags} {database.server.bin}")
    modes = MODES + OWN_MODES[is_mariadb(database)]
    zones = ("SYSTEM", "-07:30", with_named_zone(database))
    names = (("utf8mb4",) * 2,) * 4 + (("latin1",) * 2, ("utf8mb3", "latin1"), ("binary",) * 2, ("utf8mb4", "utf16"))
    pairs = list(itertools.product(listed(TYPES), [None] * 6 + listed(LITERALS)))
    tables = [f"t{number}" for number in range(20)]
    rig = follow(*(f"CREATE TABLE {name} (id INT PRIMARY KEY) SELECT 1 AS id" for name in tables))
    followed = 0
    for _ in range(3 if seed == 0 else 6):
        cases = {}
        for name in tables:
            while name not in cases:
                kind, literal = rng.choice(pairs)
                default = f"DEFAULT {rng.choice(['{}', '{}', '({})']).format(literal)}" if literal else ""
                client, connection = rng.choice(names)
                case = (
                    f"SET sql_mode = '{rng.choice(modes)}', time_zone = '{rng.choice(zones)}',"
                    f" explicit_defaults_for_timestamp = {rng.choice([0, 1, 1])},"
                    f" character_set_client = '{client}', character_set_connection = '{connection}'",
                    f"ALTER TABLE {name} ADD c {kind} {rng.choice(['', 'NULL', 'NOT NULL'])} {default},"
                    f" ALGORITHM = {rng.choice(['DEFAULT', 'COPY'])}",
                )
                try:
                    database.execute(*case)
                    cases[name] = case
                except pymysql.MySQLError:
                    pass
        events = rig.drain()
        fresh = rig.read([copy.table for copy in rig.copies.values()])
        for change in (event for event in events if isinstance(event, SchemaChange)):
            rig.apply([change])
            name = change.table.name
            assert_same_rows(fresh[name].rows, rig.copies[name].rows, str(cases[name]))
            followed += bool(change.defaults)
        assert all("column c" in it.reason or "ADD" in it.reason for it in events if isinstance(it, UnloggedChange))
        database.execute(*(f"ALTER TABLE {name} DROP c" for name in tables))
        rig.start()
    assert followed > 15


def test_text_from_a_client_in_another_character_set(database, follow):
    rig = follow(*TABLE)
    statement = "ALTER TABLE t ADD a VARCHAR(9) DEFAULT '表\\\\', ADD b ENUM('表', 'b') NOT NULL"
    database.execute("SET NAMES sjis", statement.encode("shift_jis"))
    rig.assert_followed()


def test_a_reason_quotes_no_literal(follow):
    rig = follow(*TABLE)
    (event,) = rig.run("ALTER TABLE t ADD note VARCHAR(20) DEFAULT (CONCAT('canary', id))")
    assert "note" in event.reason
    assert "canary" not in event.reason.lower()


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM"])
def test_a_strict_mode_vouches_for_the_values(database, follow, engine):
    changes = ("MODIFY a INT NOT NULL", "MODIFY b BIGINT UNSIGNED", "MODIFY d DECIMAL(9, 2) UNSIGNED")
    rig = follow(
        f"CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, d DECIMAL(5, 2)) ENGINE = {engine}",
        "INSERT INTO t VALUES (1, 1, 1, 1), (2, NULL, -1, -1)",
        *(f"CREATE TABLE lax{number} SELECT * FROM t" for number in range(3)),
    )
    for change in changes:
        with pytest.raises(pymysql.MySQLError, match=r"126[45]|1138"):
            database.execute("SET sql_mode = STRICT_TRANS_TABLES", f"ALTER TABLE t {change}")
    database.execute("DELETE FROM t WHERE id = 2", *(f"ALTER TABLE t {change}" for change in changes))
    rig.assert_followed()
    events = rig.run("SET sql_mode = ''", *(f"ALTER TABLE lax{at} {change}" for at, change in enumerate(changes)))
    assert unexplained(events) == {"lax0", "lax1", "lax2"}


@pytest.mark.parametrize("mode", ["", "TRADITIONAL"])
def test_new_labels_anywhere(database, follow, mode):
    rig = follow(
        "CREATE TABLE t (e ENUM('b', '2', 'd') PRIMARY KEY, s SET('b', 'd'))",
        "INSERT INTO t VALUES ('b', 'b,d'), ('2', 'd'), ('d', '')",
        "CREATE TABLE twins (e ENUM('b', 'd')) SELECT 'b' AS e",
    )
    for labels, members in (
        ("'a', 'b', '2', 'd'", "'b', 'c', 'd'"),
        ("'1', 'a', 'b', 'c', '2', 'd', 'e'", "'a', 'b', 'c', 'd', 'e'"),
    ):
        database.execute(f"SET sql_mode = '{mode}'", f"ALTER TABLE t MODIFY e ENUM({labels}), MODIFY s SET({members})")
        rig.assert_followed(labels)
    assert unexplained(rig.run("SET sql_mode = ''", "ALTER TABLE twins MODIFY e ENUM('B', 'b', 'd')")) == {"twins"}
