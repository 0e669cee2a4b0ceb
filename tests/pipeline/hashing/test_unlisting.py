"""What becomes of a history when a column is taken out of a list again."""

import pytest

from tailrace.sql.engine.history.coverage import OutsideHistory
from tests.pipeline.hashing.shop import LISTS, SECRET, HashingShop, assert_gone_with_the_retention, hashing
from tests.sinks.mirror.history.replay import Stored

pytestmark = pytest.mark.parametrize("database", ["postgres"], indirect=True)
HISTORY = "FROM table_history('shop.t') ORDER BY _sequence"
AS_OF = "FROM shop.t FOR SYSTEM_TIME AS OF (SELECT {} FROM table_history('shop.t')) ORDER BY ALL"
AT_FIRST = AS_OF.format("min(_source_time)")
FIRST_ROWS = [(1, f"1@{SECRET}", 11), (2, f"2@{SECRET}", 22), (3, None, None)]
CASES = {
    "columns": (", PRIMARY KEY (id)", ("email", "pin")),
    "key": (", PRIMARY KEY (id)", ("id", "email", "pin")),
    "no key": ("", ("email", "pin")),
}


def with_history(home, database, key):
    database.execute(f"CREATE TABLE t (id int, email text, pin int{key})", "ALTER TABLE t REPLICA IDENTITY FULL")
    database.execute(f"INSERT INTO t VALUES (1, '1@{SECRET}', 11), (2, '2@{SECRET}', 22), (3, NULL, NULL)")
    shop = HashingShop(home, database, "history = true")
    shop.synced("t")
    database.execute("UPDATE t SET pin = 12 WHERE id = 1")
    shop.synced("t")
    return shop


def relist(shop, *columns):
    shop.configure(hashing(*columns))
    shop.synced("t")
    Stored(shop).assert_replays()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sample("key-postgres")
def test_a_mistake_in_the_list_leaves_no_trace(database, tmp_path, case):
    key, columns = CASES[case]
    shop = with_history(tmp_path, database, key)
    history = shop.sql(HISTORY)
    relist(shop, *columns)
    assert SECRET not in str(shop.rows(HISTORY))
    relist(shop)
    assert shop.sql(HISTORY).to_pylist() == history.to_pylist()
    assert shop.rows(AT_FIRST) == FIRST_ROWS


@pytest.mark.long
@pytest.mark.parametrize("case", CASES)
def test_a_hash_never_passes_for_a_value_and_is_never_hashed_again(database, tmp_path, case):
    key, columns = CASES[case]
    shop = with_history(tmp_path, database, key)
    relist(shop, *columns)
    database.execute("DELETE FROM t WHERE id = 2", f"INSERT INTO t VALUES (4, '4@{SECRET}', 44)")
    database.execute(f"INSERT INTO t VALUES (5, '5@{SECRET}', 55)", "DELETE FROM t WHERE id = 5")
    shop.synced("t")
    between = AS_OF.format("max(_source_time) FILTER (_op = 'c')")
    fifth = f"SELECT _op, email FROM table_history('shop.t') WHERE _earlier_email = '{shop.email(5)}' ORDER BY _op"
    for listed in ((), columns, ()):
        relist(shop, *listed)
        shown = shop.email if listed else f"{{}}@{SECRET}".format
        emails = shop.rows("SELECT DISTINCT email FROM table_history('shop.t')")
        assert set(emails) == {(shown(1),), (shown(2),), (shown(4),), (None,)}
        assert shop.rows(fifth) == [("c", None), ("d", None)]
        with pytest.raises(OutsideHistory, match="_earlier_"):
            shop.rows(between)
    assert shop.rows(AT_FIRST) == FIRST_ROWS
    relist(shop, *columns)
    shop.sql("REORG TABLE shop.t APPLY (PURGE)")
    assert shop.rows(fifth) == [("c", None), ("d", None)]


@pytest.mark.long
@pytest.mark.parametrize("deletes", [False, True])
def test_a_history_without_a_key_gets_an_excluded_column_back_unless_it_lost_a_row(database, tmp_path, deletes):
    shop = with_history(tmp_path, database, "")
    shop.configure(LISTS["excluded"])
    shop.synced("t")
    database.execute("DELETE FROM t WHERE id = 2" if deletes else f"INSERT INTO t VALUES (4, '4@{SECRET}', 44)")
    shop.synced("t")
    relist(shop)
    at_first = shop.rows(f"SELECT id, email, pin FROM ({AT_FIRST})")
    assert at_first == [(id_, None if deletes else email, pin) for id_, email, pin in FIRST_ROWS]


@pytest.mark.long
@pytest.mark.parametrize("treatment", LISTS)
def test_a_restore_of_a_version_without_the_values_takes_them_from_the_history(database, tmp_path, treatment):
    shop = with_history(tmp_path, database, CASES["key"][0])
    shop.configure(LISTS[treatment])
    shop.synced("t")
    database.execute(f"INSERT INTO t VALUES (4, '4@{SECRET}', 44)")
    shop.synced("t")
    listed = shop.latest()
    relist(shop)
    shop.sql(f"RESTORE TABLE shop.t TO VERSION AS OF {listed}")
    shop.configure(LISTS[treatment])
    assert SECRET not in shop.everything_shown()
    shop.run("resync", "shop.t")
    assert SECRET not in shop.everything_shown()
    if treatment == "hashed":
        assert [row[1] for row in shop.rows(AT_FIRST)] == [shop.email(1), shop.email(2), None]
    Stored(shop).assert_replays()
    assert_gone_with_the_retention(shop, LISTS[treatment])
