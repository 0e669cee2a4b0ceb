"""Row images that leave columns out are applied wherever the rest can be known, and reported where it cannot."""

import random

import pytest

from tailrace.stream.messages import DELETE, UPDATE, UPDATE_BEFORE
from tests.connectors.mysql import samples
from tests.connectors.mysql.rig import BOTH, assert_followed, cascaded, images, source_at, unexplained

on_both = pytest.mark.parametrize("database", BOTH, indirect=True)
each_image = pytest.mark.parametrize("image", ["MINIMAL", "NOBLOB"])
MINIMAL = "SET binlog_row_image = MINIMAL"
TABLE = ("CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 7, v TEXT)", "INSERT INTO t VALUES (1, 1, 'a')")


def test_the_whole_server_may_log_partial_images(spare_server):
    with spare_server.database() as database:
        database.execute("SET GLOBAL binlog_row_image = MINIMAL, GLOBAL binlog_row_value_options = PARTIAL_JSON")
        try:
            assert source_at(database.url).check() == []
        finally:
            database.execute("SET GLOBAL binlog_row_image = DEFAULT, GLOBAL binlog_row_value_options = DEFAULT")


def test_what_was_left_out_is_marked(follow):
    rig = follow(*TABLE)
    (event,) = rig.run(MINIMAL, "BEGIN", "UPDATE t SET n = NULL", "UPDATE t SET id = 2", "DELETE FROM t", "COMMIT")
    assert images([event]) == [
        *((UPDATE_BEFORE, 1, None, None), (UPDATE, 1, None, None)),
        *((UPDATE_BEFORE, 1, None, None), (UPDATE, 2, None, None)),
        (DELETE, 2, None, None),
    ]
    assert {name: mask.nonzero()[0].tolist() for name, mask in event.unchanged.items()} == {"n": [3], "v": [1, 3]}
    assert not event.whole_before


@on_both
@pytest.mark.parametrize("seed", range(3))
def test_random_writes(database, follow, seed):
    rng = random.Random(f"{seed} {database.server.flags}")
    kinds = rng.sample(samples.KINDS, k=len(samples.KINDS)) + rng.choices(samples.KINDS, k=rng.randint(0, 9))
    declared, makers = zip(*(kind(rng) for kind in kinds), strict=True)
    columns = ", ".join(f"c{index} {text}" for index, text in enumerate(declared))
    keys = {"keyed": ", PRIMARY KEY (id)", "by_index": ", UNIQUE KEY (id)", "keyless": ""}

    def value(index):
        return "NULL" if rng.random() < 0.2 else str(makers[index]())

    def write(table, number):
        chosen = rng.sample(range(len(makers)), k=rng.choice([1, 2, 9]))
        changes = ", ".join(f"c{index} = {value(index)}" for index in chosen)
        some = f"WHERE id % 5 = {rng.randrange(5)}"
        row = ", ".join(map(value, range(len(makers))))
        return rng.choice(
            [
                *[f"INSERT INTO {table} VALUES ({row}, {number})"] * 2,
                f"INSERT INTO {table} VALUES ({row}, {rng.randrange(9)}) ON DUPLICATE KEY UPDATE {changes}",
                f"REPLACE INTO {table} VALUES ({row}, {rng.randrange(9)})",
                *[f"UPDATE {table} SET {changes} {some}"] * 3,
                f"UPDATE {table} SET id = {number} {some} LIMIT 1",
                f"DELETE FROM {table} {some} LIMIT 1",
            ]
        )

    rig = follow(*(f"CREATE TABLE {name} ({columns}, id INT NOT NULL{key})" for name, key in keys.items()))
    statements = ["SET sql_mode = 'ALLOW_INVALID_DATES'", f"SET binlog_transaction_compression = {seed % 2}"]
    for number in range(10, 70):
        statements.append(f"SET binlog_row_image = {rng.choice(['MINIMAL', 'MINIMAL', 'NOBLOB', 'FULL'])}")
        statements += ["BEGIN", *(write(name, number) for name in keys), "COMMIT"]
    assert any(event.unchanged for event in assert_followed(rig, *statements))


@on_both
@each_image
@pytest.mark.parametrize("key", ["PRIMARY KEY", ""], ids=["keyed", "keyless"])
@pytest.mark.sample("keyed-MINIMAL-mysql", "keyed-NOBLOB-mysql", "keyless-MINIMAL-mysql", "keyless-NOBLOB-mysql")
def test_columns_that_the_server_writes(follow, image, key):
    rig = follow(
        f"CREATE TABLE t (id INT {key}, n INT, m INT, body TEXT, copied TEXT,"
        " at DATETIME(6) DEFAULT NOW(6) ON UPDATE NOW(6),"
        " twice INT AS (n * 2), kept INT AS (twice + m) STORED, loud TEXT AS (UPPER(body)),"
        " echo TEXT AS (CONCAT(copied, m)) STORED, shade TEXT AS (CONCAT(copied, n)), INDEX ((n + 1)),"
        " since BIGINT AS (MICROSECOND(at)), since_stored BIGINT AS (MICROSECOND(at)) STORED)",
        "INSERT INTO t (id, n, m, body, copied) VALUES (1, 1, 1, 'a', ''), (2, 2, 2, 'b', ''), (3, 3, 3, 'c', '')",
        "CREATE TABLE other (id INT PRIMARY KEY, n INT, body TEXT)",
        "INSERT INTO other VALUES (1, 10, 'x'), (2, 20, 'y')",
    )
    writes = [
        "UPDATE t SET n = n + 1",
        "UPDATE t SET m = m + 1 WHERE id = 2",
        "UPDATE t SET body = CONCAT(body, '!')",
        "UPDATE t JOIN other USING (id) SET t.n = t.n + other.n, other.n = t.m",
        "UPDATE other STRAIGHT_JOIN t USING (id) SET t.m = t.m + other.n, other.body = t.body",
        *["INSERT INTO t (id, n) VALUES (1, 5) ON DUPLICATE KEY UPDATE m = m + 1"] * bool(key),
        *["INSERT INTO t (id) SELECT id FROM other ON DUPLICATE KEY UPDATE t.body = CONCAT(t.body, '?')"] * bool(key),
    ]
    for write in writes:
        assert_followed(rig, f"SET binlog_row_image = {image}", write)
    rig.run("CREATE TRIGGER copy BEFORE UPDATE ON t FOR EACH ROW SET NEW.copied = CONCAT(OLD.n, OLD.m, OLD.body)")
    for write in writes:
        assert_followed(rig, f"SET binlog_row_image = {image}", write)
    assert_followed(rig, f"SET binlog_row_image = {image}", "DELETE FROM t WHERE id = 2")


@on_both
@each_image
def test_a_replacement_never_keeps_what_it_reset(follow, image):
    rig = follow(*TABLE)
    events = rig.run(f"SET binlog_row_image = {image}", "REPLACE INTO t (id) VALUES (1)")
    assert images(events)[-1] == (UPDATE, 1, 7, None)
    assert not events[-1].unchanged


@on_both
@pytest.mark.parametrize("engine", ["InnoDB PARTITION BY HASH (id) PARTITIONS 3", "MyISAM"], ids=["parts", "MyISAM"])
def test_indirect_writes(follow, engine):
    rig = follow(
        f"CREATE TABLE t (id INT PRIMARY KEY, n INT, v TEXT, twice INT AS (n * 2), INDEX (n)) ENGINE = {engine}",
        "INSERT INTO t (id, n, v) VALUES (1, 1, 'a'), (2, 2, 'b')",
        "CREATE VIEW seen AS SELECT id, n FROM t",
        f"CREATE TABLE cause (id INT PRIMARY KEY) ENGINE = {engine}",
        "CREATE TRIGGER effect AFTER INSERT ON cause FOR EACH ROW BEGIN"
        " UPDATE t SET n = n + 1; UPDATE t SET v = n; INSERT INTO t (id, n, v) VALUES (NEW.id, 0, ''); END",
    )
    for write in (
        "UPDATE seen SET n = 5 WHERE n = 1",
        "UPDATE t SET id = id + 10 ORDER BY n LIMIT 1",
        "INSERT INTO cause VALUES (3), (4)",
        "UPDATE t a, t b SET a.n = 8, b.v = 'self' WHERE a.id = 3 AND b.id = 4",
        "REPLACE INTO t (id) SELECT id FROM cause",
        "DELETE t FROM t JOIN cause USING (id)",
    ):
        assert_followed(rig, MINIMAL, write)


def test_an_old_image_without_the_key(follow):
    """The server goes by the first unique index, and the copy by the shortest."""
    rig = follow(
        "CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, c INT NOT NULL, UNIQUE KEY (a, b), UNIQUE KEY (c))",
        "INSERT INTO t VALUES (1, 2, 3)",
    )
    assert rig.copies["t"].table.key == ("c",)
    for write in ("UPDATE t SET c = 4", "DELETE FROM t"):
        (event,) = rig.run(MINIMAL, write)
        assert "identify its row" in event.reason


def test_only_a_write_to_a_referenced_column_may_cascade(follow):
    rig = follow(
        "CREATE TABLE parent (id INT PRIMARY KEY, code INT UNIQUE, note INT)",
        "CREATE TABLE by_id (up INT PRIMARY KEY, FOREIGN KEY (up) REFERENCES parent (id) ON UPDATE CASCADE)",
        "CREATE TABLE by_code (up INT PRIMARY KEY, FOREIGN KEY (up) REFERENCES parent (code) ON UPDATE CASCADE)",
        "INSERT INTO parent VALUES (1, 1, 1)",
    )
    for change, concerned in (("note = 2, id = 1", set()), ("code = 0", {"by_code"}), ("id = 2", {"by_id"})):
        events = rig.run(MINIMAL, f"UPDATE parent SET {change}")
        assert (unexplained(events), cascaded(events)) == (concerned - {"by_id"}, concerned & {"by_id"}), change


def test_more_rows_than_are_decoded_at_once(database, follow):
    digits = " UNION ".join(f"SELECT {digit} AS d" for digit in range(20))
    rig = follow(
        TABLE[0],
        f"INSERT INTO t WITH n AS ({digits}) SELECT 400 * a.d + 20 * b.d + c.d, 0, 'v' FROM n a, n b, n c",
    )
    logged = images(rig.run(MINIMAL, "UPDATE t SET n = id + 1"))
    assert logged[1::2] == [(UPDATE, number, number + 1, None) for number in range(8000)]
