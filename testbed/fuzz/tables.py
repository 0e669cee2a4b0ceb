"""A small warehouse with every kind of file that a table has, and a way to put other content into it."""

from collections.abc import Mapping
from pathlib import Path

import tailrace
from testbed.product import Product

Files = Mapping[str, bytes]
_ROWS = "SELECT range AS id, range % 2 AS part, 'v' || range AS v, DATE '2024-01-01' AS day FROM range({}, {})"


def fill(product: Product, name: str = "t") -> Path:
    """Make the table `d.NAME`, with a checkpoint and commits after it. Returns its folder."""
    with tailrace.connect(product.config) as warehouse:
        warehouse.sql("CREATE DATABASE IF NOT EXISTS d; USE DATABASE d")
        warehouse.sql(f"CREATE TABLE {name} PARTITIONED BY (part) AS {_ROWS.format(0, 12)}")
        warehouse.sql(f"DELETE FROM {name} WHERE id = 2; UPDATE {name} SET v = 'new' WHERE id = 5")
        for number in range(8):
            warehouse.sql(f"ALTER TABLE {name} SET TBLPROPERTIES (note = '{number}')")
        warehouse.sql(f"DELETE FROM {name} WHERE id = 4; ALTER TABLE {name} ALTER COLUMN day TYPE STRING")
        warehouse.sql(f"INSERT INTO {name} {_ROWS.format(20, 22)}")
    return product.location(f"d.{name}")


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def lay_out(files: Files, folder: Path) -> None:
    """Make the folder hold exactly these."""
    present = files_in(folder)
    for name in present.keys() - files.keys():
        (folder / name).unlink()
    for name, content in files.items():
        if present.get(name) != content:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
