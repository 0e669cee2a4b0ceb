"""A table `t` in which row 7 comes, changes and goes, and its sinks."""

import itertools
import json
import os
import uuid

import pytest

import tailrace
from tailrace.base import failpoints
from testbed.in_process import sync

ERASE = "ERASE FROM shop.t WHERE email = 'zed-secret-1'"
HISTORY = 'history = true\ncommit_interval = "100ms"'
LIFE = (
    "INSERT INTO t VALUES (1, 'ann'), (7, 'zed-secret-1'), (8, 'bob')",
    "UPDATE t SET email = CASE id WHEN 7 THEN 'zed-secret-2' ELSE 'changed' END",
    "DELETE FROM t WHERE id IN (1, 7)",
)
KILLED = 99
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)


def kafka_section(broker):
    return f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "t{uuid.uuid4().hex}"\n'


def file_sink(name, changes="net", path=None):
    return (
        f'[sinks.{name}]\ntype = "file"\npath = "{path or f"../{name}"}"\ntables = ["shop.*"]\nchanges = "{changes}"\n'
    )


def events(folder):
    return [json.loads(line) for file in sorted(folder.rglob("*.jsonl")) for line in file.read_text().splitlines()]


def live(product, database, statements=LIFE):
    for statement in statements:
        database.execute(statement)
        sync(product)


def create(product, database, key="PRIMARY KEY"):
    live(product, database, [f"CREATE TABLE t (id INT {key}, email VARCHAR(40))"])


def notes_of(product, statement=ERASE):
    return product.sql(statement)["notes"][0].as_py()


def was_read_again(product):
    return "re-read" in str(product.rows("DESCRIBE HISTORY shop.t")).lower()


def run_until_killed(config, statement, last):
    """End the process at that failpoint, without any clean-up."""
    passed = itertools.count(1)
    failpoints.observer = lambda _: next(passed) < last or os._exit(KILLED)
    with tailrace.connect(config) as warehouse:
        warehouse.sql(statement)
