"""Giving a source's tables the `encryption` and `deletion_vectors` that the config asks for."""

import logging
from dataclasses import replace

from tailrace.base.log_fields import TableName
from tailrace.config.sources import SourceConfig
from tailrace.delta.log.actions import Metadata
from tailrace.delta.log.snapshot import Snapshot
from tailrace.delta.maintenance.conversion import Choices, Conversion
from tailrace.stream.source_metadata import SourceMetadata, stored_partitions
from tailrace_sinks.mirror.merge.commit_retry import retry_after_compaction
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter

logger = logging.getLogger(__name__)


class Conversions:
    """The mirror rewrites a table itself, at the start of a round, so that no commit of its own can overtake that.

    A table that is being read from its source waits until the read has ended, which has its own files and notes.
    """

    def __init__(self, tables: TableSet) -> None:
        self._set = tables
        self._config: SourceConfig | None = None
        self._waiting: set[str] = set()
        self._failed_at: dict[str, int] = {}
        """The version of each table whose rewrite has failed. It is tried again after the table's next commit."""

    def run_due(self) -> None:
        tables = self._set
        config = tables.config
        names = tables.unsettled | self._waiting if config is self._config else set(tables.tables)
        self._config = config
        self._waiting = set()
        for name in sorted(names & tables.tables.keys()):
            choices = Choices(config.encryption_of(name), config.deletion_vectors_of(name))
            snapshot = tables.tables[name].snapshot
            if not choices.unmet_by(snapshot) or self._failed_at.get(name) == snapshot.version:
                continue
            if self._is_being_read(name):
                self._waiting.add(name)
                continue
            tables.progress.require_token()
            self._failed_at[name] = snapshot.version
            with tables.isolating_errors(name):
                self._convert(name, choices)
                del self._failed_at[name]

    def _is_being_read(self, name: str) -> bool:
        tables = self._set
        is_compared = tables.comparison is not None and tables.comparison.name == name
        return is_compared or name in tables.parts or tables.states.is_snapshotting(name)

    def _convert(self, name: str, choices: Choices) -> None:
        tables = self._set
        # The writer of a table that does not follow the log may be behind it, as after a RESTORE.
        writer = tables.applying(name) or tables.new_writer(name)
        tables.tables[name] = writer
        tables.unsettled.add(name)
        logger.info("%s: turning %s", TableName(tables.source, name), choices.unmet_by(writer.snapshot))

        with Conversion(writer.table, choices) as conversion:

            def attempt() -> Snapshot:
                return conversion.commit(writer.snapshot, lambda metadata: _with_partitions(writer, metadata))

            writer.continue_at(retry_after_compaction(writer.table, writer.catch_up, attempt))


def _with_partitions(writer: TableWriter, metadata: Metadata) -> Metadata:
    """The bounds of the source's partitions are encrypted like the table."""
    stored = SourceMetadata.of(metadata)
    if not (stored and stored.partitions and writer.source_table):
        return metadata
    blank = replace(metadata, properties={**metadata.properties, **replace(stored, partitions="").properties()})
    stored = replace(stored, partitions=stored_partitions(writer.source_table, writer.table, blank))
    return replace(metadata, properties={**metadata.properties, **stored.properties()})
