"""COPY … TO, which writes a result to a file on this machine."""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.engine import result_files
from tailrace.sql.engine.context import Context, Statement, confirmation
from tailrace.sql.managed.plans import Expression
from tailrace.sql.statements import clauses
from tailrace.sql.syntax.names import read_table_name
from tailrace.sql.syntax.tokens import TokenCursor, TokenKind, tokenize

Writer = Callable[[pa.RecordBatchReader, BinaryIO], None]
_FORMATS = {"parquet": "parquet", "csv": "csv", "tsv": "csv", "json": "json", "jsonl": "json", "ndjson": "json"}


@dataclass(frozen=True)
class CopyTo:
    query: Expression
    path: str
    write: Writer

    def run(self, context: Context) -> pa.Table:
        context.require_local_access("write files on this machine")
        count = 0

        def counted(result: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
            nonlocal count
            for batch in result:
                count += len(batch)
                yield batch

        try:
            target = self._target(context)
            result = context.query(self.query)
            # The file gets its name only when it is whole, and only its owner can read it, as it is not encrypted.
            with tempfile.TemporaryDirectory(prefix=".tailrace-", dir=target.parent) as folder:
                draft = Path(folder, Path(self.path).name)
                draft.touch(0o600)
                with pa.output_stream(draft, compression="gzip" if _is_gzip(self.path) else None) as stream:
                    self.write(pa.RecordBatchReader.from_batches(result.schema, counted(result)), stream)
                draft.replace(target)
        except OSError as error:
            cause = f"Cannot write {self.path}: {error.strerror or error}."
            raise SqlError(cause, "Name a file in a folder that exists, has room and may be written to.") from None
        return confirmation(f"Wrote {count:,} row{'s' * (count != 1)} to {self.path}.", pa.table({"rows": [count]}))

    def _target(self, context: Context) -> Path:
        config = context.warehouse.config.warehouse
        target = Path(self.path).expanduser().resolve()
        own = [path.resolve() for path in (config.path, config.key_file) if isinstance(path, Path)]
        if any(map(target.is_relative_to, own)):
            raise SqlError(f"{self.path} belongs to the warehouse.", "Name a file outside it.")
        if target.exists() and not target.is_file():
            raise SqlError(f"{self.path} is a folder or a device.", "Name a file.")
        return target


def parse(cursor: TokenCursor) -> Statement | None:
    if not cursor.accept("COPY") or cursor.sees("INTO"):
        return None
    if cursor.accept("("):
        query = clauses.read_query(cursor)
        cursor.expect(")")
    else:
        read_table_name(cursor)
        query = [*tokenize("FROM"), *cursor.tokens[1 : cursor.position]]
    if cursor.sees("FROM"):
        raise cursor.error("COPY … FROM is not supported.", "Write COPY INTO table FROM 'file'.")
    cursor.expect("TO")
    path = cursor.take("a file's path in single quotes", TokenKind.STRING)
    if "://" in path or "\0" in path:
        raise SqlError("COPY … TO writes only to this machine.", "Give a file's path, and upload the file afterwards.")
    cursor.accept("WITH")
    options = dict(cursor.bracketed(partial(_read_option, cursor))) if cursor.sees("(") else {}
    return CopyTo(query, path, _writer(path, options))


def _read_option(cursor: TokenCursor) -> tuple[str, str]:
    name = next(filter(cursor.accept, ("FORMAT", "HEADER", "DELIMITER")), None)
    if name is None:
        raise cursor.unexpected("FORMAT, HEADER or DELIMITER")
    if name == "HEADER" and (cursor.sees(",") or cursor.sees(")")):
        return name, "true"
    cursor.accept("=")
    return name, cursor.value(f"the value of {name}")


def _writer(path: str, options: dict[str, str]) -> Writer:
    ending = Path(path.lower().removesuffix(".gz")).suffix.removeprefix(".")
    named = options.pop("FORMAT", ending).lower()
    if named not in _FORMATS:
        remedy = "End its name with .parquet, .csv, .tsv or .jsonl, or add (FORMAT parquet), csv or json."
        raise SqlError(f"It is not clear what format {path} should have.", remedy)
    if _FORMATS[named] != "csv":
        if options:
            raise SqlError(f"{next(iter(options))} is only for CSV.", "Leave it out.")
        return result_files.write_parquet if named == "parquet" else result_files.write_json_lines
    delimiter = options.get("DELIMITER", "\t" if "tsv" in (named, ending) else ",").replace("\\t", "\t")
    header = options.get("HEADER", "true").lower()
    if not re.fullmatch('[^"\r\n]', delimiter):
        raise SqlError("DELIMITER is not one character, or is a quote or a line break.", "Use ',', ';', '|' or '\\t'.")
    if header not in ("true", "false"):
        raise SqlError(f"HEADER is {header}.", "Use true or false.")
    return partial(result_files.write_csv, delimiter=delimiter, header=header == "true")


def _is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")
