"""Which rows of which files an erasure replaces. It is stored first, so that an interrupted one can be finished.

The condition could not do that: the only image that matches it may be the first to go. A plan holds no value.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from tailrace.base import formats
from tailrace.base.failpoints import failpoint
from tailrace.delta.maintenance.replacements import CHANGE_LABELS, ErasedRows, delete_originals, write_replacement
from tailrace.erasure.owed_deletes import FOLDER, PLAN_NAME
from tailrace.erasure.search import Place
from tailrace.erasure.stores import Stores
from tailrace.storage.base import Storage
from tailrace.warehouse.history.layout import OWN_COLUMNS

_PATH = f"{FOLDER}/{PLAN_NAME}"


class Erased(msgspec.Struct, frozen=True):
    """What an erasure reports. It is stored with the plan, under the names of these fields."""

    files: int = 0
    versions: tuple[int, int] | None = None
    """The first and the last version whose rows or changes need a replaced file."""
    first_in_feed: int | None = None
    """The first version with which a sink may have got one of the rows."""
    untold_sinks: tuple[str, ...] = ()
    """Those that will not get a row's delete, because the table has no key."""
    sinks: tuple[str, ...] = ()
    """Those that may have published one of the rows."""
    owed_sinks: tuple[str, ...] = ()
    """Those for which the keys of erased rows are still stored."""
    notes: tuple[str, ...] = ()

    def joined(self, other: "Erased") -> "Erased":
        """Return the report of two erasures of one table, before their sinks are looked up."""
        versions = [*(self.versions or ()), *(other.versions or ())]
        return Erased(
            self.files + other.files,
            (min(versions), max(versions)) if versions else None,
            min((it for it in (self.first_in_feed, other.first_in_feed) if it is not None), default=None),
            (*self.untold_sinks, *other.untold_sinks),
            notes=(*self.notes, *other.notes),
        )


def store_plan(stores: Stores, found: Mapping[Place, ErasedRows], report: Erased) -> None:
    files = [
        {"in_history": it.store is stores.history, "path": it.path, "rows": rows.tolist(), "marks": marks.tolist()}
        for it, (rows, marks) in found.items()
    ]
    stores.own.table.storage.put(_PATH, formats.ERASURE_PLAN.dump(files=files, report=msgspec.to_builtins(report)))
    failpoint("data-file")


def carry_out_plan(stores: Stores) -> Erased | None:
    """Return None if there is no plan. The originals go last and together, as that is what readers notice."""
    storage = stores.own.table.storage
    if not storage.existing([_PATH]):
        return None
    plan = formats.ERASURE_PLAN.load(storage.get(_PATH), f"{storage.location}/{_PATH}")
    files = plan["files"]
    by_store = {store: [it for it in files if it["in_history"] == (store is stores.history)] for store in stores}
    for store, own in by_store.items():
        labels = OWN_COLUMNS.names if store is stores.history else CHANGE_LABELS
        for file in own:
            erased = ErasedRows(np.array(file["rows"], np.int64), np.array(file["marks"], np.int64))
            write_replacement(store.table, store.snapshot.metadata, file["path"], erased, labels)
    for store, own in by_store.items():
        delete_originals(store.table, [file["path"] for file in own])
    return msgspec.convert(plan["report"], Erased)


def delete_plan(table: Storage) -> None:
    table.delete(_PATH)
