"""The copy puts each row into the very partition that the server has put it into, by bounds from the catalog or DDL."""

import random

import pytest

from tailrace.stream.evaluation import Undecidable, meets
from tailrace.stream.messages import SchemaChange
from tailrace_connectors.mysql.schema.partitions import Scheme

MOMENTS = [f"{year}-{day}" for year in (1972, 2024, 2025) for day in ("01-01", "02-28", "02-28 23:59:59", "12-31")]
DAYS = sorted({moment[:10] for moment in MOMENTS})
ANCIENT = ["0004-02-29", "1000-01-01", "1969-12-31"]
NUMBERS = [-128, -7, -1, 0, 1, 2, 99, 127]
# The columns, the key, the rows' values, and the bounds in ascending order.
SCHEMES = [
    ("a TINYINT", "{} (a)", [[*NUMBERS, None]], [*NUMBERS[1:], 300]),
    ("a BIGINT UNSIGNED", "{} (a)", [[0, 5, 2**63, 2**64 - 2]], [0, 1, 5, 2**63 - 2]),
    ("a DATETIME", "{} (TO_DAYS(a))", [MOMENTS + ANCIENT], [f"TO_DAYS('{day}')" for day in ANCIENT + DAYS]),
    ("a DATE", "{} (YEAR(a))", [DAYS + ANCIENT], [1000, 1972, "YEAR('2024-05-05')", 2025]),
    ("a DATE", "{} (MONTH(a))", [DAYS], [1, 2, 3, 12]),
    ("a DATETIME", "{} (TO_SECONDS(a))", [MOMENTS + ANCIENT], [f"TO_SECONDS('{it}')" for it in ANCIENT + MOMENTS]),
    ("a TIMESTAMP NULL", "{} (UNIX_TIMESTAMP(a))", [MOMENTS], [f"UNIX_TIMESTAMP('{it}')" for it in MOMENTS]),
    ("a DATETIME", "{} COLUMNS (a)", [MOMENTS], [f"'{moment}'" for moment in MOMENTS]),
    ("a INT, b DATE", "{} COLUMNS (a, b)", [[0, 1, 2], DAYS], [f"{n}, '{day}'" for n in range(3) for day in DAYS]),
    ("a INT, b INT", "RANGE COLUMNS (a, b)", [[0, 1, 2, None]] * 2, ["0, 1", "0, MAXVALUE", "1, 0", "1, 2", "2, 1"]),
    ("a VARCHAR(9)", "LIST COLUMNS (a)", [["", "de", "it''s", "é", None]], ["''", "'de'", "'it''s'", "'é'", "NULL"]),
]


def literal(value):
    return "NULL" if value is None else f"'{value}'"


def definitions(dice, key, bounds):
    if key.startswith("RANGE"):
        chosen = [bounds[place] for place in sorted(dice.sample(range(len(bounds)), 3))]
        return [f"PARTITION p{n} VALUES LESS THAN ({bound})" for n, bound in enumerate(chosen)]
    shuffled = [f"({bound})" if "," in key else str(bound) for bound in dice.sample(bounds, len(bounds))]
    return [f"PARTITION p{n} VALUES IN ({', '.join(shuffled[n::3])})" for n in range(3)]


def assert_placed(database, rig, derived):
    placed = 0
    for name, copy in rig.read(list(derived.values())).items():
        rows = copy.snapshot
        scheme = Scheme.of(derived[name])
        assert scheme == Scheme.of(copy.table), name
        for partition in scheme.names:
            found = set(rows["id"].filter(meets(rows, scheme.rows_of([partition]))).to_pylist())
            assert found == {
                int(row) for (row,) in database.execute(f"SELECT id FROM {name} PARTITION ({partition})")
            }, name
            placed += len(found)
    assert placed > 200


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 5))])
def test_random_partitions_hold_the_rows_that_the_server_says(database, follow, seed):
    dice = random.Random(seed)
    zone = f"SET time_zone = '{dice.choice(['+00:00', '-03:30'])}'"
    creations = []
    changes = []
    for number, (columns, key, values, bounds) in enumerate(SCHEMES):
        key = key.format(dice.choice(["RANGE", "RANGE", "LIST"]))
        first, *later = definitions(dice, key, bounds)
        creations.append(f"CREATE TABLE t{number} (id INT, {columns}) PARTITION BY {key} ({first})")
        changes.append(f"ALTER TABLE t{number} ADD PARTITION ({', '.join(later)})")
        rows = ([row, *map(dice.choice, values)] for row in range(40))
        listed = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
        changes.append(f"INSERT IGNORE INTO t{number} VALUES {listed}")
    rig = follow(zone, *creations)
    events = rig.run(zone, *changes)
    assert_placed(database, rig, {it.table.name: it.table for it in events if isinstance(it, SchemaChange)})


def test_a_zero_date_is_not_guessed_at(follow):
    rig = follow(
        "SET sql_mode = ''",
        "CREATE TABLE t (id INT, a DATE) PARTITION BY RANGE (YEAR(a))"
        " (PARTITION p VALUES LESS THAN (2000), PARTITION q VALUES LESS THAN MAXVALUE)",
        "INSERT INTO t VALUES (1, '2024-00-00')",
    )
    with pytest.raises(Undecidable, match="adjusted"):
        meets(rig.copies["t"].snapshot, Scheme.of(rig.copies["t"].table).rows_of(["p"]))
