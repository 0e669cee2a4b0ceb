"""The calls that every wrapper around a connector passes on as they are."""

from typing import Generic, TypeVar

from tailrace.errors import TailraceError
from tailrace.stream.positions import Position
from tailrace_connectors.source import ReadsSideBySide, Retention, ShowsLoad, Source

Wrapped = TypeVar("Wrapped", bound=Source)


class SourceWrapper(Generic[Wrapped]):
    """No call here carries a row, so that a wrapper cannot let one through by lacking a method."""

    def __init__(self, source: Wrapped) -> None:
        self._source = source

    def check(self) -> list[TailraceError]:
        return self._source.check()

    def head(self) -> Position:
        return self._source.head()

    def is_busy(self, seconds: float) -> bool:
        return isinstance(self._source, ShowsLoad) and self._source.is_busy(seconds)

    def release_connections(self) -> None:
        if isinstance(self._source, ReadsSideBySide):
            self._source.release_connections()

    def retention(self) -> Retention | None:
        return self._source.retention()

    def teardown(self, identity: str | None = None) -> list[str]:
        return self._source.teardown(identity)

    def close(self) -> None:
        self._source.close()
