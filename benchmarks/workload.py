"""The 10-column orders table, its backlog of changes, and the proof that a copy equals it."""

import io
import random
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.csv

from testbed.databases import Database
from testbed.orders import TIMESTAMP

CHANGES_PER_TRANSACTION = 100
_INSERTS, _UPDATES, _DELETES = 20, 70, 10
_DIGITS = "(" + " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"
_LOAD_ROWS = 100_000
# Every value follows from the row's number `n`.
_VALUES = """n, MOD(n * 7919, 1000003), MOD(n, 9) + 1, MOD(n * 104729, 10000000) / 100.0, MOD(n * 31, 9973) / 8.0,
    MOD(n, 3) = 0, CONCAT('status-', MOD(n, 5)), CONCAT('customer', MOD(n * 7919, 1000003), '@example.com'),
    CASE WHEN MOD(n, 10) > 0 THEN MD5(CONCAT('note', n)) END, {placed}"""
_PLACED = {
    "mysql": "TIMESTAMPADD(MICROSECOND, n * 1000003, '2026-01-01')",
    "postgres": "TIMESTAMP '2026-01-01' + n * INTERVAL '1000003 microseconds'",
}


class Workload:
    def __init__(self, database: Database, rows: int) -> None:
        self.database, self._random = database, random.Random(1)
        self._live, self._next_id = list(range(rows)), rows
        database.execute(
            "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer BIGINT, quantity INT, amount DECIMAL(12,2),"
            " weight DOUBLE PRECISION, paid BOOLEAN, status VARCHAR(20), email VARCHAR(60), note VARCHAR(100),"
            f" placed {TIMESTAMP[database.kind]})"
        )
        database.execute(*self.loading(0, rows))

    def loading(self, first: int, stop: int) -> Iterator[str]:
        """Statements that insert the rows with these ids."""
        number = " + ".join(f"{10**place} * d{place}.d" for place in range(5))
        numbers = f"SELECT {number} AS i FROM " + ", ".join(f"{_DIGITS} d{place}" for place in range(5))
        for start in range(first, stop, _LOAD_ROWS):
            yield self._insert(f"SELECT {start} + i AS n FROM ({numbers}) a WHERE i < {stop - start}")

    def write_backlog(self, changes: int, one_transaction: bool = False) -> None:
        with self.database.connect() as connection:
            cursor = connection.cursor()
            cursor.execute("BEGIN")
            for _ in range(changes // CHANGES_PER_TRANSACTION):
                for statement in self._statements() + ([] if one_transaction else ["COMMIT", "BEGIN"]):
                    cursor.execute(statement)
            cursor.execute("COMMIT")

    def dump(self, schema: pa.Schema) -> pa.Table:
        """The source's rows by id, read without any of Tailrace's decoders."""
        columns = ", ".join("COALESCE(note, '')" if name == "note" else name for name in schema.names)
        lines = self.database.execute(f"SELECT CONCAT_WS(',', {columns}) FROM orders ORDER BY id")
        conversion = pyarrow.csv.ConvertOptions(
            column_types=schema, strings_can_be_null=True, true_values=["t"], false_values=["f"]
        )
        text = io.BytesIO("\n".join(line for (line,) in lines).encode())
        return pyarrow.csv.read_csv(text, pyarrow.csv.ReadOptions(column_names=schema.names), None, conversion)

    def _statements(self) -> list[str]:
        new_ids = range(self._next_id, self._next_id + _INSERTS)
        self._next_id += _INSERTS
        self._live += new_ids
        updated = self._random.sample(self._live, _UPDATES)
        deleted = [self._take_live_id() for _ in range(_DELETES)]
        return [
            self._insert(" UNION ALL ".join(f"SELECT {id_} AS n" for id_ in new_ids)),
            f"UPDATE orders SET amount = amount + 1, status = 'status-{self._random.randrange(5)}'"
            f" WHERE id IN ({', '.join(map(str, updated))})",
            f"DELETE FROM orders WHERE id IN ({', '.join(map(str, deleted))})",
        ]

    def _take_live_id(self) -> int:
        place = self._random.randrange(len(self._live))
        self._live[place], self._live[-1] = self._live[-1], self._live[place]
        return self._live.pop()

    def _insert(self, numbers: str) -> str:
        kind = self.database.kind
        wide = f"SELECT CAST(n AS {'SIGNED' if kind == 'mysql' else 'BIGINT'}) AS n FROM ({numbers}) b"
        return f"INSERT INTO orders SELECT {_VALUES.format(placed=_PLACED[kind])} FROM ({wide}) c ORDER BY n"
