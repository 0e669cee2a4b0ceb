"""The default format: a batch as Tailrace's own JSON events, written a column at a time.

docs/guides/sinks.md describes the events. Consumers rely on their exact form.
"""

import json

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.base.json_rows import json_rows, json_values
from tailrace_sinks.feed.batches import Operation, RowBatch

_OPS = {Operation.INSERT: "c", Operation.UPDATE: "u", Operation.DELETE: "d"}


def events(batch: RowBatch) -> pa.StringArray:
    """One JSON object for each event."""
    return batch.encoded(_envelopes)


def keys(batch: RowBatch) -> pa.StringArray:
    """The primary key of each event as a JSON object. The table must have a key."""
    return json_rows(batch.rows.select(batch.key))


def ids(batch: RowBatch) -> pa.StringArray:
    """What identifies each event, in every delivery and every sink."""
    # A version's net changes, its history and its rows are numbered apart, and other sinks may publish the others.
    mark = "s" if batch.start.in_snapshot else "h" if batch.entries else ""
    version = f"{batch.table.id}:{batch.version}:{batch.timestamp}:{mark}"
    return pc.binary_join_element_wise(version, pa.array(batch.numbers()).cast(pa.string()), "")


def _envelopes(batch: RowBatch) -> pa.StringArray:
    table = batch.table
    before, after = ("null" if rows is None else json_rows(rows) for rows in (batch.before, batch.after))
    return pc.binary_join_element_wise(
        '{"id":"',
        ids(batch),
        f'","op":"{_OPS[batch.operation]}","before":',
        before,
        ',"after":',
        after,
        f',"source":{{"db":{_text(table.database)},"table":{_text(table.name)},"version":{batch.version}',
        *_source_fields(batch),
        f',"snapshot":{_text(batch.is_snapshot)}}},"ts_ms":{batch.timestamp}}}',
        "",
    )


def _source_fields(batch: RowBatch) -> list[str | pa.StringArray]:
    if not (entries := batch.entries):
        time = batch.stamp.time
        fields = {"ts_ms": time and time // 1000, "ts_us": time, "position": batch.stamp.transaction}
        fields |= dict.fromkeys(("transaction", "sequence"))
        return ["".join(f',"{name}":{_text(value)}' for name, value in fields.items())]
    transactions = json_values(entries.transactions)
    return [
        *(',"ts_ms":', json_values(pc.divide(entries.times, 1000)), ',"ts_us":', json_values(entries.times)),
        *(
            ',"position":',
            transactions,
            ',"transaction":',
            transactions,
            ',"sequence":',
            json_values(entries.sequences),
        ),
    ]


def _text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
