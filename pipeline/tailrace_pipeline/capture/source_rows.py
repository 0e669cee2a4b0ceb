"""Reading a source's present rows outside its stream. ERASE does so to see whether they still exist."""

import contextlib
import time
from collections.abc import Iterator

import pyarrow as pa

from tailrace.base.timers import Deadline
from tailrace.errors import SourceRefused
from tailrace.stream.messages import Blocked, ChunkEnd, IncrementalStart, SnapshotRows, SnapshotStart, SourceTable
from tailrace.warehouse.warehouse import Warehouse
from tailrace_connectors.source import CHUNK_BYTES, FindsRows
from tailrace_pipeline.capture.sources import open_connector

_LOOKUP_KEYS = 1000
_CHUNK_ROWS = 100_000
_BUSY_SECONDS = 10.0
_PAUSE_SECONDS = 0.25


class ConnectorRows:
    """Implements `tailrace.erasure.source_lookup.SourceRows`. It reads no log, so it works beside the capture."""

    def __init__(self, warehouse: Warehouse, source: str) -> None:
        self._connector = open_connector(warehouse, source)

    def read(self, table: SourceTable, keys: pa.Table | None) -> Iterator[pa.RecordBatch]:
        found = None if keys is None else self._with_keys(table, keys)
        return self._all_rows(table) if found is None else iter(found)

    def close(self) -> None:
        self._connector.close()

    def _with_keys(self, table: SourceTable, keys: pa.Table) -> list[pa.RecordBatch] | None:
        """Return None unless the answer is complete."""
        if not isinstance(self._connector, FindsRows):
            return None
        found = []
        for batch in keys.combine_chunks().to_batches(_LOOKUP_KEYS):
            parts = self._connector.rows_by_key(table, batch, CHUNK_BYTES)
            if parts is None or sum(part.nbytes for part in parts) > CHUNK_BYTES:
                return None
            found += [part.select(table.key) for part in parts]
        return found

    def _all_rows(self, table: SourceTable) -> Iterator[pa.RecordBatch]:
        start = self._connector.begin_incremental_snapshot(table, _CHUNK_ROWS)
        if isinstance(start, Blocked):
            raise _unreadable(start)
        if isinstance(start, IncrementalStart):
            _require_columns(table, start.table)
            yield from self._chunks(start.table)
            return
        with contextlib.closing(self._connector.snapshot([table])) as messages:
            for message in messages:
                if isinstance(message, Blocked):
                    raise _unreadable(message)
                if isinstance(message, SnapshotStart):
                    _require_columns(table, message.table)
                elif isinstance(message, SnapshotRows):
                    yield message.rows

    def _chunks(self, table: SourceTable) -> Iterator[pa.RecordBatch]:
        cursor = None
        deadline = Deadline(_BUSY_SECONDS)
        while not deadline.has_passed:
            if not (messages := list(self._connector.chunk(table, cursor, _CHUNK_ROWS))):
                time.sleep(_PAUSE_SECONDS)
            for message in messages:
                if isinstance(message, Blocked):
                    raise _unreadable(message)
                if not isinstance(message, ChunkEnd):
                    yield message.rows
                elif (cursor := message.cursor) is None:
                    return
                deadline = Deadline(_BUSY_SECONDS)
        raise SourceRefused(
            f"The source's table {table.name} is locked, or has just been altered.", "Try again when that is over."
        )


def _require_columns(known: SourceTable, now: SourceTable) -> None:
    """Without one of its columns, a row would pass for gone."""
    if not set(known.schema.names) <= set(now.schema.names):
        raise SourceRefused(f"The columns of the source's table {known.name} have changed.", "Run `tailrace sync`.")


def _unreadable(blocked: Blocked) -> SourceRefused:
    return SourceRefused(f"The source's table {blocked.table} cannot be read. {blocked.reason}", blocked.remedy)
