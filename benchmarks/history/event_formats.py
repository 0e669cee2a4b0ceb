"""What each format of events costs a sink, which publishes a table's snapshot and then as many changes."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.synthetic import Orders, Subject
from benchmarks.targets import Figure
from tailrace.base.cancellation import CancelScope
from tailrace.base.metrics import SINK_EVENTS
from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.publish.publisher import sink_tasks
from tailrace_pipeline.runtime.run_mode import RunMode
from tailrace_pipeline.runtime.supervisor import run_together
from testbed.servers.kafka import Kafka

_ROWS = 150_000
_COMMITS = 10
_FORMATS = {
    "the default format": "",
    "Debezium's format without schemas": 'format = "debezium"\nschemas_enable = false',
    "Debezium's format": 'format = "debezium"',
}


def run(size: float) -> Iterator[Figure]:
    rows = round(_ROWS * size)
    with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as folder, Kafka() as broker:
        orders = Orders(rows)
        subject = Subject(Path(folder), orders)
        for _ in range(_COMMITS):
            subject.commit(orders.transaction(rows // _COMMITS))
        events = rows + rows // _COMMITS * _COMMITS
        for number, (title, settings) in enumerate(_FORMATS.items()):
            destinations = {
                "file": f'path = "out{number}"',
                "kafka": f'bootstrap_servers = "{broker.address}"\ntopic = "out{number}"',
            }
            for kind, destination in destinations.items():
                section = f'type = "{kind}"\ntables = ["shop.*"]\n{destination}\n{settings}'
                seconds = _cpu_seconds(subject.product.config, f"{kind}{number}", section, events)
                yield Figure(f"A {kind} sink in {title}, events for each CPU second", events / seconds)
            written = sum(path.stat().st_size for path in Path(folder, f"out{number}").rglob("*.jsonl"))
            yield Figure(f"An event in {title}, bytes", written / events)


def _cpu_seconds(config: Path, name: str, section: str, events: int) -> float:
    own = config.with_name(f"{name}.toml")
    own.write_text(f"{config.read_text()}\n[sinks.{name}]\n{section}\n")
    with Warehouse(load_config(own)) as warehouse:
        stop = CancelScope()
        started = time.process_time()
        errors = run_together(sink_tasks(warehouse, stop, RunMode.CATCH_UP), stop)
        seconds = time.process_time() - started
    samples = (sample for metric in SINK_EVENTS.collect() for sample in metric.samples)
    if errors or next(sample.value for sample in samples if name in sample.labels.values()) != events:
        raise AssertionError(f"the sink did not publish every event: {errors}")
    return seconds
