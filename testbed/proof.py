"""A warehouse that follows one database, and is compared with it after every sync."""

from collections.abc import Sequence
from pathlib import Path

import tailrace
from testbed.databases import Database
from testbed.in_process import sync
from testbed.kafka import Kafka
from testbed.product import Product, quoted


class Proof:
    def __init__(
        self,
        home: Path,
        database: Database,
        broker: Kafka | None = None,
        source_options: Sequence[str] = (),
        encryption: bool = True,
    ) -> None:
        kafka = f'[kafka]\nbootstrap_servers = "{broker.address}"\ntopic_prefix = "{database.name}"' if broker else ""
        options = "\n".join(source_options)
        self.product = Product(home, database, encryption=encryption, source_options=options, extra=kafka)
        self._database = database
        self._seen: set[tuple[Path, int]] = set()

    def check(self, may_reread: bool = True) -> list[str]:
        """Sync, compare every table and feed, and return the re-reads that it took."""
        sync(self.product)
        self.product.assert_mirrors(self._database)
        rereads = self._new_rereads()
        assert may_reread or not rereads, f"needless re-reads: {rereads}"
        return rereads

    def _new_rereads(self) -> list[str]:
        found: dict[str, None] = {}
        with tailrace.connect(self.product.config) as warehouse:
            for name in self._database.tables():
                table = f"shop.{quoted(name)}"
                # A history is known by its folder, which stays when the table is renamed.
                folder = Path(warehouse.sql(f"DESCRIBE DETAIL {table}")["location"][0].as_py())
                for commit in warehouse.sql(f"DESCRIBE HISTORY {table}").to_pylist():
                    description, place = commit["description"] or "", (folder, commit["version"])
                    if description.startswith("Re-read") and place not in self._seen:
                        self._seen.add(place)
                        found[f"{name}: {description}"] = None
        return list(found)
