"""A table with a cache and a key index, beside a plain model of where its rows lie."""

import numpy as np
import pyarrow as pa

from tailrace.base.fingerprints import keys_of
from tailrace.config.warehouse import WarehouseConfig
from tailrace.crypto.keys import Key
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.commit_info import Operation
from tailrace.delta.log.layout import Layout
from tailrace.delta.maintenance.compaction import Compaction, all_groups
from tailrace.delta.table import DeltaTable
from tailrace.delta.write.transaction import Transaction
from tailrace.index import key_store
from tailrace.index.budget import Budget
from tailrace.index.cache import run
from tailrace.index.cache.folder import CacheFolder
from tailrace.index.cache.table_cache import TableCache
from tailrace.index.key_index import KeyIndex
from tailrace.storage.local import LocalStorage

CANARY = "canary-7f3a91c2"
WAREHOUSE_ID = "a" * 32
SCHEMA = pa.schema({"id": pa.int64(), "note": pa.string(), "odd": pa.bool_()})
MASTER = Key.generate()


def rows_with(ids):
    ids = list(ids)
    return pa.table([ids, [f"{CANARY} {id_}" for id_ in ids], [id_ % 2 == 1 for id_ in ids]], SCHEMA)


def shrink_index(monkeypatch, in_memory=20, run_rows=30):
    """Make a few dozen keys behave as millions do: in runs of several blocks, which are read and merged in windows."""
    monkeypatch.setattr(key_store, "KEYS_IN_MEMORY", Budget(in_memory))
    monkeypatch.setattr(key_store, "FEW_ROWS", 3)
    monkeypatch.setattr(key_store, "RUN_ROWS", run_rows)
    monkeypatch.setattr(key_store, "_MERGED_AT_ONCE", 3)
    monkeypatch.setattr(run, "BLOCK_ITEMS", 3)
    monkeypatch.setattr(run, "WINDOW_BLOCKS", 4)


class Subject:
    def __init__(self, home, key=("id",), *, number=0, partitions=(), encrypted=True, storage=None, **settings):
        self.key = key
        self.cache = settings.setdefault("cache_dir", home / "cache")
        self._config = WarehouseConfig(path=str(home), **settings | {"cache_dir": str(self.cache)})
        self._id = f"{number:032x}"
        self._storage = storage or LocalStorage(home / f"table-{number}")
        DeltaTable.create(self._storage, lambda: MASTER, "t", Layout(SCHEMA, partitions, True), encrypted=encrypted)
        self.restart()

    def restart(self, folder=None):
        """Forget all but what is on disk, as a new process does."""
        self.folder = folder or CacheFolder(self._config, WAREHOUSE_ID)
        self.table = DeltaTable(self._storage, lambda: MASTER)
        self.table.observer = TableCache(self.folder, self._id)
        self.table.observer.key = self.key
        self.table.observer.keeps_rows = True
        self.snapshot = self.table.log.snapshot()
        self._index = None

    def index(self, snapshot=None):
        reader = Reader(self.table, snapshot or self.snapshot)
        self._index = self._index or KeyIndex(reader, self.key)
        self._index.follow(reader)
        return self._index

    def find(self, ids, snapshot=None):
        return self.index(snapshot).find(keys_of(rows_with(ids), self.key))

    def take(self, ids, columns=None):
        return self.index().take(self.find(ids), columns)

    def commit(self, inserted=(), deleted=()):
        transaction = Transaction(self.table, self.snapshot)
        for file, numbers in self.index().places(self.find(deleted)) if len(deleted) else ():
            transaction.delete(file, numbers)
        transaction.insert(rows_with(inserted))
        self.snapshot = transaction.commit(Operation("WRITE", {}), {})

    def compact(self, pick=lambda files: files):
        compaction = Compaction(self.table, self.snapshot, map(pick, all_groups(self.snapshot)), lambda: None)
        compaction.run(None, lambda: None)
        self.snapshot = compaction.snapshot

    def places(self, snapshot=None):
        """Return the id that lies at each file and row number, read from the table alone."""
        reader = Reader(DeltaTable(self._storage, lambda: MASTER), snapshot or self.snapshot)
        parts = ((path, *part) for path, file in reader.snapshot.files.items() for part in _numbered(reader, file))
        return {(path, number): id_ for path, numbers, ids in parts for number, id_ in zip(numbers, ids, strict=True)}

    def entries(self, suffix=""):
        return sorted(self.table.observer.path.glob(f"*{suffix}"))


def _numbered(reader, file):
    return (
        (np.asarray(numbers).tolist(), rows["id"].to_pylist()) for numbers, rows in reader.numbered_rows(file, ["id"])
    )
