"""A product whose lists of hashed and excluded columns a test changes."""

import json

from tests.pipeline.capture.test_exclusion import Shop

SECRET = "example.test"
SINK = '[sinks.out]\ntype = "file"\ntables = ["shop.*"]\npath = "out"\n'


def hashing(*columns, table="t"):
    return f"[sources.shop.table.{table}]\nhash_columns = {list(columns)}\n"


class HashingShop(Shop):
    def hash_of(self, literal):
        return self.rows(f"SELECT hash_value({literal})")[0][0]

    def email(self, name):
        return self.hash_of(f"'{name}@{SECRET}'")

    def latest(self, table="t"):
        return len(self.history(table)) - 1

    def rereads(self, table="t"):
        return [text for text in self.history(table) if text.startswith("Re-read")]

    def events(self):
        files = sorted((self.home / "out").rglob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]
