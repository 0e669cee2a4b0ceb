"""The names of a source's slot and publication, and those of its tables in the stream."""

import hashlib
import re
from typing import NamedTuple, Self

from tailrace.config.qualified_names import qualified
from tailrace.config.sources import DatabaseSourceConfig
from tailrace_connectors.postgres.client.failures import quoted
from tailrace_connectors.source import SourceSettings


class Names(NamedTuple):
    default: str
    """The name of our own publication, and of the slot unless the config names one."""
    named_slot: str = ""
    named_publication: str = ""
    qualifies: bool = False
    """Whether the config has `schemas`, so that every table is known as SCHEMA.TABLE."""

    @classmethod
    def of(cls, settings: SourceSettings) -> Self:
        default = object_name(settings.warehouse_id or "", settings.name)
        section = settings.section
        if not isinstance(section, DatabaseSourceConfig):
            return cls(default)
        return cls(default, section.slot or "", section.publication or "", bool(section.schemas))

    @property
    def slot(self) -> str:
        """It needs no quotes in SQL."""
        return self.named_slot or self.default

    @property
    def publication(self) -> str:
        return self.named_publication or self.default

    @property
    def sql_publication(self) -> str:
        return quoted(self.named_publication) if self.named_publication else self.default

    @property
    def is_own_publication(self) -> bool:
        """Whether we keep the publication. Otherwise an administrator does, and we never alter or drop it."""
        return not self.named_publication

    def of_table(self, schema: str, table: str) -> str:
        """Return the name that a table of the source has in the stream."""
        if self.qualifies:
            return qualified(schema, table)
        return table if schema == "public" else f"{schema}__{table}"

    def stream_identity(self, server: str) -> str:
        """Add the configured names to the server's identity, so that a later process can tell if they changed."""
        return f"{server}\n{self.named_slot}\n{self.named_publication}".rstrip("\n")

    def split_identity(self, identity: str) -> tuple[str, "Names"]:
        """Return the server's identity, and the names with which the stream was started."""
        server, slot, publication, *_ = *identity.split("\n"), "", ""
        return server, self._replace(named_slot=slot, named_publication=publication)


def object_name(warehouse_id: str, source: str) -> str:
    suffix = hashlib.sha256(f"{warehouse_id}/{source}".encode()).hexdigest()[:16]
    return f"{suggested_publication(source)}_{suffix}"


def suggested_publication(source: str) -> str:
    """Return the name that `check` proposes for an administrator's publication."""
    return "tailrace_" + re.sub(r"[^a-z0-9]", "_", source.lower())[:20]
