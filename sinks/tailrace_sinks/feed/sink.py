"""What a sink must do, and how it says that it cannot. docs/internals/extending.md shows how to write one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tailrace.config.kafka import KafkaConfig
from tailrace.config.sinks import SinkSection
from tailrace.errors import Retry, TailraceError

if TYPE_CHECKING:  # Loading a config imports this module, and should not wait for Arrow.
    from tailrace.catalog.catalog import TableEntry
    from tailrace.delta.cdf.cursor import FeedPosition
    from tailrace_sinks.feed.batches import RowBatch
    from tailrace_sinks.feed.table_changes import TableChange


class Sink(ABC):
    """An open connection to a destination, used by one thread. Only `deliver` has to be written.

    Its methods raise only TailraceError: any other exception is a bug, and stops the service. After an error the
    publisher closes the sink, opens another, and asks that one for its `progress`.
    """

    max_events = 100_000
    max_bytes = 16 * 2**20
    """The limits of one delivery, in changed rows and in what `size_of` counts. Only a lone event may be larger."""

    @abstractmethod
    def deliver(self, batches: Sequence[RowBatch]) -> None:
        """Write the batches, and return only when all are durable.

        There is at least one, and none is empty. Those of one table lie together, in the order of its feed.
        """

    def progress(self) -> Mapping[str, FeedPosition]:
        """By table id, the `end` of the last batch that the destination holds.

        A sink that stores these atomically with the rows gets each row exactly once. One that returns nothing gets
        each at least once: a delivery comes again if the publisher fails before it has noted it in the catalog.
        """
        return {}

    def size_of(self, batch: RowBatch) -> int:
        """How many bytes the batch counts towards `max_bytes`. By default, those of its Arrow columns."""
        return sum(rows.nbytes for rows in (batch.before, batch.after) if rows is not None)

    def on_schema_change(self, change: TableChange) -> None:
        """Follow a change of a table's columns, key or name, and return only when that is durable.

        It comes after all the table's earlier rows have been delivered, and before any row of its own version or a
        later one. It comes at least once: after a failure, the table's latest change may come again.
        """

    def on_drop(self, table: TableEntry) -> None:
        """Follow a table's drop. It comes at least once, after the table's last row, unless a purge came first."""

    def close(self) -> None:
        """Release what the sink holds. This must not raise."""


@dataclass(frozen=True)
class SinkContext:
    """What a sink may need to know besides its own section."""

    name: str
    """The NAME of `[sinks.NAME]`."""
    warehouse_id: str
    """Together with `name`, this identifies the sink at a destination that several share. It is empty in a `check`."""
    kafka: KafkaConfig | None
    """The shared `[kafka]` section."""
    previous: Sink | None = None
    """The closed sink that this one replaces after a failure, with whatever it has learnt about the destination."""


class SinkConfig(SinkSection):
    """The section of one type of sink. A subclass adds its settings as fields, and the registry names it.

    Every process that loads the config imports the subclass's module. So that module imports the sink, Arrow and any
    driver only inside its methods.
    """

    @abstractmethod
    def open(self, context: SinkContext) -> Sink:
        """Connect, and settle whatever delivery an earlier publisher left unfinished."""

    def check(self, context: SinkContext) -> None:
        """For `tailrace check`: raise what would stop a delivery, without changing or sending anything."""


class SinkUnreachable(TailraceError):
    """A failure that may pass by itself. The publisher tries again, with growing pauses."""

    kind = "sink_unreachable"
    retry = Retry.BACKOFF
    remedy = "Check that the sink's destination runs and can be reached. Tailrace keeps trying."

    def __init__(self, cause: str, remedy: str | None = None, least_pause: float = 0.0) -> None:
        """`least_pause` is how many seconds the destination has asked to be left alone."""
        super().__init__(cause, remedy)
        self.least_pause = least_pause


class SinkRefused(TailraceError):
    """A failure that needs a person. The whole sink is blocked, and is tried again every minute."""

    kind = "sink_refused"
    remedy = "Correct the sink's settings or its rights at the destination, and run `tailrace check`."


class EventsRefused(SinkRefused):
    """The destination kept nothing of this delivery because of what is in it, and may take other events.

    Only the tables that it refuses are blocked.
    """

    kind = "events_refused"
    needs_reopening = False
    """Whether the sink must be opened again before the next delivery, as after any other error."""

    def __init__(self, cause: str, remedy: str, table_ids: Collection[str] = ()) -> None:
        """`table_ids` names the refused tables. Without it, the publisher halves the delivery until it finds them."""
        super().__init__(cause, remedy)
        self.table_ids = table_ids
