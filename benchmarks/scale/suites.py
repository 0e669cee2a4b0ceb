"""The benchmarks of this folder, by the names that `--only` takes."""

from collections.abc import Callable, Iterator

from benchmarks.clients import flight
from benchmarks.scale import (
    cache,
    commits,
    defaults,
    distant_source,
    large_index,
    migrations,
    object_storage,
    partitions,
    rereads,
    sql,
    thousands_of_tables,
)
from benchmarks.targets import Figure

Suite = Callable[[float], Iterator[Figure]]
"""It is given `--size`, the share of its full numbers of tables, rows and seconds at which to run."""

SUITES: dict[str, Suite] = {
    "s3-cache": cache.run_downloads,
    "first-bursts": cache.run_bursts,
    "large-index": large_index.run,
    "default-column": defaults.run,
    "migrations": migrations.run,
    "s3-busy": commits.busy,
    "s3-idle": commits.idle,
    "partitions": partitions.run,
    "reread-load": rereads.run,
    "s3-request": object_storage.run,
    "sql": sql.run,
    "flight": flight.run,
    "thousands-of-tables": thousands_of_tables.run,
    "thousands-on-s3": thousands_of_tables.on_s3,
    "distant-source": distant_source.run,
}
