"""Tenants with tables of the same names: databases on a MySQL server, or schemas in a Postgres database."""

from collections import Counter
from pathlib import Path
from typing import Any

from testbed.compare import assert_feed_replays, assert_same_rows, bag, rows_of
from testbed.databases import Database, Rows
from testbed.product import Product
from testbed.servers.kafka import Kafka


class Tenants:
    """In a statement, `@` stands for the tenant's database or schema, with the dot that follows it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.is_mysql = database.kind != "postgres"
        self.prefix = f"{database.name}_" if self.is_mysql else "tenant_"
        self.present: list[str] = []

    def product(
        self, home: Path, options: str = "", extra: str = "", broker: Kafka | None = None, *, encryption: bool = True
    ) -> Product:
        if broker:
            extra += f'\n[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{self.database.name}"'
        options = f'{"databases" if self.is_mysql else "schemas"} = ["{self.prefix}*"]\nmerge = true\n{options}'
        url = self.database.server.url("") if self.is_mysql else self.database.url
        return Product(home, url=url, source_options=options, extra=extra, encryption=encryption)

    def label(self, tenant: str) -> str:
        """Return the tenant's value of `_database`."""
        return self.prefix + tenant

    def add(self, tenant: str, *statements: str) -> None:
        self.execute(tenant, f"CREATE SCHEMA {self._quoted(tenant)}", *statements)
        self.present.append(tenant)

    def drop(self, tenant: str) -> None:
        self.database.execute(f"DROP SCHEMA {self._quoted(tenant)}" + ("" if self.is_mysql else " CASCADE"))
        self.present.remove(tenant)

    def execute(self, tenant: str, *statements: str) -> Rows:
        return self.database.execute(*(self.spelled(tenant, statement) for statement in statements))

    def spelled(self, tenant: str, statement: str) -> str:
        return statement.replace("@", f"{self._quoted(tenant)}.")

    def retype(self, tenant: str, table: str, column: str, kind: str) -> None:
        self.execute(tenant, self.retyping(table, column, kind))

    def retyping(self, table: str, column: str, kind: str) -> str:
        return f"ALTER TABLE @{table} " + (
            f"MODIFY {column} {kind}" if self.is_mysql else f"ALTER {column} TYPE {kind}"
        )

    def columns(self, tenant: str, table: str) -> list[str]:
        where = f"table_schema = '{self.label(tenant)}' AND table_name = '{table}'"
        found = self.database.execute(f"SELECT column_name FROM information_schema.columns WHERE {where}")
        return sorted(name for (name,) in found)

    def assert_merged(self, product: Product, table: str, *, feed: bool = True) -> None:
        """The table has just the columns and the rows of all tenants, and its change feed replays to it."""
        copy = product.table(table)
        expected: list[dict[str, Any]] = []
        names = {"_database"}
        for tenant in self.present:
            if columns := self.columns(tenant, table):
                names.update(columns)
                rows = self.execute(tenant, f"SELECT {', '.join(columns)} FROM @{table}")
                expected += [{"_database": self.label(tenant), **dict(zip(columns, row, strict=True))} for row in rows]
        assert Counter(copy.column_names) == Counter(names), f"{table} has {copy.column_names}, not {sorted(names)}"
        wanted = ([_plain(row.get(name)) for name in copy.column_names] for row in expected)
        assert_same_rows(bag(wanted), bag(map(_plain, row) for row in rows_of(copy)), table)
        if feed:
            assert_feed_replays(product.changes(f"shop.{table}"), copy)

    def _quoted(self, tenant: str) -> str:
        return f"`{self.label(tenant)}`" if self.is_mysql else f'"{self.label(tenant)}"'


def _plain(value: Any) -> str | None:
    """The tenants' tables hold only text and whole numbers, which a wider type may show with zeros after the point."""
    return None if value is None else str(value).removesuffix(".00")
