"""A result as an Arrow IPC stream in an HTTP response."""

import contextlib
import io
import itertools
import json
import struct
from collections.abc import Generator, Iterable, Iterator

import pyarrow as pa
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tailrace_pipeline.console.web.errors import HttpError

MEDIA_TYPE = "application/vnd.apache.arrow.stream"


class ArrowResponse(StreamingResponse):
    def __init__(self, schema: pa.Schema, batches: Generator[pa.RecordBatch, None, None]) -> None:
        """It waits for the first batch, so that most errors still get a status of their own."""
        first = list(itertools.islice(batches, 1))
        super().__init__(_encoded(schema, itertools.chain(first, batches)), media_type=MEDIA_TYPE)
        self._batches = batches

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The framework does not close the generator when the client leaves, and the query would run on.
        with contextlib.closing(self._batches):
            await super().__call__(scope, receive, send)


def _encoded(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    sink = io.BytesIO()
    writer = pa.ipc.new_stream(sink, schema)
    try:
        for batch in batches:
            writer.write_batch(batch)
            yield _drained(sink)
    except HttpError as error:
        yield _broken_message(error)
    else:
        writer.close()
        yield _drained(sink)


def _drained(sink: io.BytesIO) -> bytes:
    written = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return written


def _broken_message(error: HttpError) -> bytes:
    """Arrow's readers take a stream that just stops for complete, but fail on a message that is shorter than stated."""
    text = b"\n" + json.dumps({"error": error.cause, "fix": error.remedy}).encode()
    return struct.pack("<ii", -1, len(text) + 8) + text
