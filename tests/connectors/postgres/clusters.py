"""A primary and a standby, mirrored by a role that can only read."""

import contextlib
import threading

import psycopg

from testbed.databases import PostgresDatabase
from testbed.in_process import sync
from testbed.product import Product
from testbed.servers.base import eventually
from testbed.standbys import Cluster

LOGIN = "reader:secret"


class Site:
    """The table `t` takes several chunks, and `notes` has no key."""

    def __init__(self, cluster, database, home):
        self.cluster = cluster
        self.database = database
        self.home = home
        database.execute(
            "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'",
            "ALTER ROLE reader SET default_transaction_read_only = on",
            "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader",
            "CREATE TABLE t (id serial PRIMARY KEY, v int)",
            "INSERT INTO t (v) SELECT generate_series(1, 50)",
            "CREATE TABLE notes (v int)",
            "ALTER TABLE notes REPLICA IDENTITY FULL",
            "CREATE PUBLICATION theirs FOR ALL TABLES",
        )
        self.point_at(cluster.primary, cluster.standby)

    def point_at(self, *servers, query="", options=""):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
        url = f"postgresql://{LOGIN}@{hosts}/{self.database.name}{query}"
        options = f'publication = "theirs"\nsnapshot_chunk_rows = 20\ncommit_interval = "100ms"\n{options}'
        self.product = Product(self.home, url=url, source_options=options)

    def on(self, server):
        return PostgresDatabase(server, self.database.name)

    def write(self, value, server=None):
        statements = f"INSERT INTO t (v) VALUES ({value})", f"INSERT INTO notes VALUES ({value})"
        self.on(server or self.cluster.primary).execute(*statements)

    def write_far(self, value, server=None):
        """Take the log well past any position so far."""
        for _ in range(2):
            self.write(value, server)
            (server or self.cluster.primary).execute("SELECT pg_switch_wal()")

    def sync(self):
        sync(self.product)

    def sync_until_copied(self):
        self.cluster.copy_slots()
        eventually(lambda: self.sync() or self.cluster.has_copies())

    def rereads(self):
        """The reasons, for each table that has any."""
        found = {}
        for name in self.database.tables():
            notes = self.product.sql(f"DESCRIBE HISTORY shop.{name}")["description"].to_pylist()
            found[name] = {note for note in notes if note and note.startswith("Re-read")}
        return {name: reasons for name, reasons in found.items() if reasons}

    def assert_mirrors(self, *, feeds=True):
        self.product.assert_mirrors(self.database, feeds=feeds)

    def await_mirror(self):
        eventually(lambda: self.assert_mirrors(feeds=False))
        self.assert_mirrors()

    def source_status(self):
        return next((row for row in self.product.status() if not row["table"]), {})

    @contextlib.contextmanager
    def traffic(self):
        """Write to whichever server is the primary."""
        stop = threading.Event()

        def keep_writing():
            while not stop.is_set():
                with contextlib.suppress(psycopg.Error), self.database.connect() as connection:
                    while not stop.wait(0.02):
                        connection.execute(
                            "INSERT INTO t (v) VALUES (0); UPDATE t SET v = v + 1 WHERE id % 10 = 3;"
                            " DELETE FROM t WHERE id = (SELECT min(id) FROM t WHERE id > 50) AND random() < 0.9;"
                            " INSERT INTO notes VALUES (0)"
                        )
                stop.wait(0.05)

        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            yield
        finally:
            stop.set()
            writer.join()


@contextlib.contextmanager
def site_on(version, home, *flags):
    with Cluster(version, *flags) as cluster, cluster.database() as database:
        database.release = lambda: None  # The servers end with the test.
        yield Site(cluster, database, home)
