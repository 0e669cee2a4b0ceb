"""Which table a command means.

A table is named as in SQL, but without quotes. If its source follows many databases, that source's name may come first,
as it does in the log.
"""

from tailrace.catalog.catalog import TableEntry, resolve_name
from tailrace.catalog.pauses import Pauses
from tailrace.catalog.source_progress import SourceProgress
from tailrace.errors import NotFound
from tailrace.warehouse.warehouse import Warehouse


def find_entry(warehouse: Warehouse, name: str) -> TableEntry:
    catalog = warehouse.catalog
    if (found := _among_many_databases(warehouse, name)) and (entry := _entry_of(warehouse, *found)):
        return entry
    database, dot, table = name.partition(".")
    is_qualified = dot and database.casefold() in (other.casefold() for other in catalog.databases())
    return catalog.find_table(*((database, table) if is_qualified else (None, name)))


def find_in_stream(warehouse: Warehouse, name: str) -> tuple[str, str]:
    """Return the source, and its name for the table. The table may not have been made yet."""
    if found := _among_many_databases(warehouse, name):
        return found
    source, _, table = name.partition(".")
    sources = warehouse.config.sources
    keeps_databases = {it.casefold(): section.keeps_databases for it, section in sources.items()}
    if keeps_databases.get(source.casefold(), any(keeps_databases.values())):
        raise NotFound(f"There is no mirrored table {name}.", "`tailrace status` lists them.")
    source = resolve_name(source, list(sources), "source", "`tailrace status`")
    return source, resolve_name(table, sorted(_names_in(warehouse, source)), "mirrored table", "`tailrace status`")


def _among_many_databases(warehouse: Warehouse, name: str) -> tuple[str, str] | None:
    sources = warehouse.config.sources
    first = name.partition(".")[0].casefold()
    if any(source.casefold() == first and not section.keeps_databases for source, section in sources.items()):
        return None
    found: dict[str, tuple[str, str]] = {}
    for source, section in sources.items():
        for table in _names_in(warehouse, source) if section.keeps_databases else ():
            for spelling in (".".join(section.place_of(source, table)), f"{source}.{table}"):
                # Of two sources with tables of one name, the warehouse has only one's.
                if spelling.casefold() == name.casefold() and (
                    spelling not in found or _entry_of(warehouse, source, table)
                ):
                    found[spelling] = source, table
    return found[resolve_name(name, sorted(found), "mirrored table", "`tailrace status`")] if found else None


def _entry_of(warehouse: Warehouse, source: str, table: str) -> TableEntry | None:
    entry = warehouse.catalog.table_named(*warehouse.config.sources[source].place_of(source, table))
    return entry if entry and entry.source_name == source else None


def _names_in(warehouse: Warehouse, source: str) -> set[str]:
    return {*SourceProgress(warehouse.catalog, source).statuses(), *Pauses(warehouse.catalog).on_tables(source)}
