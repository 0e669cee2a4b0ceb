"""A warehouse on either storage, with either catalog."""

import functools
import re

from tailrace.config.file import load_config
from tailrace.warehouse.manifest import CATALOG_PATH, open_storage
from tailrace.warehouse.warehouse import Warehouse
from testbed.product import Product

KINDS = ["local-sqlite", "local-postgres", "s3-postgres"]


class Deployment(Product):
    def __init__(self, home, bucket=None, catalog=None, database=None, **options):
        """`catalog` is a Postgres database."""
        super().__init__(home, database, **options)
        self.bucket = bucket
        self.catalog = catalog
        section = f'path = "{f"{bucket.url}/a prefix/w" if bucket else "warehouse"}"\n'
        section += f'catalog = "{catalog.url}"\n' if catalog else ""
        if bucket:
            section += f"{bucket.settings}\n"
        self.reconfigure('path = "warehouse"\n', section)

    def reconfigure(self, old, new):
        assert old in self.config.read_text()
        self.config.write_text(self.config.read_text().replace(old, new, 1))

    @property
    def settings(self):
        return load_config(self.config)

    @property
    def storage(self):
        return open_storage(self.settings.warehouse.path, self.settings.warehouse)

    def open(self):
        return Warehouse(self.settings)

    def lose_catalog(self):
        if self.catalog:
            self.catalog.execute("DROP SCHEMA tailrace CASCADE")
        else:
            self.storage.delete(CATALOG_PATH)

    def cut_connections(self):
        """Those to the catalog."""
        others = "pg_stat_activity WHERE datname = current_database() AND application_name = 'tailrace catalog'"
        assert self.catalog.execute(f"SELECT pg_terminate_backend(pid, 30000) FROM {others}")

    def files(self, pattern=""):
        storage = self.storage
        return {file.path: storage.get(file.path) for file in storage.walk() if re.search(pattern, file.path)}


def deploy(kind, home, servers, **options):
    catalog = empty_catalog(servers) if "postgres" in kind else None
    storage = kind.partition("-")[0]
    return Deployment(home, None if storage == "local" else servers(storage).bucket(), catalog, **options)


def empty_catalog(servers):
    """Tests take turns with one database, as making and deleting one takes longer than most of them."""
    database = _database_on(servers("postgres"))
    database.execute("DROP SCHEMA IF EXISTS tailrace CASCADE")
    return database


@functools.cache
def _database_on(server):
    with server.database() as database:
        return database
