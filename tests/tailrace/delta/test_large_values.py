"""An update beside an unchanged large value stores that value twice: in the data file, and once for both images."""

import random

import numpy as np
import pyarrow as pa
import pytest

import tailrace
from tailrace.delta.write.merge import Merge
from tailrace.delta.write.transaction import Transaction
from tests.tailrace.sql.store import Store


def documents(count, size):
    rng = random.Random(count)
    return pa.table({"id": range(count), "hits": [0] * count, "body": [rng.randbytes(size) for _ in range(count)]})


def copies_in_last_commit(table, rows):
    commit = table.log.commit(table.log.versions()[-1])
    return sum(body["size"] for body in (*commit.bodies("add"), *commit.bodies("cdc"))) / rows["body"].nbytes


@pytest.mark.parametrize("encryption", [True, False])
@pytest.mark.parametrize(("count", "size"), [(1, 2**20), (20, 2**20), (3000, 2**13), (1, 9 * 2**20)])
def test_in_a_mirror(tmp_path, encryption, count, size):
    before = documents(count, size)
    after = before.set_column(1, "hits", [[1] * count])
    with Store(tmp_path, encryption) as store, tailrace.connect(store.config_path) as warehouse:
        table = store.make("db", "t", before)
        merge = Merge(Transaction(table, table.log.snapshot()), ["id"])
        (file,) = merge.transaction.snapshot.files.values()
        merge.update([(file, np.arange(count))], before, after)
        merge.commit({}, "an update")
        assert copies_in_last_commit(table, before) < 2.1
        for kind, expected in (("update_preimage", before), ("update_postimage", after)):
            images = f"SELECT id, hits, body FROM table_changes('db.t', 2) WHERE _change_type = '{kind}' ORDER BY id"
            assert warehouse.sql(images).equals(expected)


def test_in_a_managed_table(tmp_path):
    with Store(tmp_path) as store, tailrace.connect(store.config_path) as warehouse:
        noise = "unhex(string_agg(sha256(id || '/' || n), ''))"
        warehouse.sql(
            f"CREATE DATABASE db; CREATE TABLE db.t AS SELECT id, 0 AS hits, {noise} AS body"
            " FROM range(3) a(id), range(4000) b(n) GROUP BY id; UPDATE db.t SET hits = id + 1"
        )
        (entry,) = store.catalog.tables()
        assert copies_in_last_commit(store.open_table(entry), warehouse.sql("FROM db.t")) < 2.1
        images = warehouse.sql("SELECT id, hits FROM table_changes('db.t', 0) WHERE _change_type LIKE 'update%'")
        assert sorted(images["hits"].to_pylist()) == [0, 0, 0, 1, 2, 3]
