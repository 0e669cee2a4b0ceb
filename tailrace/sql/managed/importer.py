"""Loading files into a table as one commit, which also records their contents as loaded."""

import contextlib
import functools
import hashlib
import hmac
import json
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from tailrace.base import formats
from tailrace.crypto.keys import Key
from tailrace.crypto.table_encryption import has_changed
from tailrace.delta.log.snapshot import Snapshot
from tailrace.imports.batches import Batch, Note
from tailrace.imports.errors import BadFile, Unreadable
from tailrace.imports.formats.partition_folders import partition_values, with_partition_values
from tailrace.imports.formats.unpacking import read_batches
from tailrace.imports.inference.inference import Inference
from tailrace.imports.locations.files import Content, SourceFile
from tailrace.imports.options import Options
from tailrace.imports.progress import progress
from tailrace.sql.managed.loads import LOADED_FILE_PREFIX, Load
from tailrace.sql.managed.reports import LoadReport

_MAX_NOTES = 20


@dataclass(frozen=True)
class Imported:
    report: LoadReport
    files_loaded: int
    files_skipped: int
    notes: Sequence[str]


def import_files(load: Load, files: Sequence[SourceFile], location: str, options: Options, operation: str) -> Imported:
    """Load the files as one commit, and skip those whose content the table has loaded before.

    The commit records each file's identity as a `txn` action. If another process loads one of them first, the import
    starts again without it. `location` goes into the table's history.
    """
    with ThreadPoolExecutor(2, "import") as helpers:
        while True:
            try:
                return _Attempt(load, location, options, helpers).run(files, operation)
            except _Overtaken:
                load.restart()


class _Overtaken(Exception):
    """Another process has loaded one of the files meanwhile."""


class _Attempt:
    def __init__(self, load: Load, location: str, options: Options, helpers: ThreadPoolExecutor) -> None:
        self._load = load
        self._location = location
        self._options = options
        self._helpers = helpers
        self._table = load.metadata.schema
        self._inference = Inference(self._table, options)
        self._subjects: dict[str, str] = {}
        """What identifies each file that is loaded, by its name."""
        self._notes: dict[str, dict[str, None]] = {}
        """Each note, with the files that it is about."""
        self._has_columns = False

    def run(self, files: Sequence[SourceFile], operation: str) -> Imported:
        location = self._location
        seen = set() if self._options.force else _recorded(self._load.snapshot)
        loaded = [file for file in files if self._read_if_new(file, seen)]
        if not self._inference.settle():
            self._load.restart()
            for file in loaded:
                self._read_again(file)
        if loaded and not self._has_columns and not self._table.names:
            if self._options.skip_rows:
                raise BadFile(f"{location} is empty below line {self._options.skip_rows}.", "Lower SKIP_ROWS.")
            raise BadFile(f"{location} is empty.", "Export it again.")
        if loaded and (unknown := self._inference.unknown_text_columns()):
            raise BadFile(f"TEXT_COLUMNS names {unknown[0]}, which {location} does not have.", "Check its spelling.")
        report = self._load.commit(
            operation,
            f"Loaded {len(loaded):,} file{'s' * (len(loaded) != 1)} from {location}",
            {"source": location},
            dict.fromkeys(map(self._identity, self._subjects.values()), formats.LOADED_FILE.version),
            self._recheck,
        )
        notes = [_sentence(note, list(names)) for note, names in self._notes.items()][:_MAX_NOTES]
        return Imported(report, len(loaded), len(files) - len(loaded), [*report.notes, *notes])

    def _read_if_new(self, file: SourceFile, seen: set[str]) -> bool:
        with _fetched(file) as content:
            # With nothing to compare it to, the digest is taken while the file is read.
            digest = self._helpers.submit(content.digest)
            if seen and self._is_among(seen, file, digest.result()):
                self._note(
                    file.name, "is skipped, as the same content was loaded before; (FORCE = TRUE) loads it again"
                )
                return False
            self._read(file, content)
            self._subjects[file.name] = self._subject_of(file, digest.result())
        if not self._options.force:
            seen.add(self._identity(self._subjects[file.name]))
        return True

    def _is_among(self, seen: set[str], file: SourceFile, digest: str) -> bool:
        """Content that was loaded without partition values, as the first release did, counts under any folder."""
        subjects = self._subject(digest, {}), self._subject_of(file, digest)
        return not seen.isdisjoint(self._known_as(subjects, self._load.snapshot))

    def _read_again(self, file: SourceFile) -> None:
        with _fetched(file) as content:
            if self._subject_of(file, content.digest()) != self._subjects[file.name]:
                raise BadFile(f"{file.name} changed while it was read.", "Try again once it is complete.")
            self._read(file, content)

    def _read(self, file: SourceFile, content: Content) -> None:
        note: Note = functools.partial(self._note, file.name)
        is_empty = True
        partitions = partition_values(file.name, self._location)
        with progress("Loading", file.name, content.size) as advance:
            batches = read_batches(file.name, content, self._options, self._table.names, note, advance)
            try:
                with contextlib.closing(self._read_ahead(batches)) as ahead:
                    for batch in ahead:
                        is_empty &= not batch.columns
                        whole = with_partition_values(batch, partitions) if batch.columns else None
                        if whole and (rows := self._inference.rows(file.name, note, whole)) is not None:
                            self._load.add(rows)
            except Unreadable as problem:
                raise problem.of(file.name) from None
            except (pa.ArrowCapacityError, UnicodeEncodeError):
                raise BadFile(f"{file.name} holds a value that cannot be stored.") from None
        self._has_columns |= not is_empty
        if is_empty:
            note("is empty")

    def _read_ahead(self, batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
        """Parse the next batch in the background while this one is converted."""
        coming = self._helpers.submit(lambda: next(batches, None))
        try:
            while (batch := coming.result()) is not None:
                coming = self._helpers.submit(lambda: next(batches, None))
                yield batch
        finally:
            coming.exception()
            batches.close()

    def _subject_of(self, file: SourceFile, digest: str) -> str:
        """Identify a file by its content and all its partition folders, whichever of those the statement names."""
        return self._subject(digest, partition_values(file.name, location=""))

    def _subject(self, digest: str, partitions: Mapping[str, str | None]) -> str:
        folders = f" {json.dumps(partitions, sort_keys=True)}" if partitions else ""
        return f"{digest} {(self._options.sheet or '').casefold()}{folders}"

    def _identity(self, subject: str) -> str:
        return _hashed(subject, self._load.target.table.key_for(self._load.snapshot.metadata))

    def _known_as(self, subjects: Iterable[str], snapshot: Snapshot) -> set[str]:
        """Return each identity that this version may have for them, from before a change of encryption or after."""
        table = self._load.target.table
        keys = [table.key, None] if has_changed(snapshot.metadata.properties) else [table.key_for(snapshot.metadata)]
        return {_hashed(subject, key) for subject in subjects for key in keys}

    def _recheck(self, snapshot: Snapshot) -> None:
        if not self._options.force and _recorded(snapshot) & self._known_as(self._subjects.values(), snapshot):
            raise _Overtaken

    def _note(self, file: str, note: str) -> None:
        self._notes.setdefault(note, {})[file] = None


def _hashed(subject: str, key: Key | None) -> str:
    """Hash under the table's key, as a plain digest would confirm a guess at the file's content."""
    text = subject.encode()
    mark = hmac.digest(key.derive("loaded files"), text, "sha256") if key else hashlib.sha256(text).digest()
    return f"{LOADED_FILE_PREFIX}{mark[:20].hex()}"


def _recorded(snapshot: Snapshot) -> set[str]:
    return {name for name, version in snapshot.applications.items() if version}


@contextlib.contextmanager
def _fetched(file: SourceFile) -> Iterator[Content]:
    with contextlib.ExitStack() as stack:
        with progress("Fetching", file.name, file.size) as advance:
            content = stack.enter_context(file.fetch(advance))
        yield content


def _sentence(note: str, files: Sequence[str]) -> str:
    return f"{files[0]}{f', like {len(files) - 1:,} more,' if len(files) > 1 else ''} {note}."
