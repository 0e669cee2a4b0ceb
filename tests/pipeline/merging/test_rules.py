"""Hashed columns, filters and roles that can only read, on a merged table."""

import pytest

from testbed.leaks.search import places_of
from tests.pipeline.merging.rig import TABLE, blocked, latest, reads

SECTION = "[sources.shop.table.t]\n"


def with_emails(tenants):
    for name in "ab":
        tenants.execute(name, "ALTER TABLE @t ADD COLUMN email TEXT", "UPDATE @t SET email = 'hush-hush'")


@pytest.mark.sample("mysql")
def test_newly_hashed_numbers_are_converted_in_every_shard_without_a_read(tenants, tmp_path, sync):
    tenants.add("c", TABLE, "INSERT INTO @t VALUES (1, 2)")
    product = tenants.product(tmp_path, 'on_drop = "keep"')
    sync(product)
    tenants.drop("c")
    sync(product)
    before = reads(product)
    tenants.product(tmp_path, 'on_drop = "keep"', SECTION + 'hash_columns = ["id", "v"]')
    sync(product)
    assert reads(product) == before
    tenants.execute("a", "DELETE FROM @t WHERE id = 2")
    tenants.execute("b", "UPDATE @t SET v = 2")
    sync(product)
    rows = product.rows("SELECT right(_database, 1), id, v FROM shop.t")
    one, two = next((id_, v) for name, id_, v in rows if name == "c")
    assert len(one) == len(two) == 64
    assert sorted(rows) == sorted([("a", one, one), ("b", one, two), ("b", two, two), ("c", one, two)])
    product.run("verify")


@pytest.mark.parametrize("option", ["hash_columns", "exclude_columns"])
@pytest.mark.sample("postgres-hash_columns")
def test_a_new_shard_cannot_show_a_column_that_the_others_hide(tenants, option, tmp_path, sync):
    with_emails(tenants)
    product = tenants.product(tmp_path, extra=f'{SECTION}{option} = ["email"]')
    sync(product)
    for name in "ab":
        tenants.execute(name, "ALTER TABLE @t RENAME COLUMN email TO mail", "ALTER TABLE @t ADD COLUMN email TEXT")
    sync(product)
    migrated = TABLE.replace("v INT", "v INT, mail TEXT, email TEXT")
    tenants.add("c", migrated, "INSERT INTO @t VALUES (1, 1, 'hush-hush', 'hush-hush')")
    product.refusal("sync")
    assert "hush-hush" not in str(product.rows("FROM shop.t"))
    assert "column mail" in blocked(product)[f"{tenants.label('c')}.t"]
    tenants.product(tmp_path, extra=f'{SECTION}{option} = ["email", "mail"]')
    sync(product)
    assert product.rows("SELECT count(*) FROM shop.t") == [(5,)]
    assert "hush-hush" not in str(product.rows("FROM shop.t"))


@pytest.mark.long
@pytest.mark.parametrize("rule", ['exclude_columns = ["v"]', 'where = "v = 0"'])
def test_a_rule_for_one_shard_is_not_passed_over(tenants, rule, tmp_path):
    product = tenants.product(tmp_path, extra=f'[sources.shop.table."{tenants.label("a")}.t"]\n{rule}')
    assert f"{tenants.label('a')}.t" in product.refusal("sync")
    assert not product.rows("SHOW TABLES")


@pytest.mark.long
def test_a_filter_covers_every_shard_and_can_be_changed(tenants, tmp_path, sync):
    def rows_where(condition):
        product = tenants.product(tmp_path, extra=f'{SECTION}where = "{condition}"\npartition_by = ["_database"]')
        sync(product)
        return product.rows("SELECT right(_database, 1), id FROM shop.t ORDER BY ALL")

    assert rows_where("v > 1") == [("a", 2), ("b", 2)]
    tenants.execute("a", "UPDATE @t SET v = 3 - v")
    tenants.execute("b", "INSERT INTO @t VALUES (3, 3), (4, 0)")
    assert rows_where("v > 1") == [("a", 1), ("b", 2), ("b", 3)]
    assert rows_where("v < 2") == [("a", 2), ("b", 1), ("b", 4)]


@pytest.mark.long
def test_a_role_that_can_only_read_merges_the_shards_that_it_is_granted(tenants, tmp_path, sync):
    reader = tenants.database.as_reader()
    role = f"reader_{reader.name}"

    def grant(name):
        label = tenants.label(name)
        if tenants.is_mysql:
            reader.execute(f"GRANT SELECT ON {label}.* TO {role}")
        else:
            reader.execute(f"GRANT USAGE ON SCHEMA {label} TO {role}; GRANT SELECT ON {label}.t TO {role}")

    product = tenants.product(tmp_path, reader.source_options)
    product.config.write_text(product.config.read_text().replace(login_of(tenants.database.url), login_of(reader.url)))
    grant("a")
    product.attempt("sync")
    assert product.rows("SELECT DISTINCT _database FROM shop.t") == [(tenants.label("a"),)]
    assert list(blocked(product)) == ([] if tenants.is_mysql else [f"{tenants.label('b')}.t"])
    grant("b")
    tenants.execute("a", "TRUNCATE TABLE @t")
    tenants.execute("b", "UPDATE @t SET v = 7")
    sync(product)
    tenants.assert_merged(product, "t")
    product.run("verify")


def login_of(url):
    return url.partition("@")[0]


@pytest.mark.long
def test_a_shard_whose_hashed_column_may_have_been_renamed_stays_blocked(tenants, tmp_path, sync):
    with_emails(tenants)
    product = tenants.product(tmp_path, extra=f'{SECTION}hash_columns = ["email"]')
    sync(product)
    rebuilt = TABLE.replace("v INT", "v INT, mail TEXT, email TEXT")
    tenants.execute("a", "DROP TABLE @t", rebuilt, "INSERT INTO @t VALUES (1, 1, 'hush-hush', NULL)")
    for _ in range(2):
        assert "mail may be the hashed column email" in product.refusal("sync")
        assert "hush-hush" not in str(product.rows("FROM shop.t"))
    tenants.execute("b", "ALTER TABLE @t ADD COLUMN mail TEXT")
    tenants.product(tmp_path, extra=f'{SECTION}hash_columns = ["email", "mail"]')
    sync(product)
    assert product.rows("SELECT count(*), count(*) FILTER (mail = hash_value('hush-hush')) FROM shop.t") == [(3, 1)]


@pytest.mark.sample("postgres")
def test_hashing_reaches_the_name_that_a_column_had_before_a_rolling_renaming(tenants, tmp_path, sync):
    with_emails(tenants)
    product = tenants.product(tmp_path, "history = true", encryption=False)
    sync(product)
    first = latest(product)
    for name in "ab":
        tenants.execute(name, "ALTER TABLE @t RENAME COLUMN email TO mail", "ALTER TABLE @t DROP COLUMN v")
        sync(product)
    tenants.product(tmp_path, "history = true", f'{SECTION}hash_columns = ["mail"]', encryption=False)
    sync(product)
    for version in range(latest(product) + 1):
        assert "hush-hush" not in str(product.rows(f"FROM shop.t VERSION AS OF {version}"))
    hashes = product.rows("SELECT hash_value('hush-hush')")
    assert product.rows(f"SELECT DISTINCT email FROM shop.t VERSION AS OF {first}") == hashes
    assert places_of(product, "hush-hush")
    product.sql("REORG TABLE shop.t APPLY (PURGE)")
    assert places_of(product, "hush-hush") == []


@pytest.mark.long
def test_a_shadow_of_a_numbered_table_has_its_rules(tenants, tmp_path, sync):
    with_emails(tenants)
    for table in ("t_3", "_t_3_gho"):
        tenants.execute("a", TABLE.replace("@t", f"@{table}").replace("v INT", "v INT, email TEXT"))
        tenants.execute("a", f"INSERT INTO @{table} SELECT * FROM @t")
    product = tenants.product(tmp_path, extra=f'{SECTION}merge = ["t_*"]\nwhere = "v = 2"\nhash_columns = ["email"]')
    sync(product)
    assert product.rows("SELECT id, email = hash_value('hush-hush') FROM shop._t_3_gho") == [(2, True)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("before", "after"),
    [('hash_columns = ["id"]', ""), ('hash_columns = ["v"]', ""), ("", 'merge = ["t_*"]'), ("", 'where = "v = 2"')],
)
def test_a_config_that_kept_rows_cannot_follow_blocks_and_loses_nothing(tenants, before, after, tmp_path, sync):
    product = tenants.product(tmp_path, 'on_drop = "keep"', SECTION + before)
    sync(product)
    tenants.drop("a")
    sync(product)
    rows = product.rows("FROM shop.t ORDER BY ALL")
    tenants.product(tmp_path, 'on_drop = "keep"', SECTION + after)
    assert f"dropped shard {tenants.label('a')}.t" in product.refusal("sync")
    assert product.rows("FROM shop.t ORDER BY ALL") == rows
    tenants.product(tmp_path, 'on_drop = "keep"', SECTION + before)
    sync(product)
    assert product.rows("FROM shop.t ORDER BY ALL") == rows
    tenants.product(tmp_path, f'on_drop = "keep"\nexclude = ["{tenants.label("a")}.t"]', SECTION + after)
    sync(product)
    assert product.rows("SELECT id, v FROM shop.t ORDER BY id") == [(1, 1), (2, 2)]["where" in after :]
