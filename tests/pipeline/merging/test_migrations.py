"""A migration that reaches one shard after another."""

import pyarrow as pa
import pytest

from testbed.shards.trial import ShardTrial
from tests.pipeline.merging.rig import blocked


@pytest.mark.sample("mysql")
def test_the_table_has_the_union_of_the_columns_at_every_step(tenants, tmp_path, sync):
    product = tenants.product(tmp_path)
    sync(product)
    for statement in (
        "ALTER TABLE @t ADD COLUMN w INT DEFAULT 4",
        tenants.retyping("t", "v", "BIGINT"),
        "ALTER TABLE @t RENAME COLUMN w TO x",
        "ALTER TABLE @t DROP COLUMN x",
    ):
        for name in "ab":
            tenants.execute(name, statement, "UPDATE @t SET v = v + 1 WHERE id = 1")
            sync(product)
            tenants.assert_merged(product, "t", feed=False)
    assert product.table("t").schema.field("v").type == pa.int64()


@pytest.mark.sample("postgres")
def test_a_shard_that_cannot_fit_blocks_alone_until_the_others_follow(tenants, tmp_path, sync):
    product = tenants.product(tmp_path)
    sync(product)
    tenants.retype("a", "t", "v", "VARCHAR(9)")
    tenants.execute("a", "UPDATE @t SET v = 'text'")
    tenants.execute("b", "UPDATE @t SET v = 7")
    assert f"{tenants.label('a')}.t" in product.attempt("sync").stderr.decode()
    ((name, reason),) = blocked(product).items()
    assert name == f"{tenants.label('a')}.t"
    assert "column v" in reason
    assert product.rows("SELECT v FROM shop.t ORDER BY _database, id") == [(1,), (2,), (7,), (7,)]
    assert f"{name}: not compared" in product.refusal("verify", "shop.t")
    assert f"{name}: not re-read" in product.refusal("resync", "shop.t")
    assert product.rows("SELECT count(*) FROM shop.t") == [(4,)]
    tenants.retype("b", "t", "v", "VARCHAR(9)")
    sync(product)
    assert not blocked(product)
    tenants.assert_merged(product, "t", feed=False)


@pytest.mark.long
def test_misfits_do_not_outvote_a_shard_that_changes_at_the_same_time(tenants, tmp_path, sync):
    tenants.add("c", "CREATE TABLE @t (id INT PRIMARY KEY, v INT)", "INSERT INTO @t VALUES (1, 1)")
    product = tenants.product(tmp_path)
    sync(product)
    for name in "ab":
        tenants.retype(name, "t", "v", "VARCHAR(9)")
    product.attempt("sync")
    tenants.execute("c", "ALTER TABLE @t ADD COLUMN w INT")
    product.attempt("sync")
    assert sorted(blocked(product)) == [f"{tenants.label(name)}.t" for name in "ab"]
    assert product.rows("SELECT v FROM shop.t ORDER BY _database, id") == [(1,), (2,), (1,), (2,), (1,)]


@pytest.mark.long
def test_a_key_widens_and_then_becomes_text(tenants, tmp_path, sync):
    product = tenants.product(tmp_path, "history = true")
    sync(product)
    tenants.retype("a", "t", "id", "BIGINT")
    tenants.execute("a", "INSERT INTO @t VALUES (5000000000, 3)", "DELETE FROM @t WHERE id = 1")
    tenants.execute("b", "UPDATE @t SET v = 4 WHERE id = 1")
    sync(product)
    tenants.assert_merged(product, "t", feed=False)
    for name in "ab":
        tenants.retype(name, "t", "id", "VARCHAR(20)")
        tenants.execute(name, "INSERT INTO @t VALUES ('text', 5)")
    sync(product)
    tenants.assert_merged(product, "t", feed=False)


@pytest.mark.long
def test_shards_may_order_their_columns_and_keys_differently(tenants, tmp_path, sync):
    tenants.execute("a", "CREATE TABLE @u (x INT, y INT, v INT, PRIMARY KEY (x, y))")
    tenants.execute("b", "CREATE TABLE @u (v INT, y INT, x INT, PRIMARY KEY (y, x))")
    product = tenants.product(tmp_path)
    for statement in "INSERT INTO @u (x, y, v) VALUES (1, 2, 3), (2, 1, 4)", "UPDATE @u SET x = 7, v = 8 WHERE y = 2":
        for name in "ab":
            tenants.execute(name, statement)
        sync(product)
        tenants.assert_merged(product, "u")


@pytest.mark.long
def test_a_new_key_blocks_a_shard_until_all_have_it(tenants, tmp_path, sync):
    product = tenants.product(tmp_path)
    sync(product)
    drop = "DROP PRIMARY KEY" if tenants.is_mysql else "DROP CONSTRAINT t_pkey"
    tenants.execute("a", f"ALTER TABLE @t {drop}, ADD PRIMARY KEY (id, v)", "INSERT INTO @t VALUES (1, 2)")
    product.attempt("sync")
    assert "the key (id, v)" in blocked(product)[f"{tenants.label('a')}.t"]
    tenants.execute("b", f"ALTER TABLE @t {drop}, ADD PRIMARY KEY (id, v)")
    sync(product)
    tenants.assert_merged(product, "t", feed=False)
    product.run("verify")


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2])
def test_a_seed_of_shards_finds_no_difference(seed, database, tmp_path):
    trial = ShardTrial(seed, database, tmp_path)
    try:
        trial.run()
    finally:
        print(trial.script)
    assert trial.tally["rows"] > 50
