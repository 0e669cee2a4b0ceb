"""Each workload's backlog, caught up on by Tailrace, its peers and its limits. Every copy is then checked."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from benchmarks import limits
from benchmarks.debezium_peer import DebeziumPeer
from benchmarks.measure import Result, measure_module
from benchmarks.replicas import Replicas, sync_beside_processor
from benchmarks.shapes import ONE_ROW, ORDERS, PGBENCH, Shape
from benchmarks.sources import TITLES, Truth, quick_server, url_of
from benchmarks.workload import Pgbench, Workload
from testbed.databases import Database
from testbed.servers.kafka import Kafka

SNAPSHOT = "first snapshot"
OURS = "Tailrace"
WITH_TLS = "Tailrace with TLS"
DEBEZIUM = "Debezium"
PYTHON_STACK = "the Python stack"
KAFKA_MODE = "Tailrace through Kafka"
FAUST_MODE = "Tailrace through Kafka and Faust"
KAFKA_SINK = "Kafka sink, in events"
DUMP = "a plain dump"


def label(kind: str, subject: str, runner: str) -> str:
    return f"{TITLES[kind]}, {subject}: {runner}"


@dataclass(frozen=True)
class Plan:
    folder: Path
    rows: int
    changes: int
    repeats: int
    peers: bool
    kafka: bool
    one_transaction: bool


def runs(kind: str, shapes: Sequence[Shape], plan: Plan) -> Iterator[Result]:
    with quick_server(kind) as server:
        for shape in (shape for shape in shapes if shape is not PGBENCH or kind == "postgres"):
            with server.database() as database, contextlib.ExitStack() as stack:
                yield from _Contest(database, shape, plan, stack).results()
            shutil.rmtree(plan.folder / shape.name)


class _Contest:
    def __init__(self, database: Database, shape: Shape, plan: Plan, stack: contextlib.ExitStack) -> None:
        self._database = database
        self._shape = shape
        self._plan = plan
        self._stack = stack
        self._rows = int(plan.rows * shape.row_share)
        self._changes = int(plan.changes * shape.change_share)
        self._folder = plan.folder / shape.name
        self._url = url_of(database)
        self._has_peers = plan.peers and shape in (ORDERS, ONE_ROW)

    def results(self) -> Iterator[Result]:
        database = self._database
        plan = self._plan
        is_main = self._shape is ORDERS
        workload = (
            Pgbench(database, self._rows) if self._shape is PGBENCH else Workload(database, self._rows, self._shape)
        )
        # MySQL would send the file from its start, and Postgres would leave some writing to the first reader.
        database.execute("FLUSH BINARY LOGS" if database.kind == "mysql" else "VACUUM ANALYZE")
        ours = {OURS: Replicas(self._folder / "plain", self._url, 1 + plan.repeats)}
        warm_up = ours[OURS].take_first()
        if is_main:
            yield ours[OURS].snapshots(label(database.kind, SNAPSHOT, OURS), self._rows, Truth(database))
            ours[WITH_TLS] = Replicas(self._folder / "tls", url_of(database, tls=True), plan.repeats)
        broker = self._stack.enter_context(Kafka()) if is_main and plan.kafka and database.kind == "mysql" else None
        if broker:
            ours[KAFKA_MODE] = Replicas(self._folder / "kafka", self._url, plan.repeats, broker)
            ours[FAUST_MODE] = Replicas(self._folder / "faust", self._url, plan.repeats, broker, sync_beside_processor)
        if self._has_peers:
            debezium = self._stack.enter_context(DebeziumPeer(self._folder / "debezium", database, plan.repeats))
            yield from self._snapshots_of_peers(debezium)
            first_rows = warm_up.table("orders")
        log = (limits.Binlog if database.kind == "mysql" else limits.Wal)(database, 2 * plan.repeats)

        workload.write_backlog(self._changes, one_transaction=plan.one_transaction)
        truth = Truth(database)
        log_bytes = log.size()
        warm_up.run("sync")
        truth.require_mirrored(warm_up)
        for runner, replicas in ours.items():
            yield replace(replicas.catch_up(self._label(runner), self._changes, truth), log_bytes=log_bytes)
        if self._has_peers:
            yield debezium.catch_up(self._label(DEBEZIUM), self._changes)
        if self._has_peers and isinstance(log, limits.Binlog):
            yield self._python_stack(first_rows, log, truth)
        if plan.peers:
            received = Result(self._label(log.title), self._changes, [log.receive() for _ in range(plan.repeats)])
            yield received.without([log.start_up()])
        if plan.peers and is_main and isinstance(log, limits.Wal):
            costs = [log.receive(tls=True) for _ in range(plan.repeats)]
            yield Result(self._label(f"{log.title} with TLS"), self._changes, costs)
        if broker:
            yield ours[OURS].publish(KAFKA_SINK, broker)

    def _label(self, runner: str) -> str:
        return label(self._database.kind, self._shape.title, runner)

    def _snapshots_of_peers(self, debezium: DebeziumPeer) -> Iterator[Result]:
        if self._shape is not ORDERS:
            debezium.join_log()
            return
        yield debezium.snapshots(label(self._database.kind, SNAPSHOT, DEBEZIUM), self._rows)
        dumps = [limits.dump(self._database) for _ in range(self._plan.repeats)]
        yield Result(label(self._database.kind, SNAPSHOT, DUMP), self._rows, dumps)

    def _python_stack(self, first_rows: pa.Table, log: limits.Binlog, truth: Truth) -> Result:
        """Once, as it takes minutes."""
        table = str(self._folder / "python-stack")
        write_deltalake(table, first_rows, configuration={"delta.enableChangeDataFeed": "true"})
        cost = measure_module("python_stack", str(self._database.server.port), log.file, log.offset, table)
        copy = QueryBuilder().register("t", DeltaTable(table)).execute("SELECT * FROM t").read_all()
        truth.require_equal(pa.table(copy), "orders")
        start_up = limits.python_start("import pyarrow, deltalake, pymysqlreplication")
        return Result(self._label(PYTHON_STACK), self._changes, [cost]).without([start_up])
