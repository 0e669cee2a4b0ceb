"""Imported by the launcher's fork server, so that no process of the product repeats this work."""

import gc
import importlib

import numba

_MODULES = (
    "testbed.chaos.launcher",
    "connectors.mysql.source",
    "connectors.postgres.source",
    "pipeline.kafka.processor",
    "pipeline.kafka.tasks",
    "pipeline.one_process",
    "pipeline.progress_bars",
    "pipeline.publisher",
    "pipeline.service",
    "pipeline.shell",
    "sinks.file",
    "sinks.kafka",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tailrace.catalog_postgres",
    "tailrace.connection",
    "tailrace.s3_storage",
)

for _module in _MODULES:
    importlib.import_module(_module)
# Numba sets itself up at its first call, which takes longer than loading every kernel.
numba.njit(lambda: 0)()
gc.freeze()
