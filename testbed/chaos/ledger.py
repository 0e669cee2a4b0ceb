"""The checks of one source's histories: each replays to its table, and they hold each transfer once."""

from collections import Counter
from collections.abc import Mapping

from tailrace.connection import Connection
from tailrace.warehouse.history.reading import open_history
from tailrace.warehouse.history.records import Period
from testbed.chaos.bank import Bank
from testbed.chaos.history import bag_of
from testbed.compare import Bag, assert_same_rows

_COLUMNS = "* EXCLUDE (_op, _source_time, _transaction, _sequence, _is_snapshot)"
# These replays are plain SQL, so that they share no code with FOR SYSTEM_TIME.
_BY_KEY = f"""
    SELECT {_COLUMNS} FROM table_history(?)
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY _sequence DESC) = 1 AND _op <> 'd'"""
_BY_COUNT = f"""
    SELECT {_COLUMNS} FROM table_history($1) WHERE _op <> 'd'
    EXCEPT ALL SELECT {_COLUMNS} FROM table_history($1) WHERE _op = 'd'"""
_REPEATED = """
    SELECT entry, string_agg(_op, '' ORDER BY _sequence) AS ops FROM table_history(?) GROUP BY entry
    HAVING NOT regexp_full_match(ops, '[cr](dr)*d?') LIMIT 3"""
_ENTRIES = "SELECT entry, _op, _sequence FROM table_history(?) WHERE _sequence > ? AND _op <> 'd'"
_UNMATCHED = """
    SELECT _transaction, sum(updates) AS surplus FROM (
        SELECT _transaction, 1 AS updates FROM table_history($1) WHERE _sequence > $3 AND _op = 'u'
        UNION ALL
        SELECT _transaction, if(note = 'marker', -1, -2) FROM table_history($2) WHERE _sequence > $3 AND _op = 'c'
    ) GROUP BY _transaction HAVING surplus <> 0 LIMIT 3"""


class Ledger:
    def __init__(self, warehouse: Connection, source: str, bank: Bank, counts: Counter[str]) -> None:
        self._warehouse = warehouse
        self._source = source
        self._bank = bank
        self._counts = counts
        self._periods: dict[str, list[Period]] = {}
        self._sequence = -1
        """That of the last marker's entry, with which the last audit ended."""

    def audit(self, expected: Mapping[str, Bag]) -> None:
        """Call it while the bank is paused, once its tables have the `expected` rows."""
        accounts = f"{self._source}.accounts"
        journal = f"{self._source}.journal"
        for name in (name for name in expected if name.startswith(f"{self._source}.")):
            replayed = self._warehouse.sql(_BY_COUNT if name == journal else _BY_KEY, [name]).to_pylist()
            assert_same_rows(expected[name], bag_of(replayed), f"the replayed history of {name}")
        repeated = self._warehouse.sql(_REPEATED, [journal]).to_pylist()
        assert not repeated, f"the history of {journal} does not add and delete each entry once: {repeated}"
        entries = self._warehouse.sql(_ENTRIES, [journal, self._sequence]).to_pylist()
        inserted = {row["entry"] for row in entries if row["_op"] == "c"}
        committed, rolled_back = self._bank.take_outcomes()
        assert not inserted & rolled_back, f"the history of {journal} has the rolled back {inserted & rolled_back}"
        # A table that was read again has a gap, in which it has only what the re-read found.
        with_gaps = {name for name in (accounts, journal) if self._has_new_gap(name)}
        if journal not in with_gaps:
            assert committed <= inserted, f"the history of {journal} lacks the transfers {committed - inserted}"
            self._counts["transfers found once in the history"] += len(committed)
        if not with_gaps:
            unmatched = self._warehouse.sql(_UNMATCHED, [accounts, journal, self._sequence]).to_pylist()
            assert not unmatched, f"the history of {accounts} lacks two updates for each transfer: {unmatched}"
        self._sequence = max(row["_sequence"] for row in entries)

    def _has_new_gap(self, name: str) -> bool:
        table = self._warehouse.open_table(name)
        history = open_history(table, table.log.snapshot())
        earlier = self._periods.get(name)
        self._periods[name] = history.periods if history else []
        return earlier != self._periods[name]
