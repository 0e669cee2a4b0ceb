"""The signals that commands have left for the capture, from their arrival to their ack."""

from collections.abc import Iterator

from tailrace.stream.lifecycle import Streaming
from tailrace.stream.messages import SignalAck
from tailrace.stream.positions import Position
from tailrace.stream.reasons import Reason
from tailrace.stream.shards import is_merged
from tailrace.warehouse.signals import DISCOVERY, Signal, Signals
from tailrace_connectors.merging.source import MergingSource
from tailrace_pipeline.capture.emitter import StreamEmitter


class OpenSignals:
    """The signals that the capture has yet to ack.

    An ack travels down the stream, and only the apply side writes the answer to the catalog.
    """

    def __init__(self, stream: StreamEmitter, signals: Signals) -> None:
        self._stream = stream
        self._signals = signals
        self._open: dict[str, Signal] = {}
        self._begun: set[str] = set()
        """The ids of the signals whose re-read has started.

        A snapshot that began before a signal does not count for it.
        """
        self._goals: dict[str, Position] = {}
        """For each discovery that is done, where the source's log ended then. The ack waits for that position."""
        self._acked: set[str] = set()
        """The ids of the signals whose ack was sent, but which the catalog still lists as unanswered."""

    def __iter__(self) -> Iterator[Signal]:
        return iter(list(self._open.values()))

    def poll(self) -> list[Signal]:
        """Read the catalog, and return the signals that are new."""
        earlier = self._open
        unanswered = self._signals.unanswered()
        self._acked &= {signal.id for signal in unanswered}
        self._open = {signal.id: signal for signal in unanswered if signal.id not in self._acked}
        return [signal for signal in self if signal.id not in earlier]

    def discoveries(self) -> list[Signal]:
        """Return the signals that still wait for a schema discovery."""
        return [signal for signal in self if signal.table == DISCOVERY and signal.id not in self._goals]

    def note_discovery(self) -> None:
        if signals := self.discoveries():
            self._goals |= dict.fromkeys((signal.id for signal in signals), self._stream.source.head())

    def end_discoveries(self) -> None:
        self._goals = {id_: goal for id_, goal in self._goals.items() if id_ in self._open}
        for id_, goal in self._goals.items():
            if self._stream.has_passed(goal):
                self.ack(self._open[id_])

    def note_new_stream(self) -> None:
        """The positions of the last stream mean nothing in this one."""
        self._goals = {}

    def tables_to_reread(self) -> set[str]:
        return {it.table for it in self if it.reread and not it.shard and it.id not in self._begun}

    def begin_rereads_of_shards(self) -> None:
        """Make the shards stale that a signal asks to re-read. A table that does not stream is read whole anyway."""
        stream = self._stream
        for signal in self:
            known = stream.state.tables.get(signal.table)
            if signal.reread and signal.shard and signal.id not in self._begun and known and is_merged(known.table):
                self._begun.add(signal.id)
                if isinstance(stream.source, MergingSource) and (
                    change := stream.source.reread(known.table, signal.shard, signal.reread.text)
                ):
                    stream.send(change)

    def end_rereads_of_shards(self) -> None:
        """The re-read of a merged table ends only when none of its shards is stale."""
        for signal in self:
            if signal.id in self._begun and self._stream.state.phase_of(signal.table) == Streaming():
                self.end_rereads(signal.table)

    def asks_for_resync(self, table: str) -> bool:
        return any(signal.table == table and signal.is_resync for signal in self)

    def begin_rereads(self, table: str) -> Reason | None:
        """Note that a snapshot of the table starts. Return the reason of the first signal that it serves, if any."""
        asked = [it for it in self if it.table == table and it.reread and it.id not in self._begun]
        self._begun |= {signal.id for signal in asked}
        return asked[0].reread if asked else None

    def end_rereads(self, table: str) -> None:
        known = self._stream.state.tables.get(table)
        if known and known.table.stale and is_merged(known.table):
            return
        for signal in self:
            if signal.table == table and signal.id in self._begun:
                self.ack(signal)

    def ack(self, signal: Signal) -> None:
        self._stream.send(SignalAck(signal.id))
        self._acked.add(signal.id)
        self._begun.discard(signal.id)
        self._open.pop(signal.id, None)
