"""The binlog has a virtual column as the writer's session computed it. Where ours may differ, it is computed again.

The logged value stands if it is reproducible and comes out the same. Otherwise the source's own row decides, if it
still has those inputs. If it does not, a later change will replace the value, and until then it is the computed one if
that is reproducible, and the logged one if not. Without a key there is no row to ask for, so doubt costs a re-read.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tailrace.stream.messages import DELETE, UPDATE_BEFORE, RowChanges, SourceTable, UnloggedChange
from tailrace.stream.positions import TransactionId
from tailrace_connectors.mysql.client.session import Session, StatementFailed
from tailrace_connectors.mysql.client.wire import DECODING_ERRORS
from tailrace_connectors.mysql.generated.formulas import ZERO_TIMESTAMP, Formulas, as_text, current_rows
from tailrace_connectors.mysql.rows.partial_images import Mask
from tailrace_connectors.mysql.schema.catalog import SourceCatalog
from tailrace_connectors.mysql.schema.columns import Column
from tailrace_connectors.mysql.schema.definition import Definition
from tailrace_connectors.mysql.schema.tokens import NotUnderstood
from tailrace_connectors.mysql.server import commit_visibility
from tailrace_connectors.mysql.snapshot.locking import COMMIT_WAIT_SECONDS

_BRIEF_WAIT_SECONDS = 0.05
_NOT_COMPUTED = "a virtual column depends on the writer's session, and could not be computed again from the logged row"


class VirtualColumns:
    def __init__(self, control: Callable[[], Session]) -> None:
        self._control = control
        self._formulas: dict[tuple[str, str], Formulas] = {}
        """The formulas, by table name and definition."""

    def corrected(self, table: SourceTable, changes: RowChanges) -> Iterator[RowChanges | UnloggedChange]:
        """Yield the changes as our own session would see them, or else why the table must be re-read."""
        if not _recomputed_columns(table.definition):
            yield changes
            return
        try:
            yield self._recomputed(table, self._formulas_of(table), changes)
        except (StatementFailed, NotUnderstood, *DECODING_ERRORS) as error:
            if isinstance(error, DECODING_ERRORS):
                self._control().close()  # The rest of an answer may be unread.
            for number in np.unique(changes.transactions).tolist():
                yield UnloggedChange(table.name, TransactionId(changes.origin, number), _NOT_COMPUTED)

    def _formulas_of(self, table: SourceTable) -> Formulas:
        """Build the query from the current catalog.

        DDL that has changed it will cause a re-read once the log gets there.
        """
        key = (table.name, table.definition)
        if key not in self._formulas:
            session = self._control()
            columns = [column for it in SourceCatalog(session).tables([table.name]) for column in it.columns]
            formulas = Formulas(session, table.name, columns, _recomputed_columns(table.definition))
            logged = dict(zip(table.schema.names, table.schema.types, strict=True))
            if any(column.name not in logged for column in formulas.inputs):
                raise NotUnderstood
            if any(column.arrow_type != logged[column.name] for column in formulas.outputs):
                raise NotUnderstood
            if not formulas.columns.keys() >= set(table.key):
                raise NotUnderstood
            self._formulas[key] = formulas
        return self._formulas[key]

    def _recomputed(self, table: SourceTable, formulas: Formulas, changes: RowChanges) -> RowChanges:
        rows = changes.rows
        unchanged = dict(changes.unchanged)
        adjusted = dict(changes.adjusted)
        whole_before = changes.whole_before
        is_before = np.isin(changes.operations, (DELETE, UPDATE_BEFORE))
        computed, counts = self._computed(formulas, changes)
        agrees = {name: _same(values, rows[name]) for name, values in computed.items()}
        reproduced = formulas.reproducible & computed.keys()
        all_agree = bool(computed) and all(mask.all() for mask in agrees.values())
        current = None
        may_be_known_later = False
        if table.key and not (all_agree and reproduced == computed.keys()):
            may_be_known_later = not self._log_is_visible(_BRIEF_WAIT_SECONDS if all_agree else COMMIT_WAIT_SECONDS)
            current = self._current(table, formulas, rows)
        for name, inputs in formulas.inputs_of.items():
            values = computed[name] if name in reproduced else rows[name]
            is_known = np.full(len(rows), name in reproduced)
            if name in reproduced:
                adjusted[name] = counts.get(name, 0)
            if current is not None:
                matches = _rows_still_with({*table.key, *inputs}, current, changes)
                values = pc.if_else(pa.array(matches), current[name].combine_chunks(), values)
                is_known |= matches
            if (in_doubt := ~is_known & ~agrees.get(name, is_known)).any():
                if not table.key or may_be_known_later:
                    raise NotUnderstood
                whole_before &= not (in_doubt & is_before).any()
            rows = rows.set_column(rows.schema.get_field_index(name), name, values)
            unchanged[name] = _left_out(inputs, changes).all(axis=0) | (_left_out({name}, changes)[0] & ~is_known)
        return replace(
            changes,
            rows=rows,
            whole_before=whole_before,
            unchanged={name: mask for name, mask in unchanged.items() if mask.any()},
            adjusted={name: count for name, count in adjusted.items() if count},
        )

    def _computed(self, formulas: Formulas, changes: RowChanges) -> tuple[dict[str, pa.Array], dict[str, int]]:
        """Return the outputs and their counts of adjusted values, or nothing if they cannot be computed."""
        left_out = (_left_out(inputs, changes) for inputs in formulas.inputs_of.values())
        if any((each.any(axis=0) != each.all(axis=0)).any() for each in left_out):
            return {}, {}
        try:
            given = [_input(column, changes) for column in formulas.inputs]
            results, counts = formulas.compute(self._control(), given, len(changes.rows))
        except (StatementFailed, NotUnderstood):
            return {}, {}
        return {name: results[name].combine_chunks() for name in results.column_names}, counts

    def _log_is_visible(self, seconds: float) -> bool:
        """Wait for commits under way. The binlog sends a row before queries see it, and it must not seem deleted."""
        session = self._control()
        wait = commit_visibility.have_ended if session.has_gtids else commit_visibility.anonymous_have_ended
        return wait(session, seconds)

    def _current(self, table: SourceTable, formulas: Formulas, rows: pa.RecordBatch) -> pa.Table:
        names = dict.fromkeys([*table.key, *(column.name for column in (*formulas.inputs, *formulas.outputs))])
        columns = [formulas.columns[name] for name in names]
        return current_rows(self._control(), table, columns, rows.select(list(table.key)))


@lru_cache(maxsize=16_384)
def _recomputed_columns(definition: str) -> frozenset[str]:
    return frozenset(field.name for field in Definition.parse(definition).fields if field.by_session == "virtual")


def _left_out(names: set[str], changes: RowChanges) -> Mask:
    """For each of the columns, the updates that do not log it."""
    none = np.zeros(len(changes.rows), np.bool_)
    return np.array([changes.unchanged.get(name, none) for name in names] or [none])


def _rows_still_with(names: set[str], current: pa.Table, changes: RowChanges) -> Mask:
    """Mark the rows whose logged values in these columns are still those of the source's row."""
    same = [_same(current[name].combine_chunks(), changes.rows[name]) for name in names]
    matches: Mask = np.logical_and.reduce(np.array(same) | _left_out(names, changes))
    return matches


def _same(one: pa.Array, other: pa.Array) -> Mask:
    if one.type != other.type:  # The log has yet to reach an ALTER that widened the column.
        one = as_text(one)
        other = as_text(other)
    same: Mask = np.asarray(pc.coalesce(pc.equal(one, other), pc.and_(one.is_null(), other.is_null())))
    return same


def _input(column: Column, changes: RowChanges) -> pa.Array:
    """Return an input as text. An adjusted value cannot be recovered, except a TIMESTAMP, which must have been zero."""
    values = as_text(changes.rows[column.name])
    if not (adjusted := changes.adjusted.get(column.name)):
        return values
    if column.base == "timestamp" and (adjusted == values.null_count or not column.nullable):
        return values.fill_null(ZERO_TIMESTAMP)
    raise NotUnderstood
