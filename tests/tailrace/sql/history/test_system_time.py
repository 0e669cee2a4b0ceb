"""table_history and FOR SYSTEM_TIME: what they give, and what they refuse."""

import random
import threading
from collections import Counter

import pytest

from tailrace.delta.files import parquet
from tailrace.errors import AccessDenied, NotFound, SqlError
from tailrace.sql.engine.engine import Engine
from tailrace.sql.engine.history import replay
from tailrace.sql.engine.history.coverage import OutsideHistory
from tailrace.stream.messages import (
    Blocked,
    RereadRequired,
)
from tailrace_sinks.mirror.table_writer import TableWriter
from tests.sinks.mirror.simulation import Crash
from tests.tailrace.sql.history.shop import Shop, at


def test_the_changes_the_past_rows_and_the_versions(order):
    columns = order.sql("FROM table_history('shop.t')").column_names
    assert columns == ["id", "v", "_op", "_source_time", "_transaction", "_sequence", "_is_snapshot"]
    changes = "SELECT _op, id, v, _source_time, _transaction FROM table_history('t') h"
    assert order.ask(f"{changes} WHERE h._source_time <= ? ORDER BY _sequence", at(20)) == [
        ("r", 1, "new", at(0), None),
        ("u", 1, "unseen", at(10), "log:1"),
        ("u", 1, "paid", at(10), "log:1"),
        ("c", 2, "new", at(10), "log:1"),
        ("d", 2, "new", at(20), "log:2"),
        ("c", 3, "new", at(20), "log:2"),
    ]
    assert order.ask("SELECT count(*) FROM table_history('t')") == [(9,)]
    assert order.as_of(0) == order.as_of(9.999999) == [(1, "new")]
    assert order.as_of(10) == [(1, "paid"), (2, "new")]
    assert order.as_of(29) == [(1, "paid"), (3, "new")]
    assert order.as_of(30) == []
    assert order.as_of(10**9) == [(1, "again")]
    assert order.versions() == [
        (1, "again", 40, None),
        (1, "new", 0, 10),
        (1, "paid", 10, 30),
        (2, "new", 10, 20),
        (3, "new", 20, 30),
    ]
    counts = "(SELECT count(*) FROM t FOR SYSTEM_TIME AS OF ?), (SELECT count(_valid_to) FROM t FOR SYSTEM_TIME ALL)"
    assert order.ask(f"SELECT {counts}", at(10)) == [(2, 4)]


def test_they_stand_wherever_a_table_can(order):
    query = """
        WITH gone AS (SELECT id, _source_time AS time FROM table_history('shop.t') WHERE _op = 'd')
        SELECT old.v, shop.t.v, (SELECT count(*) FROM t FOR SYSTEM_TIME ALL AS every WHERE every.id = old.id)
        FROM t FOR SYSTEM_TIME AS OF TIMESTAMP '2020-05-01' + INTERVAL 10 SECOND old
        JOIN shop.t FOR SYSTEM_TIME AS OF (SELECT min(_source_time) FROM table_history('t')) USING (id)
        SEMI JOIN gone USING (id)"""
    expected = [("paid", "new", 3)]
    assert order.ask(query) == expected
    order.sql(f"CREATE DATABASE own; CREATE TABLE own.copy (a STRING, b STRING, n INT); INSERT INTO own.copy {query}")
    assert order.ask("FROM own.copy") == expected
    merge = "MERGE INTO own.copy USING t FOR SYSTEM_TIME ALL ON t.v = a WHEN MATCHED THEN UPDATE SET n = t.id"
    assert order.ask(f"{merge}; SELECT n FROM own.copy") == [(1,)]
    assert order.ask(f"CREATE VIEW own.past (a, b, n) AS {query}; FROM own.past") == expected


def test_they_need_the_right_to_read_the_table(order):
    order.sql("CREATE USER ada PASSWORD 'a long password'; CREATE DATABASE own; GRANT READ ON DATABASE own TO ada")
    sources = ("table_history('shop.t')", "shop.t FOR SYSTEM_TIME ALL", "shop.t FOR SYSTEM_TIME AS OF now()")
    for source in sources:
        with pytest.raises((NotFound, AccessDenied), match="permission"):
            order.ask(f"FROM {source}", user="ada")
    order.sql("CREATE VIEW own.paid AS SELECT id FROM shop.t FOR SYSTEM_TIME ALL WHERE v = 'paid'")
    assert order.ask("FROM own.paid WHERE id = 1", user="ada") == [(1,)]
    order.sql("GRANT READ ON TABLE shop.t TO ada")
    assert [len(order.ask(f"FROM {source}", user="ada")) for source in sources] == [9, 5, 1]


def test_what_has_no_history_says_why(tmp_path):
    shop = Shop(tmp_path, "")
    shop.read("t", 0)
    shop.sql("CREATE DATABASE own; CREATE TABLE own.m (id INT); CREATE VIEW own.v AS FROM shop.t")
    for name, words in {"shop.t": "history = true", "own.m": "managed table", "own.v": "view"}.items():
        for source in (
            f"table_history('{name}')",
            f"{name} FOR SYSTEM_TIME ALL",
            f"{name} FOR SYSTEM_TIME AS OF now()",
        ):
            with pytest.raises((NotFound, SqlError), match=words):
                shop.sql(f"FROM {source}")
    for script, words in {
        "FROM table_history('t', 1)": r"Write table_history\('db.table'\)",
        "FROM t AS x FOR SYSTEM_TIME ALL": "right after the name",
        "FROM t FOR SYSTEM_TIME AS OF 3": "Expected a timestamp",
    }.items():
        with pytest.raises(SqlError, match=words):
            shop.sql(script)


def test_a_time_before_the_history_in_a_gap_or_after_its_table_stopped_is_refused(shop):
    shop.read("t", 0.000001, [(1, "a")])
    shop.write(10, t=[((1, "a"), (1, "b"))])
    shop.commit(RereadRequired("t", "a test"))
    shop.write(20)
    with pytest.raises(OutsideHistory, match="It ends at 2020-05-01 00:00:10 UTC"):
        shop.as_of(15)
    shop.read("t", 30, [(2, "c")])
    shop.write(40)
    shop.commit(Blocked("t", "a test", "none"))
    shop.write(50)
    for seconds, words in {
        0: "The earliest time that it covers is 2020-05-01 00:00:00.000001 UTC",
        15: "gap after 2020-05-01 00:00:10 UTC and before 2020-05-01 00:00:30 UTC",
        41: "It ends at 2020-05-01 00:00:40 UTC",
    }.items():
        with pytest.raises(OutsideHistory, match=words):
            shop.as_of(seconds)
    assert shop.ask("FROM t FOR SYSTEM_TIME AS OF '2020-05-01 00:00:00.000001 UTC'") == [(1, "a")]
    assert (shop.as_of(10), shop.as_of(30), shop.as_of(40)) == ([(1, "b")], [(2, "c")], [(2, "c")])
    assert shop.ask("SELECT _op, _is_snapshot FROM table_history('t') WHERE v = 'b' ORDER BY _sequence") == [
        ("u", False),
        ("d", True),
    ]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sample("0")
def test_two_tables_show_a_state_that_the_source_had(shop, seed):
    """Commit times tie and go backwards. One table has a key, and the other has equal rows."""
    dice = random.Random(seed)
    shop.read("t", 0)
    shop.read("bag", 0, key=())
    rows = {"t": [], "bag": []}
    states = {0: {"t": [], "bag": []}}
    clock = 0
    for number in range(40):
        changes = {name: [] for name in dice.sample(sorted(rows), dice.randint(1, 2))}
        for name, pairs in changes.items():
            for _ in range(dice.randint(1, 3)):
                old = rows[name].pop(dice.randrange(len(rows[name]))) if rows[name] and dice.random() < 0.5 else None
                new = dice.randrange(5), dice.choice("ab")
                is_taken = name == "t" and new[0] in dict(rows[name])
                new = None if is_taken or (old and dice.random() < 0.3) else new
                rows[name] = [*rows[name], *filter(None, [new])] if old or new else []
                pairs.append((old, new))
        seconds = max(number // 3 + dice.randint(-2, 2), 1)
        clock = max(clock, seconds)
        states[clock] = {name: sorted(its) for name, its in rows.items()}
        (shop.commit if dice.random() < 0.2 else shop.send)(shop.transaction(seconds, **changes))
    shop.commit()
    for name in rows:
        versions = shop.versions(name)
        for seconds, state in states.items():
            assert shop.as_of(seconds, name) == state[name]
            assert sorted(row[:2] for row in versions if row[2] <= seconds < (row[3] or 99)) == state[name]
        for where, test in {
            "id = 2": lambda row: row[0] == 2,
            "id IN (1, 4) AND v = 'a'": lambda row: row[0] in (1, 4) and row[1] == "a",
            "id = 3 AND _valid_to IS NULL": lambda row: row[0] == 3 and row[3] is None,
            f"_valid_from >= '{at(8)}'": lambda row: row[2] >= 8,
            f"_valid_from < '{at(5)}' AND v = 'b'": lambda row: row[2] < 5 and row[1] == "b",
        }.items():
            assert Counter(shop.versions(name, where)) == Counter(filter(test, versions)), where
        filtered = shop.ask(f"FROM {name} FOR SYSTEM_TIME AS OF ? WHERE v = 'a' ORDER BY ALL", at(clock))
        assert filtered == [row for row in states[clock][name] if row[1] == "a"]


def test_versions_of_transactions_with_one_commit_time_are_all_kept(shop):
    for name, key in (("t", ("id",)), ("bag", ())):
        shop.read(name, 0, key=key)
    for pairs in ([(None, (1, "a"))], [((1, "a"), (1, "unseen")), ((1, "unseen"), (1, "b"))]):
        shop.write(5, t=pairs, bag=pairs)
    assert shop.versions("t") == shop.versions("bag") == [(1, "a", 5, 5), (1, "b", 5, None)]


def test_in_the_middle_of_a_round_and_after_a_crash_there_no_table_is_ahead(shop, monkeypatch):
    for name in ("a", "b"):
        shop.read(name, 0)
    shop.write(10, a=[(None, (1, ""))], b=[(None, (1, ""))])
    commit = TableWriter.commit
    has_committed = threading.Event()

    def commit_only_the_first(table, *arguments, **options):
        if table.name == "b":
            assert has_committed.wait(60)
            raise Crash
        commit(table, *arguments, **options)
        has_committed.set()

    def seen():
        sources = ("{} FOR SYSTEM_TIME AS OF now()", "{} FOR SYSTEM_TIME ALL", "table_history('{}')")
        highest = (f"(SELECT max(id) FROM {source.format(name)})" for source in sources for name in "ab")
        return set(shop.ask(f"SELECT {', '.join(highest)}")[0])

    second = shop.transaction(20, a=[(None, (2, ""))], b=[(None, (2, ""))])
    monkeypatch.setattr(TableWriter, "commit", commit_only_the_first)
    with pytest.raises(Crash):
        shop.commit(second)
    monkeypatch.setattr(TableWriter, "commit", commit)
    assert seen() == {1}
    shop.restart()
    assert seen() == {1}
    shop.commit(second)
    assert seen() == {2}


def test_filters_on_time_and_key_skip_files(shop, monkeypatch):
    """Each of eight commits inserts ten keys of its own."""
    shop.read("t", 0)
    for number in range(8):
        shop.write(number + 1, t=[(None, (number * 10 + key, "x")) for key in range(10)])
    paths = set()
    opened = parquet.opened
    monkeypatch.setattr(parquet, "opened", lambda *given: paths.add(given[1]) or opened(*given))
    for source, rows, files in [
        ("t FOR SYSTEM_TIME AS OF now()", 80, 8),
        (f"t FOR SYSTEM_TIME AS OF '{at(2.5)}'", 20, 2),
        ("t FOR SYSTEM_TIME AS OF now() WHERE id = 35", 1, 1),
        ("t FOR SYSTEM_TIME AS OF now() WHERE id IN (5, 75) AND v = 'x'", 2, 2),
        ("t FOR SYSTEM_TIME ALL WHERE id BETWEEN 38 AND 41 AND _valid_to IS NULL", 4, 2),
        (f"t FOR SYSTEM_TIME ALL WHERE _valid_from > '{at(6.5)}'", 20, 2),
        ("table_history('t') WHERE id = 35", 1, 1),
        (f"table_history('t') WHERE _source_time BETWEEN '{at(2.5)}' AND '{at(4.5)}'", 20, 2),
    ]:
        paths.clear()
        assert (len(shop.ask(f"FROM {source}")), len(paths)) == (rows, files), source


def test_one_key_is_sought_only_back_to_its_last_change(shop, monkeypatch):
    """Each commit changes the lowest and the highest key, so no file's bounds rule out any."""
    shop.read("t", 0, [(key, "0") for key in range(5)])
    others = {3: [((2, "0"), (2, "new"))], 4: [((3, "0"), None)]}
    for number in range(1, 6):
        shop.write(number, t=[((key, str(number - 1)), (key, str(number))) for key in (0, 4)] + others.get(number, []))
    paths = set()
    opened = parquet.opened
    monkeypatch.setattr(parquet, "opened", lambda *given: paths.add(given[1]) or opened(*given))
    for seconds, where, rows, files in [
        (9, "id = 4", [(4, "5")], 1),
        (9, "id = 3", [], 2),
        (9, "id = 2", [(2, "new")], 3),
        (9, "id = 2 AND v = '0'", [], 3),
        (9, "id = 1", [(1, "0")], 6),
        (3.5, "id = 4", [(4, "3")], 1),
    ]:
        paths.clear()
        found = shop.ask(f"FROM t FOR SYSTEM_TIME AS OF ? WHERE {where}", at(seconds))
        assert (found, len(paths)) == (rows, files), where


def test_stopping_a_query_stops_its_replay(order, monkeypatch):
    monkeypatch.setattr(replay, "_LAST_OF_EACH_KEY", f"SELECT max(place + range) FROM {{images}}, range({10**15})")
    engines = []
    run = Engine.run

    def run_and_stop_the_outer(engine, *arguments, **options):
        engines.append(engine)
        if len(engines) == 2:
            engines[0]._stopping.set()
        return run(engine, *arguments, **options)

    monkeypatch.setattr(Engine, "run", run_and_stop_the_outer)
    with pytest.raises(SqlError, match="was stopped"):
        order.as_of(10)
