"""`keys export`: a file with the keys of some tables, in the form that the jar for Spark reads."""

from collections.abc import Sequence
from pathlib import Path

from tailrace.base import formats
from tailrace.config.file import Config
from tailrace.crypto.table_encryption import signed_since
from tailrace.delta.maintenance.protocol_upkeep import update_protocol
from tailrace.errors import NotFound, StorageError, UsageError
from tailrace.sql.engine.context import Context
from tailrace.sql.syntax.names import parse_table_name
from tailrace.storage.local import LocalStorage
from tailrace.warehouse.manifest import find_manifest
from tailrace.warehouse.warehouse import Warehouse

_FORMAT_FIELD = "tailrace.keys.format="


def export_keys(config: Config, names: Sequence[str], output: Path) -> list[str]:
    """The file has Java's format for properties. A table goes by its folder's name, which outlasts a rename."""
    if find_manifest(config.warehouse) is None:
        raise NotFound(f"There is no warehouse at {config.warehouse.path}.", "Correct `path`.")
    _require_replaceable(output)
    lines = [f"{_FORMAT_FIELD}{formats.EXPORTED_KEYS.version}"]
    report = []
    with Warehouse(config) as warehouse:
        context = Context(warehouse)
        for entry in dict.fromkeys([context.find_table(parse_table_name(name)) for name in names]):
            table = warehouse.open_table(entry)
            snapshot = table.log.snapshot()
            if signed_since(snapshot.metadata.properties) is None:
                report.append(f"{entry.full_name} is not encrypted, and needs no key: {table.storage.location}")
                continue
            lines.append(f"{entry.folder.rpartition('/')[2]}={table.key.revealed()}")
            update_protocol(table, snapshot, lambda: None)  # It must keep Spark from writing.
            report.append(f"{entry.full_name}: {table.storage.location}")
    LocalStorage(output.parent, file_mode=0o600).put(output.name, "".join(f"{line}\n" for line in lines).encode())
    return [
        *report,
        f"Wrote {output}. Whoever has it can read these tables, also after a rotation of the master key.",
        "The keys also sign the tables' logs, so give their holder only read access to the storage.",
    ]


def _require_replaceable(output: Path) -> None:
    """A slip of the hand must not replace the master key."""
    try:
        with output.open("rb") as file:
            start = file.read(len(_FORMAT_FIELD))
    except FileNotFoundError:
        return
    except OSError as error:
        raise StorageError(f"Cannot replace {output}: {error.strerror}.", "Name another file with --output.") from error
    if start != _FORMAT_FIELD.encode():
        raise UsageError(f"{output} exists, and is not an earlier export.", "Name another file with --output.")
