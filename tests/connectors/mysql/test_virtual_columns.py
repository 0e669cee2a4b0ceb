"""Generated columns equal the source as read in UTC, whatever the settings of the session that wrote the row."""

import json

import pytest

from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.table import _fields
from testbed.proof import Proof
from tests.connectors.mysql.rig import BOTH, images, unexplained

ABROAD = "SET time_zone = '+09:00'"
INPUTS = """
    id INT NOT NULL, seen TIMESTAMP(3) NULL, `wall ü` DATETIME(6), epoch BIGINT, price DECIMAL(12,8), ratio FLOAT,
    code CHAR(5) CHARACTER SET latin1, raw VARBINARY(4), flag BIT(1), size ENUM('s', 'm'), doc JSON
"""
GENERATED = {
    "day": "DATE AS (DATE(seen))",
    "next_day": "VARCHAR(30) AS (CONCAT(day + INTERVAL 1 DAY, ' it''s é) VIRTUAL \\\\'))",
    "kept": "INT AS (HOUR(seen)) STORED",
    "after_kept": "INT AS (kept * 100 + HOUR(seen))",
    "rounded": "DATETIME AS (`wall ü`)",
    "instant": "TIMESTAMP(2) AS (`wall ü`)",
    "clock": "TIME AS (FROM_UNIXTIME(epoch))",
    "moved": "DATETIME(3) AS (CONVERT_TZ(seen, '+00:00', '+02:00'))",
    "late": "BIT(1) AS (HOUR(seen) > 12)",
    "yr": "YEAR AS (YEAR(seen))",
    "part": "ENUM('AM', 'PM') AS (DATE_FORMAT(seen, '%p'))",
    "words": "CHAR(40) AS (DATE_FORMAT(`wall ü`, '%W %M '))",
    "wk": "TINYINT UNSIGNED AS (EXTRACT(WEEK FROM `wall ü`))",
    "mixed": "TEXT AS (CONCAT_WS('/', code, HEX(raw), flag + 0, size, price, HOUR(seen)))",
    "scaled": "FLOAT AS (ratio * HOUR(seen))",
    "bytes": "BINARY(4) AS (HOUR(seen))",
    "named": "JSON AS (JSON_OBJECT('at', CAST(seen AS CHAR), 'n', JSON_EXTRACT(doc, '$.n')))",
    "third": "DECIMAL(20,10) AS (epoch / 3)",
}
REPRODUCIBLE = set(GENERATED) - {"late", "yr", "part", "mixed", "scaled", "named"}
COLUMNS = "id, seen, `wall ü`, epoch, price, ratio, code, raw, flag, size, doc"
ROW = """'2025-01-01 03:00:00.678', '2024-12-29 23:59:59.9', 1735700000, 0.00000012, 0.1, 'é''', X'00FF', 1, 'm',
    '{"n": [1.5, "\\\\"😀"]}'"""


def insert(table, id_):
    return f"INSERT INTO {table} ({COLUMNS}) VALUES ({id_}, {ROW})"


def test_logged_rows_are_computed_again_in_utc(database, follow):
    is_mariadb = "MariaDB" in database.execute("SELECT VERSION()")[0][0]
    generated = {name: kind for name, kind in GENERATED.items() if not (is_mariadb and "STORED" in kind)}
    if is_mariadb:  # It allows more in a virtual column, and less in a stored one.
        generated["after_kept"] = "INT AS (HOUR(seen))"
        generated["seconds"] = "DECIMAL(16,2) AS (UNIX_TIMESTAMP(`wall ü`))"
    columns = ", ".join([INPUTS, *(f"{name} {kind}" for name, kind in generated.items())])
    plain = (f"{name} {kind}" for name, kind in generated.items() if name in REPRODUCIBLE)
    rig = follow(
        f"CREATE TABLE keyed ({columns}, PRIMARY KEY (id))",
        f"CREATE TABLE keyless ({', '.join([INPUTS, *plain])})",
        ABROAD,
        insert("keyed", 1),
        insert("keyless", 1),
    )
    settings = (
        "SET time_zone = '-11:00', lc_time_names = 'de_DE', default_week_format = 3",
        f"SET sql_mode = 'PAD_CHAR_TO_FULL_LENGTH,TIME_{'ROUND' if is_mariadb else 'TRUNCATE'}_FRACTIONAL'",
    )
    for table in ("keyed", "keyless"):
        database.execute(ABROAD, insert(table, 2), insert(table, 3), f"INSERT INTO {table} (id) VALUES (4)")
        rig.assert_log_equals_snapshot()
        database.execute(*settings, f"UPDATE {table} SET epoch = epoch + 4000")
        if table == "keyless":  # The other has columns for which a deleted row's image stays as it was logged.
            database.execute(*settings, f"DELETE FROM {table} WHERE id = 2")
        rig.assert_log_equals_snapshot()
        database.execute(*settings, f"INSERT INTO {table} (id, seen) VALUES (5, 0)")
        rig.assert_log_equals_snapshot()


@pytest.mark.parametrize("database", BOTH, indirect=True)
def test_a_writer_with_default_settings_gets_its_values_and_no_reread(database, follow):
    inputs = """id INT, tag VARBINARY(4), ts TIMESTAMP NULL, a INT, b INT, c CHAR(3), e ENUM('lo', 'hi'),
        s SET('x', 'y'), j JSON, z INT(5) ZEROFILL"""
    kinds = [
        "INT AS (IF(e = 2, a / b, 0) + {})",
        "INT AS (IF(s & 1, a / b, 0) + {})",
        "VARCHAR(60) AS (CONCAT(c, ' ', j->>'$.price', {}))",
        "VARCHAR(30) AS (CONCAT(c, z, {}))",
        "DECIMAL(30,10) AS (j->'$.big' / 1 + {})",
        "VARCHAR(30) AS (a / b + {})",
        "DOUBLE AS (a / b + {})",
        "DECIMAL(30,12) AS (a / b + {})",
    ]
    zoned, unzoned = (
        ", ".join(f"v{number} {kind.format(term)}" for number, kind in enumerate(kinds)) for term in ("HOUR(ts)", "0")
    )
    rig = follow(
        f"CREATE TABLE keyed ({inputs}, {zoned}, PRIMARY KEY (id, tag))",
        f"CREATE TABLE keyless ({inputs}, {unzoned})",
    )
    row = """X'00FF', '2025-01-01 03:00:00', 10, 3, 'EUR', 'hi', 'x',
        JSON_OBJECT('price', 19.90, 'big', 12345678901234567.89), 42"""
    for table in rig.copies:
        add = f"INSERT INTO {table} (id, tag, ts, a, b, c, e, s, j, z) VALUES (1, {row}), (2, {row}), (3, {row})"
        database.execute(add, f"UPDATE {table} SET a = 20 WHERE id = 1", f"DELETE FROM {table} WHERE id = 2")
    rig.assert_log_equals_snapshot()
    events = rig.run(ABROAD, "UPDATE keyed SET a = 40")
    now = rig.read([rig.copies["keyed"].table])["keyed"].snapshot
    assert [image[1:] for image in images(events)[1::2]] == [tuple(each.values()) for each in now.to_pylist()]
    assert not events[0].whole_before, "the old images have the writer's values"


def test_only_columns_that_may_depend_on_the_session_are_marked(follow):
    rig = follow(
        """CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(9), wall DATETIME, seen TIMESTAMP NULL, doc JSON,
        path TEXT AS (CONCAT(name, ' / it''s week ', id)), day DATE AS (DATE(wall)),
        n INT AS (JSON_EXTRACT(doc, '$.n')),
        hour INT AS (HOUR(seen)), twice INT AS (hour * 2), parsed DATETIME AS (name))""",
        "CREATE TABLE plain (id INT PRIMARY KEY, twice INT AS (id * 2))",
    )
    fields = Definition.of(rig.copies["t"].table).fields
    assert [field.name for field in fields if field.by_session] == ["hour", "twice", "parsed"]
    # A definition that changed in an upgrade would cost the table a re-read.
    assert json.loads(rig.copies["plain"].table.definition)["fields"][1].keys() == {
        "name",
        "type",
        "generated",
        "inputs",
    }


def test_what_cannot_be_computed_is_looked_up_or_read_again(database, follow):
    rig = follow(
        "CREATE TABLE pair (id INT PRIMARY KEY, seen TIMESTAMP NULL, n INT, other INT, h INT AS (HOUR(seen) + n))",
        "CREATE TABLE picked (id INT, seen TIMESTAMP NULL, half ENUM('a', 'b') AS (1 + (HOUR(seen) > 11)))",
        "CREATE TABLE kept (id INT PRIMARY KEY, seen TIMESTAMP NULL, day DATE AS (DATE(seen)) STORED)",
        "INSERT INTO pair (id, seen, n) VALUES (1, '2025-01-01 20:00:00', 1)",
    )
    minimal = "SET binlog_row_image = 'MINIMAL'"
    database.execute(ABROAD, minimal, "UPDATE pair SET other = 1", "ALTER TABLE kept ADD more INT, ADD INDEX (day)")
    events = rig.drain()
    assert (unexplained(events), events[0].unchanged["h"].tolist()) == (set(), [False, True])
    assert rig.run(ABROAD, minimal, "UPDATE pair SET n = 2")[0].rows["h"][-1].as_py() == 22
    assert unexplained(rig.run(ABROAD, "INSERT INTO picked (id, seen) VALUES (1, NOW())")) == {"picked"}
    assert unexplained(rig.run(ABROAD, "ALTER TABLE kept FORCE, ALGORITHM = COPY")) == {"kept"}


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_an_index_on_such_a_column_is_neither_read_nor_taken_for_a_key(database, follow):
    rig = follow(
        "CREATE TABLE t (seen TIMESTAMP NOT NULL, day DATE AS (DATE(seen)) NOT NULL, UNIQUE (day), INDEX (seen, day))",
        ABROAD,
        "INSERT INTO t (seen) VALUES ('2025-06-01 23:00:00'), ('2025-06-02 01:00:00')",
    )
    assert rig.copies["t"].table.key == ()
    assert [str(day) for day in rig.copies["t"].snapshot["day"]] == ["2025-06-01"] * 2


def test_a_table_with_the_writers_values_is_mended_by_an_upgrade(database, tmp_path, monkeypatch):
    proof = Proof(tmp_path, database)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, seen TIMESTAMP NULL, day DATE AS (DATE(seen)))")
    with monkeypatch.context() as released:
        released.setattr("tailrace_connectors.mysql.schema.columns._reads_session", lambda *_, **__: False)
        released.setattr(f"{_fields.__module__}._fields", _fields.__wrapped__)  # It would not share our cache.
        proof.check()
        database.execute(ABROAD, "INSERT INTO t (id, seen) VALUES (1, '2025-06-02 03:00:00')")
        with pytest.raises(AssertionError):
            proof.check()
    assert proof.check()
    database.execute(ABROAD, "UPDATE t SET seen = seen + INTERVAL 1 DAY")
    proof.check(may_reread=False)


def test_a_column_that_fails_to_evaluate_blocks_only_its_table(database, tmp_path):
    proof = Proof(tmp_path, database)
    database.execute(
        "CREATE TABLE bad (id INT PRIMARY KEY, body TEXT)",
        "CREATE TABLE good AS SELECT 1 AS id",
        "INSERT INTO bad VALUES (1, 'secret')",
        "ALTER TABLE bad ADD n INT AS (JSON_EXTRACT(body, '$.n'))",
    )
    with pytest.raises(AssertionError, match="read of the table bad with error 3141"):
        proof.check()
    assert proof.product.rows("SELECT * FROM shop.good") == [(1,)]
    database.execute("ALTER TABLE bad DROP n")
    proof.check()
