"""Whether a new table of a source may have its name in the warehouse."""

from tailrace.catalog.catalog import TableEntry, TableKind
from tailrace.config.file import Config
from tailrace.errors import UnsupportedTable
from tailrace.stream.source_metadata import SourceMetadata
from tailrace.warehouse.warehouse import Warehouse


def require_own_database(config: Config, source: str, table: str) -> None:
    """A source's name is reserved for its tables, and those who may read them must not get another source's too."""
    if not config.sources[source].keeps_databases:
        return
    database, _ = config.sources[source].place_of(source, table)
    for other, section in config.sources.items():
        if other.casefold() == database.casefold() and not section.keeps_databases:
            raise UnsupportedTable(
                f"The warehouse's database {other} belongs to the source {other}.",
                f'Add "{database}.*" to `exclude` under [sources.{source}], or take [sources.{other}] out of the'
                " config and drop its tables.",
            )


def require_kept(warehouse: Warehouse, source: str, holder: TableEntry) -> None:
    """Raise unless the table that has the name was kept when this source dropped it. Only such a one gives way."""
    if holder.kind == TableKind.BINLOG:
        raise UnsupportedTable(
            f"The warehouse has a table {holder.full_name} already, from the source {holder.source_name}.",
            f"Add the table to `exclude` under [sources.{source}]. Or stop mirroring the other one, and drop it.",
        )
    if holder.source_name != source or not SourceMetadata.of(warehouse.open_table(holder).log.snapshot().metadata):
        raise UnsupportedTable(
            f"The warehouse has a managed table {holder.full_name}.", "Rename that, or exclude the source's."
        )
