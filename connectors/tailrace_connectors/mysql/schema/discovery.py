"""One run of schema discovery, which serves again while the catalog stays as it is."""

from collections.abc import Callable, Mapping

from tailrace.stream.messages import Blocked, SourceTable
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.schema.catalog import SourceCatalog


class Discovery:
    def __init__(self, session: Session, selects: Callable[[str], bool], known: Mapping[str, SourceTable]) -> None:
        self._known = dict(known)
        found = SourceCatalog(session).discover(selects, known)
        self._found = {item.table if isinstance(item, Blocked) else item.name: item for item in found}

    def serves(self, known: Mapping[str, SourceTable]) -> bool:
        """Whether each known table is still what the caller knew then, or else what was found then."""
        if not all(name in known or name not in self._found for name in self._known):
            return False
        return all(table in (self._known.get(name), self._found.get(name)) for name, table in known.items())

    def result(self, known: Mapping[str, SourceTable]) -> list[SourceTable | Blocked]:
        return [known[name] if known.get(name) == item else item for name, item in self._found.items()]
