"""The demo: throwaway MySQL and Postgres are mirrored by the real command, and the copies proved equal."""

import argparse
import contextlib
import json
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.compare import assert_equals_source, assert_feed_replays
from testbed.orders import Orders
from testbed.product import COMMAND, Product
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres

_FILE_SINK = '[sinks.audit]\ntype = "file"\ntables = ["mysql_shop.*"]\npath = "events"\n'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kafka", action="store_true", help="go through a throwaway Kafka broker")
    through_kafka = parser.parse_args().kafka
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the servers are stopped.
    with contextlib.ExitStack() as stack:
        _say("Starting throwaway servers (the first time, they are downloaded)")
        databases = {
            f"{server.kind}_shop": stack.enter_context(stack.enter_context(server()).database()).as_reader()
            for server in (MySQL, Postgres)
        }
        sections = [f'[sources.{name}]\nurl = "{it.url}"\n{it.source_options}' for name, it in databases.items()]
        if through_kafka:
            from testbed.servers.kafka import Kafka

            sections.append(f'[kafka]\nbootstrap_servers = "{stack.enter_context(Kafka()).address}"\n')
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-demo-")))
        product = Product(home, extra="\n".join([*sections, _FILE_SINK]))
        _say(f"tailrace.toml\n\n{product.config.read_text().strip()}")

        _say("Writing 5,000 orders to each database, and mirroring them (the first time, kernels are compiled)")
        shops = [Orders(database, rows=5000, seed=seed) for seed, database in enumerate(databases.values())]
        _show(product, "check")
        _show(product, "sync")
        _say("Inserting, updating and deleting in 300 transactions")
        for shop in shops:
            shop.write(300)
        _show(product, "sync")
        _tour(product)

        _say("Comparing every value with the sources")
        for name, database in databases.items():
            table = product.sql(f"SELECT * FROM {name}.orders")
            assert_equals_source(table, database, "orders")
            assert_feed_replays(product.changes(f"{name}.orders"), table)
            print(f"{name}.orders: all {len(table):,} rows equal the source, and the change feed replays to them.")


def _tour(product: Product) -> None:
    _show(product, "status")
    _show(product, "sql", "SELECT id, status, amount, placed FROM mysql_shop.orders ORDER BY id LIMIT 5")
    _show(product, "sql", "DESCRIBE HISTORY postgres_shop.orders")
    feed = "SELECT id, status, amount, _change_type FROM table_changes('postgres_shop.orders', 2)"
    _show(product, "sql", f"{feed} ORDER BY id, _change_type DESC LIMIT 6")
    last_event = max((product.home / "events").rglob("*.jsonl")).read_text().splitlines()[-1]
    _say(f"The file sink's last event\n\n{json.dumps(json.loads(last_event), ensure_ascii=False)}")


def _say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _show(product: Product, *words: str) -> None:
    print("\n$ tailrace", shlex.join(words).replace("'\"'\"'", "'\\''"), flush=True)
    subprocess.run([COMMAND, *words], cwd=product.home, check=True)


if __name__ == "__main__":
    main()
