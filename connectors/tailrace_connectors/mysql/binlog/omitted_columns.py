"""Fills in the columns that an insert leaves out under binlog_row_image = MINIMAL or NOBLOB.

The server leaves out only the columns that took a constant default, as a replica has the same one. So between two
statements that alter it, a column has one value in all such inserts, whatever becomes of their rows. That value is
found once, and kept until the log alters the table.

It is the default that the catalog shows now, unless a statement has changed that since the insert. Only the log can
tell, so it is read ahead up to the present. If there is such a statement, some of the inserted rows are fetched by
their keys instead, and the value comes from one that the log shows to be untouched. Failing both, the table is re-read.
So it is if MariaDB leaves out a virtual column, whose value differs from row to row.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tailrace.stream.messages import INSERT, RowChanges, SchemaChange, SourceTable, UnloggedChange
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.mysql.binlog.batch_builder import Event
from tailrace_connectors.mysql.binlog.ddl_handler import DdlHandler
from tailrace_connectors.mysql.binlog.lookahead import Lookahead
from tailrace_connectors.mysql.client.session import Session, StatementFailed
from tailrace_connectors.mysql.ddl.statements import may_change_default
from tailrace_connectors.mysql.generated.current_defaults import current_defaults
from tailrace_connectors.mysql.generated.formulas import as_tuples, current_rows
from tailrace_connectors.mysql.rows.partial_images import Mask
from tailrace_connectors.mysql.schema.catalog import SourceCatalog
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.server import positions
from tailrace_connectors.mysql.snapshot.locking import await_commits

_ROWS_TO_FETCH = 100
"""For each column. It takes only one of them to be untouched."""

Values = dict[str, pa.Array]
"""By column, an array of the one value."""


class OmittedColumns:
    def __init__(self, control: Callable[[], Session], ddl_handler: DdlHandler, lookahead: Lookahead) -> None:
        self._control = control
        self._ddl_handler = ddl_handler
        self._lookahead = lookahead
        self._values: dict[str, tuple[int, Values]] = {}
        """By table, the values that were found, and the table's revision for which they hold."""
        self._given_up: set[str] = set()

    def filled(
        self, table: SourceTable, changes: RowChanges, batch: Sequence[Event], position: Position
    ) -> Iterator[RowChanges | UnloggedChange]:
        """Yield the changes with whole inserts, or else why the table must be re-read.

        `changes` is one of the events in `batch`. No DDL outside `position` comes before them.
        """
        inserts = changes.operations == INSERT
        omitted = {name: mask & inserts for name, mask in changes.unchanged.items() if (mask & inserts).any()}
        if not omitted:
            yield changes
            return
        is_new = ~self._ddl_handler.copied(table.name).covers_each(changes.origin, changes.transactions)
        needed = {name: mask & is_new for name, mask in omitted.items() if (mask & is_new).any()}
        values = self._values_of(table, changes, needed, batch, position)
        # A zero date becomes NULL, which no key may be.
        for name in (name for name in needed if name not in values or (name in table.key and values[name].null_count)):
            self._given_up.add(table.name)
            reason = f"an insert was logged without the column {name}, whose value is not known (binlog_row_image)"
            for number in np.unique(changes.transactions).tolist():
                yield UnloggedChange(table.name, TransactionId(changes.origin, number), reason)
            return
        rows = changes.rows
        for name in omitted.keys() & values.keys():
            places = np.where(omitted[name], len(rows), np.arange(len(rows)))
            whole = pa.concat_arrays([rows[name], values[name]]).take(places)
            rows = rows.set_column(rows.schema.get_field_index(name), rows.schema.field(name), whole)
        unchanged = {name: mask & ~inserts for name, mask in changes.unchanged.items() if (mask & ~inserts).any()}
        yield replace(changes, rows=rows, unchanged=unchanged)

    def _values_of(
        self, table: SourceTable, changes: RowChanges, needed: dict[str, Mask], batch: Sequence[Event], at: Position
    ) -> Values:
        revision = self._ddl_handler.revision(table.name)
        if self._values.get(table.name, (None,))[0] != revision:
            self._values[table.name] = (revision, {})
        values = self._values[table.name][1]
        if table.name in self._given_up:  # Its re-read opens another reader.
            return values
        generated = {field.name for field in Definition.of(table).fields if field.generated}
        needed = {name: mask for name, mask in needed.items() if name not in generated}
        try:
            if lacking := [name for name in needed if name not in values]:
                values |= self._from_catalog(table, lacking, at)
            if table.key and (rest := {name: mask for name, mask in needed.items() if name not in values}):
                values |= self._from_rows(table, changes, rest, batch, at)
        except StatementFailed:
            pass  # The table is locked, gone or hidden.
        return values

    def _from_catalog(self, table: SourceTable, names: list[str], position: Position) -> Values:
        session = self._control()
        found = current_defaults(session, table, names, self._ddl_handler.own_dialect())
        ahead = self._lookahead.statements(position, self._present()) if found else []
        subject = session.server_name(table.name)
        canonical = self._ddl_handler.table_filter.foreign_keys.canonical
        return {
            name: value
            for name, value in found.items()
            if not any(may_change_default(effect, subject, name, canonical) for effect in ahead)
        }

    def _from_rows(
        self, table: SourceTable, changes: RowChanges, needed: dict[str, Mask], batch: Sequence[Event], at: Position
    ) -> Values:
        session = self._control()
        found = SourceCatalog(session).table(table.name)
        names = [*table.key, *needed]
        columns = {column.name: column for column in found.columns} if found else {}
        if any(name not in columns or columns[name].arrow_type != table.schema.field(name).type for name in names):
            return {}
        if not changes.unchanged.keys().isdisjoint(table.key):
            return {}
        places = np.unique(np.concatenate([np.flatnonzero(mask)[-_ROWS_TO_FETCH:] for mask in needed.values()]))
        keys = changes.rows.select(list(table.key)).take(places)
        await_commits(session)  # The binlog sends a row before queries see it.
        rows = current_rows(session, table, [columns[name] for name in names], keys)
        is_untouched = np.asarray(rows[table.key[0]].is_valid())
        wanted = as_tuples(keys)
        for event in self._events(table, names, batch, at):
            if not isinstance(event, RowChanges):
                return {}
            touched = set(as_tuples(event.rows.select(list(table.key)).filter(event.operations != INSERT)))
            is_untouched = is_untouched & [key not in touched for key in wanted]
        untouched = {name: np.flatnonzero(is_untouched & mask[places]) for name, mask in needed.items()}
        return {name: rows[name].take(at[:1]).combine_chunks() for name, at in untouched.items() if len(at)}

    def _events(
        self, table: SourceTable, names: Iterable[str], batch: Sequence[Event], position: Position
    ) -> Iterator[Event | SchemaChange]:
        """Yield what happens to the table from the batch on, except schema changes that leave these columns alone."""
        yield from (event for event in batch if table.name in _tables_of(event))
        for message in self._lookahead.messages([table], position, self._present()):
            if not isinstance(message, SchemaChange):
                yield from message.events
            elif message.table.name != table.name or any(message.columns.get(name) != name for name in names):
                yield message

    def _present(self) -> Position:
        """Return a position that covers all that the queries so far have seen, and that the log will reach."""
        await_commits(self._control())
        return positions.head(self._control())


def _tables_of(event: Event) -> set[str]:
    return {event.table, *(link.child for link in getattr(event, "onward", ()))}
