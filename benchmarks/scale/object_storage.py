"""A warehouse on MinIO, behind a relay that makes it as distant as S3. Also what a request through it takes."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.targets import Figure
from testbed.databases import Database
from testbed.relays.s3 import S3Relay
from testbed.relays.warehouse import S3Product
from testbed.servers.postgres import Postgres
from testbed.servers.s3 import S3Server

DELAY_SECONDS = 0.03
_PROBES = 200


@contextlib.contextmanager
def s3_product(database: Database | None, *, source_options: str = "", extra: str = "") -> Iterator[S3Product]:
    """Start the servers that a warehouse on S3 needs. The product's `relay` counts its requests."""
    with (
        tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder,
        S3Server() as server,
        S3Relay(server.port, DELAY_SECONDS) as relay,
        Postgres("16", "--fsync=off") as catalogs,
        catalogs.database() as catalog,
    ):
        yield S3Product(
            Path(folder), database, server.bucket(), relay, catalog, source_options=source_options, extra=extra
        )


def run(size: float) -> Iterator[Figure]:
    """The other figures on S3 mean little if the relay and MinIO add much to the delay that was asked for."""
    with S3Server() as server, S3Relay(server.port, DELAY_SECONDS) as relay:
        store = replace(server.bucket(), endpoint=relay.endpoint).store
        seconds = []
        for number in range(max(round(_PROBES * size), 1)):
            started = time.monotonic()
            store.put(str(number), bytes(4096))
            seconds.append(time.monotonic() - started)
    yield Figure("A small PUT through the relay, median ms", statistics.median(seconds) * 1000, DELAY_SECONDS * 1000)
