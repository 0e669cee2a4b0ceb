"""A warehouse that follows one database, and is compared with it after every sync."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

import tailrace
from tailrace.base.conversions import keeps_values
from tailrace.connection import Connection
from tailrace.delta.files.reader import Reader
from tailrace.errors import UnsupportedTable
from testbed.compare import assert_feed_replays, assert_only_true_changes
from testbed.databases import Database
from testbed.in_process import sync
from testbed.product import Product, quoted
from testbed.servers.kafka import Kafka


class Proof:
    def __init__(
        self,
        home: Path,
        database: Database,
        broker: Kafka | None = None,
        source_options: Sequence[str] = (),
        *,
        encryption: bool = True,
    ) -> None:
        kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{database.name}"' if broker else ""
        options = "\n".join(source_options)
        self.product = Product(home, database, encryption=encryption, source_options=options, extra=kafka)
        self.folders: dict[str, str] = {}
        """By table. A history is known by its folder, which stays when the table is renamed."""
        self.read_tables: set[str] = set()
        """Those of which the last sync read all or a part at the source."""
        self._database = database
        self._checked_versions: dict[str, int] = {}

    def check(self, *, may_reread: bool = True) -> list[str]:
        """Sync, compare every table and feed, and return the re-reads that it took."""
        sync(self.product)
        self.read_tables = set()
        self.product.assert_mirrors(self._database, feeds=False)
        with tailrace.connect(self.product.config) as warehouse:
            rereads = [reread for name in self._database.tables() for reread in self.check_history(warehouse, name)]
        assert may_reread or not rereads, f"needless re-reads: {rereads}"
        return rereads

    def check_history(self, warehouse: Connection, name: str) -> list[str]:
        """Replay the table's feed, and return its re-reads since the last call."""
        history = _History(warehouse, name)
        self.folders[name] = history.folder
        checked = self._checked_versions.get(history.folder, -1)
        self._checked_versions[history.folder] = history.latest
        if history.latest == checked:
            return []
        try:
            history.assert_replays()
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from error
        rereads = {
            version: description
            for version, description in history.descriptions.items()
            if version > checked and description.startswith("Re-read")
        }
        parts = [
            at for at, text in history.descriptions.items() if at > checked and text.startswith("Read of partitions")
        ]
        if checked < 0 or rereads or parts:
            self.read_tables.add(name)
        for version in (*rereads, *parts):
            history.assert_only_true_changes(version)
        # A re-read in chunks makes many commits.
        return [f"{name}: {description}" for description in dict.fromkeys(rereads.values())]


class _History:
    def __init__(self, warehouse: Connection, name: str) -> None:
        self._warehouse = warehouse
        self._table = f"shop.{quoted(name)}"
        self.folder: str = warehouse.sql(f"DESCRIBE DETAIL {self._table}")["location"][0].as_py()
        commits = warehouse.sql(f"DESCRIBE HISTORY {self._table}").to_pylist()
        self.descriptions: dict[int, str] = {commit["version"]: commit["description"] or "" for commit in commits}
        self.latest = max(self.descriptions)

    def assert_replays(self) -> None:
        try:
            assert_feed_replays(self._feed(0, self.latest), self._rows(self.latest))
        except UnsupportedTable:
            # The feed may refuse to cross a change of type that old values do not fit. Each side must still replay.
            versions = [self._rows(version) for version in range(self.latest + 1)]
            if not any(_is_retyped(old.schema, new.schema) for old, new in itertools.combinations(versions, 2)):
                raise
            for version, (before, after) in enumerate(itertools.pairwise(versions), 1):
                if before.schema == after.schema:
                    assert_feed_replays(self._feed(version, version), after, start=before)

    def assert_only_true_changes(self, version: int) -> None:
        if self._rows(version - 1).schema == self._rows(version).schema:
            assert_only_true_changes(self._feed(version, version), f"version {version} of {self._table}")

    def _rows(self, version: int) -> pa.Table:
        """Without SQL, whose engine takes longer to start than this does to finish."""
        table = self._warehouse.open_table(self._table)
        reader = Reader(table, table.log.snapshot(version))
        return pa.concat_tables([reader.schema.empty_table(), *reader.scan()])

    def _feed(self, first: int, last: int) -> pa.Table:
        return self._warehouse.changes(self._table, first, last).read_all()


def _is_retyped(old: pa.Schema, new: pa.Schema) -> bool:
    return any(field.name in old.names and not keeps_values(old.field(field.name).type, field.type) for field in new)
