"""Random statements against a model in which a row is a dict of its values as they came."""

import itertools
import random

import pytest

from tests.tailrace.sql.managed.desk import bag

NAMES = ["a", "b", "c", "d"]


class Model:
    def __init__(self, desk, pick):
        self.desk = desk
        self.pick = pick
        self.rows = []
        self.ids = itertools.count()
        self.columns = {"a": (object(), "INT"), "b": (object(), "STRING")}
        """By name: what rows know it by, and its type."""
        self.hidden = {}
        self.versions = {}

    def read(self, row, name):
        slot, kind = self.columns[name]
        text = str(row.get(slot))
        return None if row.get(slot) is None else text if kind == "STRING" else int(text) if text.isdigit() else None

    def table(self):
        return [(row["id"], row["p"], *(self.read(row, name) for name in self.columns)) for row in self.rows]

    def value(self, kind):
        return self.pick.choice([None, 5, 30, 200] if kind != "STRING" else [None, "5", "030", "x", "200"])

    def column(self):
        return self.pick.choice(list(self.columns))

    def condition(self):
        name = self.column()
        number = self.pick.randrange(3)
        limit = "30" if self.columns[name][1] == "STRING" else 30
        return self.pick.choice(
            [
                (f"p = {number}", lambda row: row["p"] == number),
                (f"id % 3 = {number}", lambda row: row["id"] % 3 == number),
                (f"{name} IS NULL", lambda row: self.read(row, name) is None),
                (
                    f"{name} >= {limit!r}",
                    lambda row: self.read(row, name) is not None and self.read(row, name) >= limit,
                ),
            ]
        )

    def new_row(self):
        self.rows.append({"id": next(self.ids), "p": self.pick.randrange(3)})
        return self.rows[-1]

    def load(self):
        rows = [self.new_row() for _ in range(4)]
        data = {name: [row[name] for row in rows] for name in ("id", "p")}
        for name in self.pick.sample(NAMES, 2):
            slot = self.columns[name][0] if name in self.columns else self.hidden.setdefault(name, object())
            kind = self.pick.choice(["INT", "STRING"])
            for row in rows:
                row[slot] = self.value(kind)
            data[self.pick.choice([name, name.upper()])] = [row[slot] for row in rows]
        self.desk.load(data)

    def insert(self):
        row = self.new_row()
        name = self.column()
        row[self.columns[name][0]] = value = self.value(self.columns[name][1])
        self.desk.sql(f"INSERT INTO t (id, p, {name}) VALUES ({row['id']}, {row['p']}, {literal(value)})")

    def update(self):
        (text, test) = self.condition()
        name = self.column()
        value = self.value(self.columns[name][1])
        for row in list(filter(test, self.rows)):
            row |= {self.columns[name][0]: value, "p": (row["p"] + row["id"]) % 3}
        self.desk.sql(f"UPDATE t SET {name} = {literal(value)}, p = (p + id) % 3 WHERE {text}")

    def delete(self):
        text, test = self.condition()
        self.rows = [row for row in self.rows if not test(row)]
        self.desk.sql(f"DELETE FROM t WHERE {text}")

    def merge(self):
        (text, test) = self.condition()
        name = self.column()
        slot = self.columns[name][0]
        value = self.value(self.columns[name][1])
        matched = self.pick.sample(self.rows, len(self.rows) // 2)
        self.rows = [row for row in self.rows if not (row in matched and test(row))]
        for row in matched:
            row[slot] = value
        new = self.new_row()
        self.desk.sql(
            f"""MERGE INTO t USING unnest({[row["id"] for row in [*matched, new]]}) s(key) ON id = key
            WHEN MATCHED AND {text} THEN DELETE WHEN MATCHED THEN UPDATE SET {name} = {literal(value)}
            WHEN NOT MATCHED THEN INSERT (id, p) VALUES (key, {new["p"]})"""
        )

    def optimize(self):
        self.desk.sql("OPTIMIZE t")

    def remember(self):
        self.versions[self.desk.version] = [dict(row) for row in self.rows], dict(self.columns), dict(self.hidden)

    def restore(self):
        version = self.pick.choice(list(self.versions)[-5:])
        rows, columns, hidden = self.versions[version]
        self.rows = [dict(row) for row in rows]
        self.columns = dict(columns)
        self.hidden = dict(hidden)
        self.desk.sql(f"RESTORE TABLE t TO VERSION {version}")

    def retype(self):
        name = self.column()
        kind = self.pick.choice(["INT", "BIGINT", "STRING"])
        self.columns[name] = self.columns[name][0], kind
        self.desk.sql(f"ALTER TABLE t ALTER {name} TYPE {kind}")

    def reshape(self):
        name = self.pick.choice(NAMES)
        old = self.column()
        kind = self.pick.choice(["INT", "STRING"])
        if name in self.columns and len(self.columns) > 1:
            del self.columns[name]
            self.desk.sql(f"ALTER TABLE t DROP {name}")
        elif name not in self.columns and name not in self.hidden and self.pick.random() < 0.5:
            self.columns = {name if other == old else other: column for other, column in self.columns.items()}
            self.desk.sql(f"ALTER TABLE t RENAME {old} TO {name}")
        elif name not in self.columns:
            self.columns[name] = self.hidden.pop(name, object()), kind
            self.desk.sql(f"ALTER TABLE t ADD {self.pick.choice([name, name.upper()])} {kind}")


def literal(value):
    return "NULL" if value is None else repr(value)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.sample(0, 1)
def test_the_table_and_its_feed_equal_the_model(desk, seed):
    partitions = "PARTITIONED BY (p)" * (seed % 2)
    properties = f"TBLPROPERTIES ('delta.enableDeletionVectors' = {seed % 4 < 2})"
    desk.sql(f"CREATE TABLE t (id INT, p INT, a INT, b STRING) {partitions} {properties}")
    model = Model(desk, random.Random(seed))
    steps = [model.load, model.insert, model.update, model.delete, model.merge, model.retype, model.reshape]
    for step in model.pick.choices([*steps, model.optimize, model.restore], [3, 1, 2, 1, 2, 2, 3, 1, 1], k=30):
        model.remember()
        step()
        assert bag(desk.rows("FROM t")) == bag(model.table()), step.__name__
    desk.assert_feed_replays()
