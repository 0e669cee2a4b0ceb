"""What a view is: a query, and the columns that it had when the view was made."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec

from tailrace.catalog.views import ViewEntry
from tailrace.errors import SqlError
from tailrace.sql.syntax.tokens import quoted
from tailrace.warehouse.warehouse import Warehouse

_NAMED_AFTER_SUBQUERY = re.compile(r"\(SELECT |\(WITH ")


@dataclass(frozen=True)
class Definition:
    """The names of its fields are stored."""

    query: str
    """Each table in it is named with its database."""
    columns: tuple[str, ...]
    sources: tuple[str, ...]
    """For each of the view's columns, the query's column that fills it, as `labels_of` calls it."""
    reads: tuple[tuple[str, str], ...]
    """The database and name of each table and view that the query names."""
    comment: str | None = None

    @classmethod
    def of(cls, view: ViewEntry, warehouse: Warehouse) -> Self:
        document = warehouse.message_key.decrypt_text(view.definition, _purpose(view.id, view.owner))
        return msgspec.json.decode(document, type=cls)

    def encrypted(self, view_id: str, owner: str | None, warehouse: Warehouse) -> str:
        return warehouse.message_key.encrypt_to_text(msgspec.json.encode(self), _purpose(view_id, owner))

    def selecting(self, bound_query: str, found: Sequence[str]) -> str:
        """Return the view's own columns from its query, which now has those `found`.

        So `SELECT *` does not show a column that its table gained later, nor one in the place of another.
        """
        places = {label.lower(): place for place, label in enumerate(labels_of(found), 1)}
        if missing := [source for source in self.sources if source.lower() not in places]:
            raise SqlError(f"Its query no longer has the column {missing[0]}, or has gained another of that name.")
        pairs = zip(self.sources, self.columns, strict=True)
        columns = ", ".join(f"#{places[source.lower()]} AS {quoted(name)}" for source, name in pairs)
        return f"SELECT {columns} FROM ({bound_query})"


def stable_names(names: Sequence[str]) -> list[str]:
    """DuckDB names a subquery's column after its bound text, which differs from run to run. Those are numbered."""
    numbers = itertools.count(1)
    return [f"subquery {next(numbers)}" if _NAMED_AFTER_SUBQUERY.search(name) else name for name in names]


def labels_of(names: Sequence[str]) -> tuple[str, ...]:
    """Tell a query's columns apart. A name that comes to be shared, as in a join, changes the label of each."""
    names = stable_names(names)
    totals = Counter(map(str.lower, names))
    seen = Counter[str]()
    labels = []
    for name in names:
        seen[name.lower()] += 1
        total = totals[name.lower()]
        labels.append(name if total == 1 else f"{name} ({seen[name.lower()]} of {total})")
    return tuple(labels)


def _purpose(view_id: str, owner: str | None) -> str:
    """It names the owner, so that an edit of the stored copy cannot give a view other rights."""
    return f"definition of the view {view_id}" + ("" if owner is None else f" of {owner}")
