"""Applying a source's topic to its tables, from the cursor in their checkpoint."""

import contextlib
import logging
import time
from typing import NamedTuple, Protocol

from tailrace.base import liveness, metrics
from tailrace.base.cancellation import CancelScope
from tailrace.base.failpoints import failpoint
from tailrace.base.retries import is_transient
from tailrace.base.timers import Deadline
from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.sources import SourceConfig
from tailrace.errors import CommitConflict, DamagedData, StorageError, TailraceError, UnsupportedTable
from tailrace.ownership.generation import (
    FrameCursor,
    GenerationEnded,
    GenerationRecord,
    StreamGeneration,
)
from tailrace.stream.messages import Message
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.runtime.health import ComponentState, is_failing, report
from tailrace_pipeline.transport.kafka import codec
from tailrace_pipeline.transport.kafka.frames import Assembler, OutOfSequence
from tailrace_sinks.mirror.mirror import Mirror

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_CHECK_SECONDS = 0.5
_IDLE_SECONDS = 5.0
"""After an error, the applier counts as working again once it has had nothing to apply for this long."""


class UndecodableMessage(TailraceError):
    kind = "undecodable_message"
    remedy = (
        "Stop Tailrace, run `tailrace teardown SOURCE` and start it again: that re-reads the tables and goes on after"
        " the message. Let only the capture write to the topic."
    )


class Record(NamedTuple):
    offset: int
    value: bytes


class PartitionConsumer(Protocol):
    """The committed records of one source's partition."""

    def confirm(self, offset: int) -> bool:
        """Report that the tables are complete up to `offset`, and return whether the partition is still ours."""

    def seek(self, offset: int) -> None: ...

    def take(self, timeout: float) -> Record | None: ...

    def note_durable(self, offset: int) -> None: ...


def apply_topic(warehouse: Warehouse, source: str, topic: str, consumer: PartitionConsumer, stop: CancelScope) -> None:
    """Apply each stream generation in turn, until stopped.

    A gap in the frames ends the generation, which makes the capture begin another. After a lost race with another
    writer it starts again from what is durable. Any other error is saved as the processor's fault, and raised.
    """
    record = GenerationRecord(warehouse.catalog, source)
    progress = SourceProgress(warehouse.catalog, source)
    while not stop.is_set():
        generation = record.poll()
        if not (
            generation
            and generation.topic == topic
            and consumer.confirm(generation.cursor_at(progress.position_only()).offset)
        ):
            stop.wait(_POLL_SECONDS)
            continue
        try:
            _Applier(warehouse, source, generation, consumer).run(stop)
        except GenerationEnded as ended:
            if record.current() == generation:
                logger.warning("%s: %s The capture will make up for them from the source.", source, ended.cause)
                metrics.count_error(ended)
                record.end()
        except CommitConflict as conflict:
            logger.info("%s: %s", source, conflict.cause)
            stop.wait(_CHECK_SECONDS)
        except TailraceError as error:
            if record.current() == generation:
                with contextlib.suppress(StorageError):
                    progress.save_processor_fault(error, is_retried=is_transient(error))
                raise


class _Applier:
    """Applies one generation to one `Mirror`, whose checkpoint stores the cursor after the last whole transaction."""

    def __init__(
        self, warehouse: Warehouse, source: str, generation: StreamGeneration, consumer: PartitionConsumer
    ) -> None:
        self._source = source
        self._generation = generation
        self._consumer = consumer
        self._record = GenerationRecord(warehouse.catalog, source)
        self._progress = SourceProgress(warehouse.catalog, source)
        self._warehouse = warehouse
        self._table_options = self._options.table
        self._mirror = Mirror(warehouse, source, may_have_zombie=True)
        cursor = generation.cursor_at(self._mirror.checkpoint)
        self._applied = cursor
        self._saved = cursor
        self._saved_at = time.monotonic()
        self._next_offset = cursor.offset
        self._assembler = Assembler(warehouse.message_key, generation.scope(source), cursor.epoch, cursor.sequence)

    @property
    def _options(self) -> SourceConfig:
        return self._warehouse.config.sources[self._source]

    def run(self, stop: CancelScope) -> None:
        # Check again now that the mirror holds the fencing token. A capture ends the old generation before it takes
        # that token, so no change of generation can be missed.
        if self._record.current() != self._generation:
            return
        self._consumer.seek(self._next_offset)
        # After an error, only a commit shows that it is over. Tables can be opened on a full disk too.
        if not is_failing():
            self._report_working()
        logger.info("%s: applying %s from offset %s", self._source, self._generation.topic, self._next_offset)
        try:
            self._apply_until(stop)
        except (GenerationEnded, UndecodableMessage):
            self._commit()
            raise
        finally:
            self._mirror.drop_unfinished()

    def _apply_until(self, stop: CancelScope) -> None:
        next_check = Deadline(_CHECK_SECONDS)
        while not stop.is_set():
            with liveness.waiting(_POLL_SECONDS):
                record = self._consumer.take(_POLL_SECONDS)
            if record:
                self._take(record)
            elif self._applied != self._saved and time.monotonic() - self._saved_at >= self._options.commit_interval:
                self._commit_if_whole()
            elif is_failing() and self._applied == self._saved and time.monotonic() - self._saved_at >= _IDLE_SECONDS:
                self._report_working()
            if next_check.has_passed:
                next_check.restart()
                if self._record.poll() != self._generation:
                    return
            # Tables are checked against their options only when they are opened. So end here, and let the next applier
            # reopen them.
            if self._options.table != self._table_options and self._mirror.is_between_transactions:
                break
        self._commit()

    def _take(self, record: Record) -> None:
        epoch = self._assembler.epoch
        place = f"topic {self._generation.topic}, partition 0, offset {record.offset}"
        try:
            if record.offset < self._next_offset:
                raise OutOfSequence(f"offset {self._next_offset} was due")
            content = self._assembler.add(record.value)
            message: Message | None = codec.decode(content, Message) if content else None
        except OutOfSequence as gap:
            raise GenerationEnded(f"Kafka has lost messages: at {place}, {gap}.") from None
        except UnsupportedTable as error:
            raise UndecodableMessage(f"Cannot decode the message at {place}. {error.cause}", error.remedy) from None
        except DamagedData as error:
            raise UndecodableMessage(f"Cannot decode the message at {place}. {error.cause}") from None
        except ValueError:
            remedy = "Run the same release of Tailrace in every role."
            raise UndecodableMessage(f"Cannot decode the message at {place}. Its content is unknown.", remedy) from None
        self._next_offset = record.offset + 1
        if self._assembler.epoch != epoch:
            # The new capture sends again whatever the last one left unfinished.
            self._mirror.drop_unfinished()
        if message is not None:
            self._applied = FrameCursor(
                self._generation.id, self._next_offset, self._assembler.epoch, self._assembler.sequence
            )
            self._mirror.apply(message, self._applied.to_json())
            self._confirm_saved()
        elif content is not None:
            self._commit_if_whole()

    def _commit_if_whole(self) -> None:
        if self._mirror.is_between_transactions:
            self._commit()

    def _commit(self) -> None:
        """Commit the whole transactions, and drop an unfinished one.

        A later applier reads that again from the cursor.
        """
        self._mirror.roll_back()
        self._mirror.commit()
        self._confirm_saved()
        self._applied = self._saved

    def _confirm_saved(self) -> None:
        if (saved := self._generation.cursor_at(self._mirror.checkpoint)) != self._saved:
            self._saved = saved
            self._saved_at = time.monotonic()
            failpoint("before-kafka-offset")
            self._consumer.note_durable(saved.offset)
            failpoint("kafka-offset")
            if is_failing():
                self._report_working()

    def _report_working(self) -> None:
        self._progress.save_processor_fault(None)
        report(ComponentState.WORKING)
