"""What `sync` and `run` do for a source when no Kafka stands between it and its tables."""

from functools import partial

from pipeline.kafka.lineage import LineageRecord
from pipeline.lease import awaited_lease
from pipeline.local_transport import LocalTransport
from pipeline.source_work import SourceWork
from pipeline.supervisor import keep_trying
from sinks.binlog.mirror import Mirror


def sync(work: SourceWork) -> None:
    work.catch_up(work.name, partial(_mirror, work, only_catch_up=True))


def run(work: SourceWork) -> None:
    with awaited_lease(work.warehouse.config, work.name, work.stop) as acquired:
        if acquired:
            keep_trying(work.name, partial(_mirror, work, only_catch_up=False), work.stop)


def _mirror(work: SourceWork, only_catch_up: bool) -> None:
    def open_transport() -> LocalTransport:
        # The tables now move on without Kafka, so what it holds from an earlier time will never continue them.
        LineageRecord(work.warehouse, work.name).end()
        work.progress.processing.save_fault(None)
        return LocalTransport(Mirror(work.warehouse, work.name))

    work.saving_fault(partial(work.capture, open_transport, only_catch_up))
