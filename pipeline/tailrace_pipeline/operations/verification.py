"""`verify` and `resync`: signals for whichever process mirrors a table's source, which may be this one."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tailrace.catalog.catalog import TableKind
from tailrace.catalog.pauses import PauseKind
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.errors import TailraceError, UsageError
from tailrace.stream.lifecycle import State
from tailrace.stream.reasons import RESYNC_ASKED, Reason
from tailrace.stream.shards import MergedTable, Shard, is_merged
from tailrace.warehouse.signals import Signal, Signals, VerifyResult
from tailrace_pipeline.capture.sources import stored_table
from tailrace_pipeline.operations.table_names import find_entry
from tailrace_pipeline.service import Service

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_SHARD_REMEDY = "Give --shard a value of a merged table's _database column, or DATABASE.TABLE."
Name = tuple[str, str]
"""A source and a table."""


@dataclass(frozen=True)
class Finding:
    table: str
    result: VerifyResult | TailraceError
    was_repaired: bool = False

    @property
    def is_good(self) -> bool:
        return self.was_repaired or (isinstance(self.result, VerifyResult) and self.result.is_equal)

    def lines(self) -> Iterator[str]:
        result = self.result
        if isinstance(result, TailraceError):
            yield f"{self.table}: not compared: {result}"
        elif result.is_equal:
            yield f"{self.table}: equal to the source ({result.rows:,} rows)"
        else:
            counts = f"{result.different:,} different, {result.missing:,} missing, {result.extra:,} extra"
            yield f"{self.table}: {'repaired' if self.was_repaired else 'DIFFERS'}: {counts}"
            yield from (f"  {example}" for example in result.examples)
            if (more := result.different + result.missing + result.extra - len(result.examples)) > 0:
                yield f"  and {more:,} more"


class Verification:
    def __init__(self, service: Service, shard: str | None = None) -> None:
        """With `shard`, only those shards of merged tables are read: a database's, or one as DATABASE.TABLE."""
        self._shard = shard
        self._warehouse = service.warehouse
        self._service = service
        sources = service.warehouse.config.sources
        self._sources = [name for name, config in sources.items() if isinstance(config, DatabaseSourceConfig)]
        self.errors: list[TailraceError] = []
        """The errors that stopped a whole source. They have already been logged."""

    def verify(self, tables: Sequence[str], *, repair: bool) -> list[Finding]:
        """Compare the tables with their sources. If none is named, compare all tables of all database sources."""
        results = self._compare([self._resolved(table) for table in tables] or self._all())
        results |= self._blocked_shards(results)
        differing = [
            name for name, result in results.items() if isinstance(result, VerifyResult) and not result.is_equal
        ]
        after: dict[Name, VerifyResult | TailraceError] = {}
        if repair and differing:
            self._run(differing, Reason("`verify --repair` found a difference"))
            after = self._compare(differing)
        repaired = {name for name, result in after.items() if isinstance(result, VerifyResult) and result.is_equal}
        results |= {name: result for name, result in after.items() if name not in repaired}
        return [Finding(self._full_name(name), result, name in repaired) for name, result in sorted(results.items())]

    def resync(self, tables: Sequence[str]) -> dict[str, TailraceError | None]:
        names = [self._resolved(table) for table in tables]
        self._run(names, RESYNC_ASKED)
        obstacles = {name: self._obstacle(name) for name in names} | self._blocked_shards(names)
        return {self._full_name(name): obstacle for name, obstacle in obstacles.items()}

    def _all(self) -> list[Name]:
        """Catch up, and then return all mirrored tables. Catching up may add or remove some."""
        for name in self._warehouse.config.sources.keys() - set(self._sources):
            logger.warning("%s is left out: it has no database to compare with", name)
        if not self._sources:
            raise UsageError("The config has no database to compare with.", "Add a [sources.NAME] section with a url.")
        failed = self._service.catch_up(dict.fromkeys(self._sources, ()))
        self.errors += failed.values()
        reached = (source for source in self._sources if source not in failed)
        names = [(source, table) for source in reached for table in self._progress(source).statuses()]
        if self._shard is None:
            return names
        if not (having := list(filter(self._shards_of, names))):
            raise UsageError(f"No merged table has a shard {self._shard}.", _SHARD_REMEDY)
        return having

    def _shards_of(self, name: Name) -> list[Shard]:
        """Return the table's shards that were asked for."""
        entry = self._warehouse.catalog.table_named(*name)
        known = stored_table(self._warehouse, entry) if entry else None
        return MergedTable.of(known.table).named(self._shard) if known and is_merged(known.table) else []

    def _blocked_shards(self, names: Collection[Name]) -> dict[Name, TailraceError]:
        """A merged table is read without its blocked shards, so they are reported under their own names."""
        blocked = {}
        for source in {source for source, _ in names}:
            config = self._warehouse.config.sources[source]
            if not (isinstance(config, DatabaseSourceConfig) and config.merge):
                continue
            for shard, status in self._progress(source).statuses().items():
                place = config.place_of_shard(shard) if status.state is State.BLOCKED else None
                is_asked = place and self._shard in (None, place.database, f"{place.database}.{place.table}")
                if place and is_asked and (source, place.merged) in names:
                    blocked[source, shard] = TailraceError(status.reason, status.remedy)
        return blocked

    def _resolved(self, table: str) -> Name:
        entry = find_entry(self._warehouse, table)
        if entry.kind != TableKind.BINLOG or entry.source_name not in self._sources:
            raise UsageError(f"{entry.full_name} has no database in the config to be read from.", "Name another table.")
        name = entry.source_name, entry.stream_name
        if self._shard is not None and not self._shards_of(name):
            raise UsageError(f"{entry.full_name} has no shard {self._shard}.", _SHARD_REMEDY)
        return name

    def _compare(self, names: Sequence[Name]) -> dict[Name, VerifyResult | TailraceError]:
        results: dict[Name, VerifyResult | TailraceError] = {}
        for _ in range(_ATTEMPTS):
            for name, verify_result in self._run([name for name in names if name not in results], None).items():
                if result := verify_result or self._obstacle(name):
                    results[name] = result
        unsettled = TailraceError(
            "It was locked, altered, re-read or unreadable during each attempt.", "See the log, and try again later."
        )
        return {name: results.get(name, unsettled) for name in names}

    def _run(self, names: Sequence[Name], reread: Reason | None) -> dict[Name, VerifyResult | None]:
        tables: Mapping[str, list[str]] = defaultdict(list)
        for source, table in dict.fromkeys(names):
            tables[source].append(table)
        channels = {source: Signals(self._warehouse, source) for source in tables}
        asked: dict[str, Sequence[Signal]] = {s: channels[s].ask(tables[s], reread, self._shard) for s in tables}
        try:
            failed = self._service.catch_up(asked)
            self.errors += failed.values()
            for source in asked.keys() - failed.keys():
                if not set(asked[source]).isdisjoint(channels[source].unanswered()):
                    raise TailraceError(
                        f"The capture of {source} ended without doing all that was asked.", "Try again."
                    )
            return {(s, signal.table): channels[s].verify_result(signal) for s in asked for signal in asked[s]}
        finally:
            for source, signals in asked.items():
                channels[source].withdraw(signals)

    def _obstacle(self, name: Name) -> TailraceError | None:
        source, table = name
        progress = self._progress(source)
        status = progress.statuses().get(table)
        if pause := progress.pauses.on(PauseKind.SOURCE, source) or progress.pauses.on(PauseKind.TABLE, ".".join(name)):
            return pause.error()
        if fault := progress.fault():
            return fault.error()
        if status is None:
            return TailraceError("The source no longer has it, or the config leaves it out.", "Name another table.")
        if self._shard is not None:
            statuses = progress.statuses()
            status = next(filter(None, (statuses.get(it.table.name) for it in self._shards_of(name))), status)
        return TailraceError(status.reason, status.remedy) if status.state in (State.BLOCKED, State.PAUSED) else None

    def _full_name(self, name: Name) -> str:
        return ".".join(self._warehouse.config.sources[name[0]].place_of(*name))

    def _progress(self, source: str) -> SourceProgress:
        return SourceProgress(self._warehouse.catalog, source)
