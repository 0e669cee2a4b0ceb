"""The snapshot, the log and the server's own printing agree."""

import random
import struct

import pyarrow as pa
import pytest

from tests.connectors.postgres.mirror import ALL_VERSIONS
from tests.connectors.postgres.samples import DECLARATIONS, TYPES

IDENTITIES = {
    "primary key": (["ALTER TABLE {0} ADD PRIMARY KEY (id)"], ("id",)),
    "index": (
        ["CREATE UNIQUE INDEX {0}_key ON {0} (part, id)", "ALTER TABLE {0} REPLICA IDENTITY USING INDEX {0}_key"],
        ("part", "id"),
    ),
    "full": (["ALTER TABLE {0} ADD PRIMARY KEY (id), REPLICA IDENTITY FULL"], ("id",)),
    "keyless": (["ALTER TABLE {0} REPLICA IDENTITY FULL"], ()),
}


class RandomTable:
    def __init__(self, connection, rng, name, types, identity):
        self.connection = connection
        self.rng = rng
        self.name = name
        self.ids = []
        self.last_id = 0
        self.columns = {f"c{number}": kind for number, kind in enumerate(types)}
        declared = [f"{column} {kind}" for column, kind in self.columns.items()]
        declared.insert(rng.randint(0, len(declared)), "id int NOT NULL, part text NOT NULL DEFAULT 'p'")
        connection.execute(f"CREATE TABLE {name} ({', '.join(declared)})")
        statements, self.key = IDENTITIES[identity]
        for statement in statements:
            connection.execute(statement.format(name))

    def insert(self):
        self.last_id += 1
        self.ids.append(self.last_id)
        statement = f"INSERT INTO {self.name} (id, {', '.join(self.columns)}) VALUES (%s{', %s' * len(self.columns)})"
        values = [self.last_id, *map(self._value, self.columns)]
        for _ in range(1 if self.key else self.rng.randint(1, 2)):
            self.connection.execute(statement, values)

    def change(self):
        chosen = self.rng.choice(self.ids or [None])
        action = self.rng.random()
        if chosen is None or action < 0.3:
            self.insert()
        elif action < 0.7:
            column = self.rng.choice(list(self.columns))
            self.connection.execute(f"UPDATE {self.name} SET {column} = %s WHERE id = {chosen}", [self._value(column)])
        elif action < 0.85:
            self.last_id += 1
            self.ids[self.ids.index(chosen)] = self.last_id
            self.connection.execute(f"UPDATE {self.name} SET id = {self.last_id} WHERE id = {chosen}")
        elif action < 0.99:
            self.ids.remove(chosen)
            self.connection.execute(f"DELETE FROM {self.name} WHERE id = {chosen}")
        else:
            self.ids.clear()
            self.connection.execute(f"TRUNCATE {self.name}")

    def _value(self, column):
        return None if self.rng.random() < 0.15 else TYPES[self.columns[column]][1](self.rng)


@pytest.mark.parametrize(("seed", "database"), list(enumerate(ALL_VERSIONS)), indirect=["database"])
def test_random_tables_with_every_type(database, mirror, seed):
    rng = random.Random(seed)
    database.execute(*DECLARATIONS)
    kinds = rng.sample(list(TYPES), len(TYPES))
    with database.connect() as connection:
        tables = [
            RandomTable(connection, rng, f"t{n}", kinds[n::8], identity) for n, identity in enumerate([*IDENTITIES] * 2)
        ]
        for table in tables * 20:
            table.insert()
        mirror.sync()
        mirror.assert_equal()
        for _ in range(2):
            for _ in range(60):
                with connection.transaction():
                    for table in rng.choices(tables, k=rng.randint(1, 8)):
                        table.change()
            mirror.sync()
            mirror.assert_equal()
    assert set(mirror.snapshots.values()) == {1}
    for table in tables:
        described = mirror.known[table.name]
        assert described.key == table.key
        assert [described.schema.field(name).type for name in table.columns] == [
            TYPES[kind][0] for kind in table.columns.values()
        ]


def test_a_real_is_not_rounded_twice(database, mirror):
    """Read by way of a double, this number comes out one bit off."""
    database.execute("CREATE TABLE t (r real PRIMARY KEY)", "INSERT INTO t VALUES ('7.038531e-26')")
    mirror.sync()
    database.execute("INSERT INTO t VALUES ('-7.038531e-26')")
    mirror.sync()
    stored = {bits for (bits,) in database.execute("SELECT float4send(r) FROM t")}
    assert {struct.pack(">f", value) for value in mirror.copies["t"].arrow()["r"].to_pylist()} == stored


def test_adjusted_values_are_counted_by_snapshot_and_log(database, mirror):
    far = "'NaN', 'infinity', '{-infinity,2020-01-01,10000-01-01}', 'NaN'"
    database.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(5,1), d date, ts timestamp[], f float8)",
        f"INSERT INTO t VALUES (1, {far})",
    )
    mirror.sync()
    assert mirror.adjusted == {"n": 1, "d": 1, "ts": 2}
    database.execute(f"INSERT INTO t VALUES (2, {far})")
    mirror.sync()
    assert mirror.adjusted == {"n": 2, "d": 2, "ts": 4}


def test_a_large_key_is_never_left_out(database, mirror):
    database.execute(
        "CREATE TABLE t (k text PRIMARY KEY, n int, body text)",
        "ALTER TABLE t ALTER k SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL",
        "INSERT INTO t VALUES (repeat('k', 2500), 0, repeat('b', 9000))",
    )
    mirror.sync()
    database.execute("UPDATE t SET n = 1")
    mirror.sync()
    mirror.assert_equal()
    assert mirror.snapshots["t"] == 1


@pytest.mark.parametrize("database", ALL_VERSIONS, indirect=True)
def test_old_rows_hold_a_default_that_was_added_after_them(database, mirror):
    database.execute(
        "CREATE TABLE t (n int)",
        "INSERT INTO t VALUES (1), (2)",
        "ALTER TABLE t REPLICA IDENTITY FULL, ADD late text DEFAULT 'x'",
    )
    mirror.sync()
    database.execute("DELETE FROM t WHERE n = 1", "UPDATE t SET n = 3")
    mirror.sync()
    mirror.assert_equal()


@pytest.mark.parametrize("odd", ["{{1},{2}}", "[0:1]={1,2}"])
def test_an_array_of_another_shape_makes_its_column_a_string_for_good(database, mirror, odd):
    database.execute("CREATE TABLE t (id int PRIMARY KEY, a int[], b int[])", "INSERT INTO t VALUES (1, '{1}', '{1}')")
    mirror.sync()
    for statement in (
        f"INSERT INTO t VALUES (2, '{odd}', '{{}}')",
        "DELETE FROM t WHERE id = 2; ALTER TABLE t ADD c float8 DEFAULT random()",
    ):
        database.execute(statement)
        mirror.sync()
        mirror.assert_equal()
        assert mirror.known["t"].schema.types[1:3] == [pa.string(), pa.list_(pa.int32())]
    assert mirror.snapshots["t"] == 3


def test_a_database_in_another_encoding_arrives_as_utf8(database, mirrors):
    database.execute(f"CREATE DATABASE {database.name}_latin ENCODING 'LATIN1' TEMPLATE template0")
    latin = type(database)(database.server, f"{database.name}_latin")
    latin.execute('CREATE TABLE "größe" ("é" text PRIMARY KEY)', """INSERT INTO "größe" VALUES ('ä')""")
    mirror = mirrors(of=latin)
    mirror.sync()
    latin.execute("""INSERT INTO "größe" VALUES ('ÿ')""")
    mirror.sync()
    mirror.source.teardown()
    assert mirror.copies["größe"].arrow().to_pydict() == {"é": ["ä", "ÿ"]}
    assert mirror.snapshots["größe"] == 1
