"""`exclude_columns`, from real databases to the files of an unencrypted warehouse."""

import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailrace.base.cancellation import CancelScope
from tailrace.config.file import load_config
from tailrace.warehouse.manifest import CATALOG_PATH
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.exclusion.lists import Lists
from tailrace_pipeline.operations.preflight import problems_of
from tailrace_pipeline.operations.recovery import recover
from tailrace_pipeline.runtime.reload import Reloader
from tailrace_pipeline.service import Service
from tailrace_pipeline.transport.kafka import codec
from testbed.product import Product
from tests.connectors.debezium.topics import Mirrored, Topic

CANARY = "canary-4111"
ORDERS = "CREATE TABLE orders (id INT PRIMARY KEY, note VARCHAR(40), card VARCHAR(40), amount INT)"
mysql_only = pytest.mark.parametrize("database", ["mysql"], indirect=True)


def excluding(*columns, table="orders"):
    return f"[sources.shop.table.{table}]\nexclude_columns = {list(columns)}\n"


def insert(id_, table="orders"):
    return f"INSERT INTO {table} VALUES ({id_}, 'n', '{CANARY}', {id_})"


def assert_no_canary(folder):
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        content = str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()
        assert CANARY.encode() not in content, file


class Shop(Product):
    def __init__(self, home, database, options="", extra="", *, encryption=False):
        super().__init__(home, database, encryption=encryption, source_options=options, extra=extra)
        self._fixed = self.config.read_text()

    def configure(self, text):
        self.config.write_text(self._fixed + text)

    def sync(self):
        with Warehouse(load_config(self.config)) as warehouse:
            return "\n".join(map(str, Service(warehouse, CancelScope(), lambda *_: None).sync()))

    def checked(self):
        return "\n".join(str(problem) for _, problem in problems_of(load_config(self.config)))

    def synced(self, table="orders"):
        assert self.sync() == ""
        return self.rows(f"FROM shop.{table} ORDER BY ALL")

    def history(self, table="orders"):
        return [text or "" for text in self.sql(f"DESCRIBE HISTORY shop.{table}")["description"].to_pylist()]

    def rereads(self):
        return [text for text in self.history() if text.startswith("Re-read")]


@pytest.fixture
def shop(tmp_path, database):
    """Its table `orders` has been read, without `card`. No file may hold the canary in the end."""
    database.execute(ORDERS, insert(1))
    made = Shop(tmp_path, database)
    made.configure(excluding("CARD"))
    assert made.synced() == [(1, "n", 1)]
    yield made
    assert_no_canary(tmp_path)


@pytest.mark.sample("postgres")
def test_the_column_is_in_no_file_message_or_log(database, broker, tmp_path, monkeypatch, caplog):
    decoded = []
    decode = codec.decode

    def spy(encoded, *kind):
        decoded.append(pa.decompress(encoded[8:], int.from_bytes(encoded[:8], "little"), "lz4", asbytes=True))
        return decode(encoded, *kind)

    monkeypatch.setattr(codec, "decode", spy)
    for package in ("tailrace", "tailrace_connectors", "tailrace_sinks", "tailrace_pipeline"):
        caplog.set_level(logging.DEBUG, package)
    database.execute(ORDERS, "CREATE TABLE bag (id INT, note VARCHAR(40), card VARCHAR(40), amount INT)")
    database.execute(*(["ALTER TABLE bag REPLICA IDENTITY FULL"] if database.kind == "postgres" else ["DO 0"]))
    database.execute(*map(insert, range(1, 6)), *[insert(1, "bag")] * 3, "UPDATE bag SET note = 'shown'")
    kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{database.name}"\n'
    sink = '[sinks.out]\ntype = "file"\ntables = ["shop.*"]\npath = "out"\n'
    shop = Shop(tmp_path, database, "snapshot_chunk_rows = 2", kafka + sink)
    shop.configure(excluding("card") + excluding("card", table="bag"))
    assert len(shop.synced()) == 5
    database.execute(
        "UPDATE bag SET card = CONCAT(card, 'x')",
        *(f"INSERT INTO bag VALUES (1, 'shown', '{CANARY}{twin}', 1)" for twin in "ab"),
        f"DELETE FROM bag WHERE card = '{CANARY}a'",
        "UPDATE orders SET amount = 0",
        "DELETE FROM orders WHERE id > 1",
    )
    assert shop.synced() == [(1, "n", 0)]
    assert shop.rows("FROM shop.bag") == [(1, "shown", 1)] * 4
    verified = shop.attempt("verify", "--debug")
    assert verified.stdout.count(b"equal to the source") == 2
    assert any(b"shown" in message for message in decoded)
    assert not any(CANARY.encode() in text for text in (*decoded, verified.stderr, caplog.text.encode()))
    assert list((tmp_path / "out").rglob("*.jsonl"))
    assert_no_canary(tmp_path)


def test_listing_a_column_rewrites_the_files_and_unlisting_it_rereads(database, tmp_path):
    database.execute(ORDERS, insert(1))
    shop = Shop(tmp_path, database)
    assert shop.synced() == [(1, "n", CANARY, 1)]
    database.execute("INSERT INTO orders VALUES (2, 'n', 'later', 2)", "ALTER TABLE orders ADD extra INT")
    shop.configure(excluding("card"))
    assert shop.synced() == [(1, "n", 1, None), (2, "n", 2, None)]
    assert not shop.rereads()
    with Warehouse(load_config(shop.config)) as warehouse:
        current = warehouse.open_table(warehouse.catalog.find_table("shop", "orders")).log.snapshot().files
    folder = shop.location("shop.orders")
    assert not any(CANARY in str(pq.read_table(folder / path).to_pylist()) for path in current)
    assert not any("later" in str(pq.read_table(file).to_pylist()) for file in folder.rglob("*.parquet"))
    shop.configure(excluding("note"))
    assert shop.synced() == [(1, CANARY, 1, None), (2, "later", 2, None)]
    assert shop.rereads()


@mysql_only
def test_mistakes_block_the_table_and_check_names_them(database, tmp_path):
    database.execute(ORDERS, insert(1))
    shop = Shop(tmp_path, database)
    mistakes = {
        excluding("crad"): "lists crad, but the table has no such column",
        excluding("card", "ID"): "id is part of the key",
        excluding("card") + 'partition_by = ["Card"]': "card is also in partition_by",
    }
    for options, cause in mistakes.items():
        shop.configure(options)
        assert cause in shop.sync()
        assert [cause in str(problem) for _, problem in problems_of(load_config(shop.config))] == [True]
    assert_no_canary(tmp_path)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_list_that_matches_no_table_is_named_and_lets_no_table_in(database, tmp_path):
    database.execute(ORDERS, insert(1), "CREATE TABLE parts (id INT PRIMARY KEY, card TEXT) PARTITION BY RANGE (id)")
    database.execute("CREATE TABLE part PARTITION OF parts DEFAULT", f"INSERT INTO parts VALUES (1, '{CANARY}')")
    shop = Shop(tmp_path, database)
    mistakes = [
        ("ordres", 'tables = ["orders"]\n', "card"),
        ("ordres", 'exclude = ["p*"]\n', "crad"),
        ("ordres", 'exclude = ["ordres"]\n', "card"),
        ("ordres", excluding("note"), "card"),
        ('"public.orders"', "", "card"),
        ("part", 'tables = ["part*"]\n', "card"),
    ]
    for section, options, column in mistakes:
        shop.configure(options + excluding(column, table=section))
        assert f"[sources.shop.table.{section}]" in shop.sync()
        assert f"[sources.shop.table.{section}]" in shop.checked()
    shop.configure(excluding("card", table="ORDERS") + excluding("card", table="parts"))
    assert (shop.synced(), shop.checked()) == ([(1, "n", 1)], "")
    assert_no_canary(tmp_path)


def test_a_daemon_takes_in_a_longer_list_although_the_new_url_must_wait(tmp_path):
    def text(url, lists):
        return f'[warehouse]\npath = "warehouse"\n[sources.shop]\nurl = "mysql://127.0.0.1/{url}"\n{lists}'

    path = tmp_path / "tailrace.toml"
    path.write_text(text("old", excluding("note") + excluding("pan", table="kept")))
    with Warehouse(load_config(path)) as warehouse:
        Reloader(warehouse, path)._take(text("new", excluding("card", table="ORDERS") + excluding("pin", table="more")))
        options = warehouse.config.sources["shop"]
    assert options.url.endswith("/old")
    lists = Lists("shop", options)
    assert [lists.of(table) for table in ("orders", "kept", "more")] == [["note", "card"], ["pan"], ["pin"]]


def test_its_updates_make_no_commit_and_a_wider_type_needs_no_reread(shop, database):
    history = shop.history()
    database.execute("UPDATE orders SET card = CONCAT(card, 'x')")
    assert (shop.sync(), shop.history()) == ("", history)
    widen = "MODIFY card VARCHAR(80)" if database.kind == "mysql" else "ALTER card TYPE VARCHAR(80)"
    database.execute(f"ALTER TABLE orders {widen}", insert(2), "ALTER TABLE orders DROP note")
    assert shop.synced() == [(1, 1), (2, 2)]
    assert not shop.rereads()


@mysql_only
def test_a_column_beside_it_is_no_suspect_if_the_log_explains_it(shop, database):
    database.execute("ALTER TABLE orders ADD extra INT AFTER note")
    assert b"equal to the source" in shop.run("verify")


@mysql_only
def test_a_list_under_a_wrong_name_stops_only_the_tables_with_its_column(database, tmp_path):
    database.execute(ORDERS, "CREATE TABLE other (id INT PRIMARY KEY)", "CREATE TABLE grows (id INT PRIMARY KEY)")
    shop = Shop(tmp_path, database)
    shop.synced()
    shop.configure(excluding("card", table="ordres"))
    database.execute(insert(1), "INSERT INTO other VALUES (1)", "ALTER TABLE grows ADD card TEXT")
    database.execute(f"INSERT INTO grows VALUES (1, '{CANARY}')", "ALTER TABLE grows DROP card")
    assert "may be meant for orders" in shop.sync()
    assert shop.rows("FROM shop.other") == [(1,)]
    shop.configure(excluding("card"))
    assert shop.synced() == [(1, "n", 1)]
    assert_no_canary(tmp_path)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_list_grows_while_its_table_is_renamed(shop, database):
    database.execute("ALTER TABLE orders RENAME TO sales", insert(2, "sales"))
    shop.configure(excluding("card", "note"))
    assert "[sources.shop.table.orders] has exclude_columns, but no" in shop.sync()
    assert shop.rows("FROM shop.sales ORDER BY id") == [(1, 1), (2, 2)]


def test_a_renamed_column_blocks_until_it_is_listed(shop, database):
    database.execute("ALTER TABLE orders RENAME COLUMN card TO pan", insert(2))
    assert "lists CARD" in shop.sync()
    shop.configure(excluding("pan"))
    assert shop.synced() == [(1, "n", 1), (2, "n", 2)]


def test_a_column_stays_out_when_another_takes_its_name(shop, database):
    database.execute("ALTER TABLE orders RENAME COLUMN card TO pan", insert(2), "ALTER TABLE orders ADD card INT")
    assert shop.synced() == [(1, "n", 1), (2, "n", 2)]
    database.execute("ALTER TABLE orders ADD filled INT DEFAULT 7")
    assert shop.synced() == [(1, "n", 1, 7), (2, "n", 2, 7)]


def test_a_column_in_its_place_blocks_a_reread(shop, database):
    computed = "id + 6" if database.kind == "mysql" else "7 + 0 * random()"  # A constant would need no re-read.
    database.execute(
        f"ALTER TABLE orders ADD filled INT DEFAULT ({computed})",
        "ALTER TABLE orders RENAME COLUMN card TO pan",
        "ALTER TABLE orders ADD card INT",
    )
    for _ in range(2):
        assert "pan may be the excluded column card" in shop.sync()
    shop.configure(excluding("card", "pan"))
    assert shop.synced() == [(1, "n", 1, 7)]


@mysql_only
def test_a_renamed_table_keeps_it_out_until_told_otherwise(database, tmp_path):
    database.execute(ORDERS, insert(1))
    shop = Shop(tmp_path, database)
    shop.configure(excluding("card"))
    shop.synced()
    database.execute("ALTER TABLE orders RENAME TO sales", insert(2, "sales"))
    assert "[sources.shop.table.orders] has exclude_columns, but no" in shop.sync()
    assert shop.rows("FROM shop.sales ORDER BY id") == [(1, "n", 1), (2, "n", 2)]
    assert not any(text.startswith("Re-read") for text in shop.history("sales"))
    shop.configure("")
    database.execute("ALTER TABLE sales ADD filled INT DEFAULT 7")
    assert shop.synced("sales") == [(1, "n", 1, 7), (2, "n", 2, 7)]
    assert_no_canary(tmp_path)
    shop.configure(excluding(table="sales"))
    assert shop.synced("sales")[0] == (1, "n", CANARY, 1, 7)


def test_a_table_that_is_swapped_away_keeps_it_out(shop, database):
    database.execute("ALTER TABLE orders RENAME TO archive", ORDERS, insert(2), insert(3, "archive"))
    # Only MySQL's log says that it is the same table.
    assert ("no exclude_columns of its own" in shop.sync()) == (database.kind == "postgres")
    assert shop.rows("FROM shop.orders") == [(2, "n", 2)]
    shop.configure(excluding("card") + excluding("card", table="archive"))
    assert shop.synced("archive") == [(1, "n", 1), (3, "n", 3)]


@mysql_only
def test_a_later_table_with_the_column_needs_a_list_also_after_the_original_was_dropped(shop, database):
    database.execute("CREATE TABLE copy (n INT PRIMARY KEY, Card TEXT)", "INSERT INTO copy SELECT id, card FROM orders")
    database.execute(
        "CREATE TABLE other (id INT PRIMARY KEY, note TEXT, amount INT)", "INSERT INTO other (id) VALUE (1)"
    )
    assert "It has a column card, which [sources.shop.table.orders] excludes" in shop.sync()
    assert shop.rows("SELECT id FROM shop.other") == [(1,)]
    database.execute("DROP TABLE orders")
    assert "may be meant for copy" in shop.sync()
    database.execute(ORDERS)
    assert "It has a column card" in shop.sync()
    database.execute("UPDATE copy SET card = 'harmless'")
    shop.configure(excluding("card") + excluding(table="copy"))
    assert shop.synced("copy") == [(1, "harmless")]


@mysql_only
def test_a_table_that_was_there_all_along_keeps_its_column_of_that_name(database, tmp_path):
    database.execute(ORDERS, ORDERS.replace("orders", "samples"), insert(1, "samples"))
    shop = Shop(tmp_path, database)
    # Also if the first sync does not get to read it.
    shop.configure(excluding("card") + '[sources.shop.table.samples]\npartition_by = ["missing"]\n')
    assert "missing" in shop.sync()
    shop.configure(excluding("card"))
    for _ in range(2):
        assert shop.synced("samples") == [(1, "n", CANARY, 1)]


@mysql_only
def test_a_table_that_comes_back_under_other_names_is_blocked(shop, database):
    copy = ORDERS.replace("orders", "sales").replace("card", "pan")
    database.execute(copy, "INSERT INTO sales SELECT * FROM orders", "DROP TABLE orders")
    for _ in range(2):
        assert "That list may be meant for sales" in shop.sync()
    shop.configure(excluding("pan", table="sales"))
    assert shop.synced("sales") == [(1, "n", 1)]


@mysql_only
def test_the_copies_of_an_online_migration_keep_it_out(shop, database):
    database.execute("CREATE TABLE _orders_gho LIKE orders", "INSERT INTO _orders_gho SELECT * FROM orders")
    assert shop.synced("_orders_gho") == [(1, "n", 1)]
    database.execute("RENAME TABLE orders TO _orders_del, _orders_gho TO orders", insert(2))
    assert shop.synced() == [(1, "n", 1), (2, "n", 2)]
    database.execute("CREATE TABLE __orders_new LIKE orders", "ALTER TABLE __orders_new RENAME COLUMN card TO pan")
    database.execute("INSERT INTO __orders_new SELECT * FROM orders")
    assert "a migration's copy" in shop.sync()


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_children_keep_it_out_and_a_lost_catalog_lets_nothing_in(database, tmp_path):
    def child(name, parent):
        return f"CREATE TABLE {name} (PRIMARY KEY (id)) INHERITS ({parent})", insert(2, name)

    database.execute(ORDERS, insert(1), *child("early", "orders"))
    shop = Shop(tmp_path, database)
    shop.configure(excluding("card"))
    assert shop.synced("early") == [(2, "n", 2)]
    database.execute(*child("late", "early"), ORDERS.replace("orders", "copy"), insert(3, "copy"))
    database.execute("ALTER TABLE orders RENAME card TO pan", "ALTER TABLE orders ADD card INT")
    shop.configure(excluding("card", "pan"))
    assert shop.sync().count("no exclude_columns of its own") == 1
    assert shop.rows("FROM shop.late") == [(2, "n", 2)]
    (tmp_path / "warehouse" / CATALOG_PATH).unlink()
    recover(load_config(shop.config))
    assert "no exclude_columns of its own" in shop.checked()
    assert "no exclude_columns of its own" in shop.sync()
    assert_no_canary(tmp_path)


def test_a_debezium_topic(broker, tmp_path):
    topic = Topic(broker)
    product = Mirrored(tmp_path, broker, topic.prefix, excluding("card", table="items"))
    product.config.write_text(product.config.read_text().replace("[warehouse]", "[warehouse]\nencryption = false"))
    topic.send("c", {"id": 1, "card": CANARY})
    assert product.synced() == [(1,)]
    topic.send("c", {"id": 2, "card": CANARY, "note": "n"})
    topic.send("c", {"id": 3, "pan": CANARY, "note": "n"})
    for _ in range(2):
        assert "pan may be the hashed or excluded column card" in product.sync()
    product.configure(excluding("card", "pan", table="items") + 'columns = { pan = "string" }')
    assert product.synced() == [(1, None), (2, "n"), (3, "n")]
    assert_no_canary(tmp_path)
    product.configure(excluding("card", "note", table="items"))
    topic.send("c", {"id": 4, "pan": "shown", "note": "n"})
    assert product.synced() == [(1, None), (2, None), (3, None), (4, "shown")]


def test_debezium_topics_that_appear_later(broker, tmp_path):
    topic = Topic(broker)
    awaited = excluding("card", table="cards")
    product = Mirrored(tmp_path, broker, topic.prefix, awaited)
    topic.send("c", {"id": 1})
    assert "[sources.shop.table.cards] has exclude_columns" in product.sync()
    product.configure(awaited + 'columns = { card = "string" }')
    product.config.write_text(product.config.read_text().replace("[warehouse]", "[warehouse]\nencryption = false"))
    assert product.synced() == [(1,)]
    topic.send("c", {"id": 2, "card": CANARY})
    later = Topic(broker, topic.prefix, "items_2024")
    later.send("c", {"id": 3, "card": CANARY})
    assert product.sync().count("no exclude_columns of its own") == 2
    assert_no_canary(tmp_path)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_only_the_very_table_that_was_there_keeps_only_the_column_that_it_had(database, tmp_path):
    def copy(name):
        return ORDERS.replace("orders", name), insert(1, name)

    database.execute(ORDERS, insert(1), "CREATE TABLE staging (id INT PRIMARY KEY, card TEXT)")
    database.execute("CREATE TABLE people (id INT PRIMARY KEY, pin TEXT); CREATE TABLE staff () INHERITS (people)")
    database.execute("ALTER TABLE staff ADD PRIMARY KEY (id)")
    shop = Shop(tmp_path, database)
    shop.configure(excluding("card", "ntoe") + excluding("pin", table="people"))
    assert "lists ntoe" in shop.sync()
    # The list has taken effect, though its own table has never been read.
    database.execute(*copy("backup"), "DROP TABLE staging")
    assert shop.sync().count("no exclude_columns of its own") == 1
    shop.configure(excluding("card") + excluding("pin", table="people"))
    database.execute(
        *copy("staging"), "ALTER TABLE staff ADD card TEXT", f"INSERT INTO staff VALUES (1, '', '{CANARY}')"
    )
    assert shop.sync().count("no exclude_columns of its own") == 3
    assert_no_canary(tmp_path)
