"""A product whose lists of hashed and excluded columns a test changes."""

import json

import tailrace
from tailrace.sql.syntax.names import TableName
from tailrace_pipeline.console.jobs.table_previews import changed_rows, first_rows
from testbed.leaks.search import places_of
from testbed.servers.base import eventually
from tests.pipeline.capture.test_exclusion import Shop, excluding

SECRET = "example.test"
SINK = '[sinks.out]\ntype = "file"\ntables = ["shop.*"]\npath = "out"\n'


def hashing(*columns, table="t"):
    return f"[sources.shop.table.{table}]\nhash_columns = {list(columns)}\n"


LISTS = {"hashed": hashing("email"), "excluded": excluding("email", table="t")}


class HashingShop(Shop):
    def hash_of(self, literal):
        return self.rows(f"SELECT hash_value({literal})")[0][0]

    def email(self, name):
        return self.hash_of(f"'{name}@{SECRET}'")

    def latest(self, table="t"):
        return len(self.history(table)) - 1

    def rereads(self, table="t"):
        return [text for text in self.history(table) if text.startswith("Re-read")]

    def everything_shown(self):
        """Return, as text, what each way to read gives of the table `t`."""
        versions = range(self.latest() + 1)
        queries = [
            "FROM table_history('shop.t')",
            "FROM shop.t FOR SYSTEM_TIME ALL",
            "DESCRIBE HISTORY shop.t",
            "CREATE OR REPLACE VIEW shop.first AS FROM shop.t VERSION AS OF 1",
            "SELECT min(COLUMNS(*)) FROM shop.first",
            "DROP VIEW shop.first",
            *(f"FROM shop.t VERSION AS OF {version}" for version in versions),
            *(f"FROM table_changes('shop.t', 0, {version})" for version in versions),
        ]
        name = TableName("shop", "t")
        with tailrace.connect(self.config) as warehouse:
            answers = [warehouse.sql(query).to_pylist() for query in queries]
            followed = [batch.rows.to_pylist() for batch in warehouse.follow("shop.t", start=0, wait=False)]
            pages = [changed_rows(name, version, 1, warehouse.context) for version in versions]
            assert followed
            return str([answers, followed, pages, first_rows(name, warehouse.context)])

    def events(self, folder="out"):
        files = sorted((self.home / folder).rglob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def with_past(home, database, key=", PRIMARY KEY (id)", options=""):
    """Version 1 has the rows 1 and 2, under another name of the column. Row 1 is then deleted, and 2 updated."""
    database.execute(f"CREATE TABLE t (id INT, mail VARCHAR(40){key})")
    if database.kind == "postgres" and not key:
        database.execute("ALTER TABLE t REPLICA IDENTITY FULL")
    database.execute(f"INSERT INTO t VALUES (1, '1@{SECRET}'), (2, '2@{SECRET}')")
    shop = HashingShop(home, database, "history = true")
    shop.configure(options)
    shop.synced("t")
    database.execute("ALTER TABLE t RENAME COLUMN mail TO email", "DELETE FROM t WHERE id = 1")
    database.execute(f"UPDATE t SET email = 'new@{SECRET}'")
    shop.synced("t")
    return shop


def assert_gone_with_the_retention(shop, lists):
    shop.configure(lists + '[upkeep]\nretention = "1ms"\ninterval = "1ms"\n')

    def are_gone():
        shop.run("sync")
        assert places_of(shop, SECRET) == []

    eventually(are_gone)
