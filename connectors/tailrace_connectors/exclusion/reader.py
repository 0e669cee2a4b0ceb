"""A log's messages without the clear values of excluded and hashed columns."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, assert_never

import numpy as np
from msgspec.structs import asdict, replace

from tailrace.stream.messages import (
    Blocked,
    Cascade,
    ChangeBatch,
    ForeignKeyLink,
    LogMessage,
    RowChanges,
    SchemaChange,
    SchemaWidening,
    SnapshotRows,
    SourceTable,
    Truncate,
    UnloggedChange,
)
from tailrace.stream.positions import Position, TransactionId
from tailrace_connectors.exclusion.hashing import why_unmatched, without_values
from tailrace_connectors.exclusion.rules import Rules, schema_change_between
from tailrace_connectors.source import LogReader

Rows = TypeVar("Rows", RowChanges, SnapshotRows)


def narrowed_rows(message: Rows, table: SourceTable) -> Rows:
    if message.rows.num_columns == len(table.schema):
        return message
    names = table.schema.names

    def shown(by_column: Mapping[str, object]) -> Any:
        return {name: by_column[name] for name in names if name in by_column}

    by_column = {name: shown(part) for name, part in asdict(message).items() if isinstance(part, Mapping)}
    return replace(message, rows=message.rows.select(names), **by_column)


class ExcludingReader:
    def __init__(
        self,
        reader: LogReader,
        position: Position,
        tables: Iterable[SourceTable],
        rules: Rules,
        known: dict[str, SourceTable],
    ) -> None:
        """`known` is updated in place as the log changes the tables."""
        self._reader = reader
        self._rules = rules
        self._known = known
        self.position = position
        """The position up to which the log has been read."""
        self._tables = {table.name: table for table in tables}

    def read(self, timeout: float) -> LogMessage:
        while (message := self._narrowed(self._reader.read(timeout))) is None:
            pass
        return message

    def acknowledge(self, position: Position) -> None:
        self._reader.acknowledge(position)

    def close(self) -> None:
        self._reader.close()

    def _narrowed(self, message: LogMessage) -> LogMessage | None:
        match message:
            case ChangeBatch():
                self.position = message.position or self.position
                return replace(message, events=list(self._events(message)))
            case SchemaChange(earlier, whole, columns):
                found = self._follow(earlier.name, whole, columns)
                if not isinstance(found, tuple):
                    return found
                return self._rules.hashing.schema_change(schema_change_between(*found, message))
            case SchemaWidening(whole):
                found = self._follow(whole.name, whole, {name: name for name in whole.schema.names})
                return SchemaWidening(found[1]) if isinstance(found, tuple) else found
            case Blocked():
                return message
            case _:
                assert_never(message)

    def _events(self, batch: ChangeBatch) -> Iterator[RowChanges | Truncate | UnloggedChange | Cascade]:
        for event in batch.events:
            match event:
                case RowChanges(name):
                    if name in self._tables:
                        yield self._rules.hashing.rows(narrowed_rows(event, self._tables[name]), self._tables[name])
                case Cascade():
                    yield from self._cascade(event)
                case Truncate(name, part=part) if part:
                    if name in self._tables:
                        yield replace(event, part=without_values(part, self._tables[name]))
                case Truncate() | UnloggedChange():
                    yield event
                case _:
                    assert_never(event)

    def _cascade(self, event: Cascade) -> Iterator[Cascade | UnloggedChange]:
        """Pass a cascade on, or have its tables re-read if a hidden column keeps the copy from following it."""
        links = event.link, *event.onward
        if (child := self._tables.get(event.table)) is None:
            reason = "a foreign-key action went through a blocked table"
        elif not (reason := next(filter(None, map(self._obstacle_in, links)), "")):
            yield self._rules.hashing.cascade(event, child)
            return
        for number in np.unique(event.transactions).tolist():
            yield from (UnloggedChange(link.child, TransactionId(event.origin, number), reason) for link in links)

    def _obstacle_in(self, link: ForeignKeyLink) -> str | None:
        child, parent = (self._tables.get(name) or self._known.get(name) for name in (link.child, link.parent))
        for table, columns in (child, link.columns), (parent, link.referenced):
            if table and not set(table.schema.names) >= set(columns):
                return "a foreign-key action went by an excluded column"
        return why_unmatched(link, child, parent) if child else None

    def _follow(
        self, name: str, whole: SourceTable, columns: Mapping[str, str]
    ) -> tuple[SourceTable, SourceTable] | Blocked | None:
        """Return the table before and after a change.

        Return None if this reader has already blocked the table, which the connector goes on reading.
        """
        if (earlier := self._tables.pop(name, None)) is None:
            return None
        table = self._rules.after_schema_change(earlier, whole, columns)
        if isinstance(table, Blocked):
            return replace(table, table=name)
        self._tables[table.name] = table
        self._known[table.name] = table
        return earlier, table
