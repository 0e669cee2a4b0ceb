"""The copy puts each row into the very partition that the server has put it into."""

import random
import uuid

import pyarrow as pa
import pytest

from tailrace.stream.conditions import why_unknown
from tailrace.stream.evaluation import Undecidable, meets
from tailrace_connectors.postgres.schema.partition_tree import PartitionTree

TEXTS = [
    "",
    "a",
    "A",
    "a ",
    "it's",
    "TO",
    "NULL",
    "(,)",
    "é",
    "订单",
    "twelve bytes",
    "more than twenty-four bytes of it",
]


def _moment(dice):
    return (
        f"{dice.choice([1, 1969, 1999, 2024]) + dice.randrange(1, 3):04}-02-28 23:59:59.{dice.choice([0, 5, 999999])}"
    )


# By type, a maker of values and the strategies for which the copy must have an answer.
TYPES = {
    "smallint": (lambda dice: dice.randrange(-5, 6), "RANGE LIST HASH"),
    "integer": (lambda dice: dice.choice([-(2**31), -7, 0, 1, 2, 70_000, 2**31 - 1]), "RANGE LIST HASH"),
    "bigint": (lambda dice: dice.choice([-(2**63), -(2**40), -1, 0, 5, 2**32, 2**63 - 1]), "RANGE LIST HASH"),
    "date": (lambda dice: _moment(dice)[:10], "RANGE LIST HASH"),
    "timestamp": (_moment, "RANGE LIST HASH"),
    "timestamptz": (lambda dice: _moment(dice) + dice.choice(["+00", "-05:30"]), "RANGE LIST HASH"),
    "uuid": (lambda dice: uuid.UUID(int=dice.randrange(12) * 0x1357 << dice.choice([0, 110])), "RANGE LIST HASH"),
    'text COLLATE "C"': (lambda dice: dice.choice(TEXTS), "RANGE LIST HASH"),
    "varchar(40)": (lambda dice: dice.choice(TEXTS), "LIST HASH"),
    "numeric(6,2) NOT NULL": (lambda dice: dice.randrange(-6, 6) / 4, "RANGE LIST"),
    "boolean": (lambda dice: dice.random() < 0.5, "LIST"),
    "mood": (lambda dice: dice.choice(["sad", "ok", "happy"]), "LIST"),
}


def literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def attempt(statement):
    """Run a statement that the server may refuse, as for bounds that overlap or a row that has no partition."""
    return f"DO $do$ BEGIN {statement}; EXCEPTION WHEN invalid_object_definition OR check_violation THEN END $do$"


def partition(database, dice, name, declaration, types, depth):
    strategy = dice.choice(sorted({each for kind in types for each in TYPES[kind][1].split()}))
    usable = [number for number, kind in enumerate(types) if strategy in TYPES[kind][1]]
    key = dice.sample(usable, 1 if strategy == "LIST" else dice.randint(1, min(2, len(usable))))
    database.execute(attempt(f"{declaration} PARTITION BY {strategy} ({', '.join(f'c{n}' for n in key)})"))
    if not database.execute(f"SELECT to_regclass('{name}')")[0][0]:
        return

    def end():
        values = [literal(TYPES[types[number]][0](dice)) for number in key]
        cut = dice.choice([len(key)] * 4 + list(range(len(key))))
        return ", ".join(values[:cut] + [dice.choice(["MINVALUE", "MAXVALUE"])] * (len(key) - cut))

    for number in range(6):
        listed = [dice.choice([TYPES[types[key[0]]][0](dice)] * 6 + [None]) for _ in range(dice.randint(1, 3))]
        bound = {
            "HASH": f"FOR VALUES WITH (MODULUS {(modulus := dice.choice([3, 6]))}, REMAINDER {number % modulus})",
            "LIST": f"FOR VALUES IN ({', '.join(map(literal, listed))})",
            "RANGE": f"FOR VALUES FROM ({end()}) TO ({end()})",
        }[strategy]
        child = f"CREATE TABLE {name}_{number} PARTITION OF {name} "
        child += "DEFAULT" if number == 5 and strategy != "HASH" else bound
        if depth and dice.random() < 0.3:
            partition(database, dice, f"{name}_{number}", child, types, depth - 1)
        else:
            database.execute(attempt(f"{child}; ALTER TABLE {name}_{number} REPLICA IDENTITY FULL"))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 8))])
def test_random_partitions_hold_the_rows_that_the_server_says(database, mirror, seed):
    dice = random.Random(seed)
    database.execute("CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')")
    for number, first in enumerate(TYPES):
        types = [first, dice.choice(list(TYPES))]
        columns = ", ".join(f"c{place} {kind}" for place, kind in enumerate(types))
        partition(database, dice, f"t{number}", f"CREATE TABLE t{number} (id int, {columns})", types, depth=1)
        inserts = []
        for row in range(60):
            values = [None if "NOT" not in it and dice.random() < 0.1 else TYPES[it][0](dice) for it in types]
            inserts.append(attempt(f"INSERT INTO t{number} VALUES ({row}, {', '.join(map(literal, values))})"))
        database.execute("; ".join(inserts))
    mirror.sync()
    placed = 0
    for name, copy in mirror.copies.items():
        rows = copy.arrow()
        tree = PartitionTree.of(copy.table)
        homes = dict(database.execute(f"SELECT id, tableoid FROM {name}"))
        for oid in (node.oid for node in tree.nodes.values() if not node.strategy):
            found = set(rows["id"].filter(meets(rows, tree.rows_of(oid))).to_pylist())
            assert found == {row for row, home in homes.items() if home == oid}, (name, tree.nodes[oid])
            placed += len(found)
    assert placed > 300


@pytest.mark.parametrize(
    ("column", "key", "bound", "cause"),
    [
        ("c int", "RANGE ((c + 1))", "FROM (0) TO (9)", "an expression"),
        ("c text", "RANGE (c)", "FROM ('a') TO ('n')", "only the server can compare values of c"),
        ("c float8", "RANGE (c)", "FROM (0) TO (9)", "only the server can compare values of c"),
    ],
)
def test_other_keys_have_no_answer(database, mirror, column, key, bound, cause):
    database.execute(
        f"CREATE TABLE t ({column}) PARTITION BY {key}",
        f"CREATE TABLE p PARTITION OF t FOR VALUES {bound}",
        "ALTER TABLE p REPLICA IDENTITY FULL",
    )
    mirror.sync()
    tree = PartitionTree.of(mirror.known["t"])
    assert cause in why_unknown(tree.rows_of(max(tree.nodes)))


@pytest.mark.parametrize(
    ("column", "listed", "doubtful"),
    [("date", "'9999-12-31'", "'infinity'"), ("numeric(5,1)", "NULL, 1", "'NaN'"), ("numeric", "1.0", "1.00")],
)
def test_a_row_that_the_copy_cannot_place_is_not_guessed_at(database, mirror, column, listed, doubtful):
    database.execute(
        f"CREATE TABLE t (c {column}) PARTITION BY LIST (c)",
        f"CREATE TABLE p PARTITION OF t FOR VALUES IN ({listed}); CREATE TABLE rest PARTITION OF t DEFAULT",
        "ALTER TABLE p REPLICA IDENTITY FULL; ALTER TABLE rest REPLICA IDENTITY FULL",
        f"INSERT INTO t VALUES ({doubtful})",
    )
    mirror.sync()
    copy = mirror.copies["t"]
    rows = PartitionTree.of(copy.table).rows_of(database.execute("SELECT 'p'::regclass::oid")[0][0])
    assert len(meets(pa.table(copy.table.schema.empty_table()), rows)) == 0
    with pytest.raises(Undecidable, match="partitioned by c"):
        meets(copy.arrow(), rows)
