"""Carrying foreign-key actions from table to table, before a commit."""

from collections import defaultdict
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from tailrace.stream.messages import Cascade
from tailrace.stream.shards import is_merged
from tailrace_sinks.mirror.foreign_keys.executor import MAX_ROWS, CascadeExecutor
from tailrace_sinks.mirror.merge.foreign_key_action import ForeignKeyAction, actions_of
from tailrace_sinks.mirror.merge.net_changes import ReplicaDiverged
from tailrace_sinks.mirror.merge.parts import actions_inside
from tailrace_sinks.mirror.merge.stamps import Stamps
from tailrace_sinks.mirror.table_set import TableSet
from tailrace_sinks.mirror.table_writer import TableWriter


class CascadeHandler:
    """Carries out foreign-key actions on the copy of the child table, because MySQL does not log their rows.

    An action waits with the child's pending changes. The rows that it changes may set off further actions in the
    child's own children. Only an exact table (see `TableWriter`) can tell which actions those are. If the child is not
    exact, its descendants are re-read instead.
    """

    def __init__(self, tables: TableSet) -> None:
        self._set = tables

    def take(self, event: Cascade, ordinal: int, stamps: Stamps | None) -> None:
        for name in {link.child for link in (event.link, *event.onward)}:
            if stamps and self._set.keeps_history(name) and (follower := self._set.follower(name)):
                follower.pending.note_stamps(stamps)
        self._deliver(event.table, list(actions_of(event, ordinal)))

    def resolve_all(self) -> list[Sequence[str]]:
        """Turn every action into rows, and return those tables in stages, which must commit one after another.

        Children commit first. If a parent committed first and the process crashed, a replay could no longer tell which
        rows the parent had lost, and so which of the children's rows must go.
        """
        parents: dict[str, set[str]] = {}
        for table in self._set.unsettled_writers():
            if table.pending.actions:
                parents.setdefault(table.name, set())
                for link in (link for links in {t.onward for t in table.pending.actions} for link in links):
                    parents.setdefault(link.child, set()).update({link.parent} - {link.child})
        sorter = TopologicalSorter(parents)
        try:
            sorter.prepare()
        except CycleError:
            for name in filter(self._set.follower, parents):
                self._set.request_reread(name, "its foreign keys changed while their actions waited")
            return []
        stages: list[Sequence[str]] = []
        while stage := sorter.get_ready():
            for name in stage:
                if table_below := self._set.applying(name):
                    with self._set.isolating_errors(name):
                        self.resolve(table_below)
            sorter.done(*stage)
            stages.append(stage)
        return stages[::-1]

    def resolve(self, table: TableWriter) -> None:
        if not table.pending.actions:
            return
        table.check_logged_rows()
        executor = CascadeExecutor(table)
        executor.run()
        comparison = self._set.comparison
        if (changes := executor.changes) and comparison and comparison.table is table:
            if executor.key:
                comparison.pass_over(changes.rows)
            else:
                self._set.abandon_transient(table.name)
        by_child = defaultdict(list)
        for action in executor.passed_on if table.is_exact else ():
            by_child[action.link.child].append(action)
        for name, actions in by_child.items():
            with self._set.isolating_errors(name):
                self._deliver(name, actions)

    def _deliver(self, name: str, actions: Sequence[ForeignKeyAction]) -> None:
        follower = self._set.follower(name)
        table = self._set.applying(name)
        if table and table.source_table and table.stale and is_merged(table.source_table):
            stale, actions = actions_inside(actions, table.stale.rows)
            if snapshot := self._set.parts.get(name):
                snapshot.later.actions += stale
        new = [action for action in actions if not follower.position.covers(action.transaction)] if follower else []
        if not (table and table.is_exact and len(new) == len(actions)):
            untraceable = (
                [t for t in actions if table.position.covers(t.transaction)] if table and table.is_exact else actions
            )
            self._set.give_up_onward(name, untraceable)
        if follower:
            follower.pending.actions += new
            if len(follower.pending.actions) > MAX_ROWS:
                raise ReplicaDiverged(f"more than {MAX_ROWS:,} foreign-key actions came at once")
