"""What workers do with a user's script: run it, and put its result in the form that a page or the API needs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import content_of, json_values
from tailrace.base.phrases import Phrase
from tailrace.config.console import ConsoleConfig
from tailrace.sql.engine.context import Context, message_of
from tailrace.sql.engine.describe import type_name
from tailrace.sql.session import run_script
from tailrace.sql.statements.definitions import read_type
from tailrace.sql.syntax.parameters import Parameters
from tailrace.sql.syntax.tokens import TokenCursor, quoted, text_of, tokenize
from tailrace_pipeline.console.web.errors import HttpError
from tailrace_pipeline.console.web.formatting import number, size

MAX_SCRIPT = 1_000_000


@dataclass(frozen=True)
class Script:
    text: str = field(repr=False)
    database: str | None = None
    parameters: Parameters | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require_short(self.text)

    def run(self, context: Context) -> tuple[pa.RecordBatchReader, list[str]]:
        """Run the script. Return the last statement's rows, and the messages of all statements."""
        messages: list[str] = []
        if self.database:
            context.database = context.find_visible_database(self.database)
        reader = run_script(self.text, context, messages.append, self.parameters)
        return reader, [*messages, *filter(None, [message_of(reader.schema)])]

    def as_rows(self, context: Context) -> pa.RecordBatchReader:
        return self.run(context)[0]

    def as_messages(self, context: Context) -> list[str]:
        return self.run(context)[1]

    def as_json(self, context: Context) -> bytes:
        """Return the whole result as JSON, or fail. A program would mistake a truncated result for the whole."""
        reader, messages = self.run(context)
        config = context.warehouse.config.console
        parts = []
        batches = Limited(reader, config)
        for batch in batches:
            cells = pc.binary_join_element_wise(*map(json_values, batch.columns), ",")
            parts.append(content_of(pc.binary_join_element_wise("[", cells, "],", "")).to_pybytes())
        if batches.is_cut:
            raise HttpError(
                Phrase(
                    "The result is larger than %(rows)s rows or %(size)s.",
                    rows=number(config.max_result_rows),
                    size=size(config.max_result_size),
                ),
                "Fetch it in parts, or ask the owner to raise max_result_rows and max_result_size under [console].",
            )
        head = {"columns": reader.schema.names, "types": list(map(type_name, reader.schema.types))}
        start = json.dumps(head | {"messages": messages}).removesuffix("}").encode()
        return b"".join([start, b', "rows": [', b"".join(parts).removesuffix(b","), b"]}"])


class Limited:
    """Yields a result's batches until the console's limits are reached. It yields no empty batch."""

    def __init__(self, reader: pa.RecordBatchReader, config: ConsoleConfig) -> None:
        self._reader = reader
        self._rows_left = config.max_result_rows
        self._bytes_left = config.max_result_size
        self.is_cut = False

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in self._reader:
            kept = batch.slice(0, self._rows_left)
            while len(kept) and kept.nbytes > self._bytes_left:
                kept = kept.slice(0, len(kept) * 3 // 4)
            self._rows_left -= len(kept)
            self._bytes_left -= kept.nbytes
            self.is_cut = len(kept) < len(batch)
            if len(kept):
                yield kept
            if self.is_cut:
                return


def require_short(text: str) -> None:
    if len(text) > MAX_SCRIPT:
        raise HttpError(
            Phrase("The script is longer than %(count)s characters.", count=number(MAX_SCRIPT)),
            "Send less; import rows from a file.",
            413,
        )


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def new_name(name: str) -> str:
    if not name:
        raise HttpError("A name is missing.", "Fill it in.")
    return quoted(name)


def full_name(database: str, name: str) -> str:
    return f"{new_name(database)}.{new_name(name)}"


def column_type(text: str) -> str:
    """Return a form field's text for use in SQL, after checking that it is a type and nothing more."""
    cursor = TokenCursor(tokenize(text))
    read_type(cursor)
    cursor.expect_end()
    return text_of(cursor.tokens)
