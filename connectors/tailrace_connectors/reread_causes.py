"""An optional part of a source: saying why it describes a known table differently."""

from typing import Protocol, runtime_checkable


@runtime_checkable
class ExplainsRereads(Protocol):
    def reread_cause(self, table: str) -> str | None:
        """Say why the last `discover` found that the table needs a re-read. Name columns, and never a value."""


def reread_cause(source: object, table: str) -> str | None:
    return source.reread_cause(table) if isinstance(source, ExplainsRereads) else None
