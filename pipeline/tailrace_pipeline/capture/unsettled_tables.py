"""The few tables that the scheduler must look at before each step, among thousands that simply stream."""

from collections.abc import Sequence

from tailrace.stream.lifecycle import Streaming
from tailrace.stream.state import KnownTable
from tailrace_pipeline.capture.emitter import StreamEmitter
from tailrace_pipeline.capture.schema_discovery import SchemaDiscovery


class UnsettledTables:
    """The list is made anew only when the stream's tables, or those that were discovered, may have changed."""

    def __init__(self, stream: StreamEmitter, discovery: SchemaDiscovery) -> None:
        self._stream = stream
        self._discovery = discovery
        self._revision = -1
        self._readable = discovery.readable
        self._names: list[str] = []

    def names(self) -> Sequence[str]:
        if self._revision != self._stream.revision or self._readable is not self._discovery.readable:
            self._revision = self._stream.revision
            self._readable = self._discovery.readable
            known = self._stream.state.tables
            self._names = [name for name in {**self._readable, **known} if not self._is_settled(name)]
        return self._names

    def known(self) -> list[KnownTable]:
        """Return those that the stream knows."""
        return list(filter(None, map(self._stream.state.tables.get, self.names())))

    def _is_settled(self, name: str) -> bool:
        known = self._stream.state.tables.get(name)
        return known is not None and type(known.phase) is Streaming and not known.table.stale
