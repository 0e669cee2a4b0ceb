"""The demo that keeps running: throwaway MySQL and Postgres under traffic, mirrored, with the console."""

import argparse
import contextlib
import secrets
import signal
import sys
import tempfile
import time
from pathlib import Path

import httpx

from testbed.orders import Orders
from testbed.product import Product
from testbed.servers.base import eventually, free_port
from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres

_FILE_SINK = '[sinks.audit]\ntype = "file"\ntables = ["mysql_shop.*"]\npath = "events"\n'
_STORE = """
CREATE DATABASE reports;
CREATE VOLUME reports.inbox;
CREATE TABLE reports.top_customers COMMENT 'The hundred customers who have spent most' AS
  SELECT customer, count(*) AS orders, sum(amount) AS spent FROM mysql_shop.orders
  GROUP BY customer ORDER BY spent DESC LIMIT 100;
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="of the console; by default, a free one")
    parser.add_argument("--flight-port", type=int, help="of Flight SQL; by default, a free one")
    given = parser.parse_args()
    address = f"127.0.0.1:{given.port or free_port()}"
    flight = f"127.0.0.1:{given.flight_port or free_port()}"
    password = secrets.token_urlsafe(9)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))  # So that the servers are stopped.
    with contextlib.ExitStack() as stack:
        print("Starting throwaway servers (the first time, they are downloaded and kernels are compiled)", flush=True)
        databases = {
            f"{server.kind}_shop": stack.enter_context(stack.enter_context(server()).database()).as_reader()
            for server in (MySQL, Postgres)
        }
        sections = [f'[sources.{name}]\nurl = "{it.url}"\n{it.source_options}' for name, it in databases.items()]
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-demo-")))
        product = Product(home, extra="\n".join([*sections, _FILE_SINK, f'[flight]\nlisten = "{flight}"']))
        shops = [Orders(database, rows=5000, seed=seed) for seed, database in enumerate(databases.values())]
        product.run("sync")
        product.sql(f"{_STORE} CREATE USER admin PASSWORD '{password}' ADMIN")
        daemons = [stack.enter_context(product.background(*it)) for it in (["run"], ["console", "--listen", address])]
        eventually(lambda: httpx.get(f"http://{address}/readyz", trust_env=False).raise_for_status())
        print(f"\nConsole:  http://{address}\nADBC:     grpc://{flight}")
        print(f"JDBC:     jdbc:arrow-flight-sql://{flight}?useEncryption=false")
        print(f"User:     admin\nPassword: {password}\nConfig:   {product.config}")
        print("\nCtrl+C ends it and deletes everything.", flush=True)
        while all(daemon.poll() is None for daemon in daemons):
            for shop in shops:
                shop.write(10)
            time.sleep(0.5)
        sys.exit(f"A daemon has ended:\n{product.log.read_text()[-3000:]}")


if __name__ == "__main__":
    main()
