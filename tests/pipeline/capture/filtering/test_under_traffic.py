"""A filter whose lookups, re-reads and comparisons see rows that are newer than the log."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from testbed.compare import assert_feed_replays
from tests.pipeline.capture.filtering.test_where import EU, LARGE, Filtered, create, where

ROWS = 24
CONDITIONS = f"{EU} AND n % 3 <> 0", "doc LIKE 'a%' OR region = 'us'", "id % 2 = 0"


def statements(dice, *, moves_keys):
    free = set(range(ROWS // 2, ROWS))
    while True:
        values = {
            "region": dice.choice(["'eu'", "'eu'", "'us'", "NULL"]),
            "n": str(dice.randrange(100)),
            "doc": f"'{dice.choice('ab')}{dice.random()}{LARGE}'",
        }
        id_ = dice.randrange(ROWS)
        if id_ in free:
            free.remove(id_)
            yield f"INSERT INTO t VALUES ({id_}, {', '.join(values.values())})"
        elif (roll := dice.random()) < 0.1:
            free.add(id_)
            yield f"DELETE FROM t WHERE id = {id_}"
        elif roll < 0.2 and free and moves_keys:
            new = dice.choice(sorted(free))
            free ^= {id_, new}
            yield f"UPDATE t SET id = {new} WHERE id = {id_}"
        else:
            column = dice.choice(list(values))
            yield f"UPDATE t SET {column} = {values[column]} WHERE id = {id_}"


@contextlib.contextmanager
def traffic(database, script, dice):
    stop = threading.Event()

    def write():
        with database.connect() as connection, connection.cursor() as cursor:
            while not stop.wait(0.01):
                if database.kind == "mysql":
                    cursor.execute(f"SET binlog_row_image = {dice.choice(['MINIMAL', 'MINIMAL', 'NOBLOB', 'FULL'])}")
                cursor.execute(next(script))

    with ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write)
        try:
            yield
        finally:
            stop.set()
        writing.result()


@pytest.mark.long
@pytest.mark.parametrize("moves_keys", [False, True])
def test_the_table_ends_up_with_the_matching_rows(database, moves_keys, tmp_path):
    create(database, *((n, "eu", n, f"a{LARGE}") for n in range(ROWS // 2)))
    options = f'history = true\ncommit_interval = "20ms"\nsnapshot_chunk_rows = {1000 if moves_keys else 5}'
    shop = Filtered(tmp_path, database, "", options)
    dice = Random(1)
    script = statements(dice, moves_keys=moves_keys)
    for condition in CONDITIONS:
        shop.configure(where(condition))
        with traffic(database, script, dice):
            shop.synced()
            shop.synced()
        matching = database.execute(f"SELECT * FROM t WHERE {condition} ORDER BY id")
        assert shop.synced() == [(int(id_), region, int(n), doc) for id_, region, n, doc in matching]
        with traffic(database, script, dice):
            shop.run("verify")
    assert_feed_replays(shop.changes("shop.t"), shop.table("t"))
    assert shop.synced() == shop.rows("FROM shop.t FOR SYSTEM_TIME AS OF '9999-01-01' ORDER BY id")
