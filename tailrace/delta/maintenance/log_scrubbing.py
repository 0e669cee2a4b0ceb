"""Taking row values out of the log's entries, checkpoints and summaries, in place.

Only statistics and the conditions of statements go. Readers need neither, so the log is right after each file.
"""

import json
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.base.failpoints import failpoint
from tailrace.base.thread_pools import STORAGE_THREADS, for_each
from tailrace.delta.files import statistics
from tailrace.delta.log import file_paths
from tailrace.delta.log.actions import Body, DataFile
from tailrace.delta.log.folder import commit_name, version_of
from tailrace.delta.log.log import Log

HIDDEN_CONDITION = '["***"]'
IsGone = Callable[[str], bool]


def scrub_log(log: Log, is_gone: IsGone, scrub_info: Callable[[Body], Body] = lambda info: info) -> None:
    """Drop the bounds of the files whose paths pass `is_gone`, and put each `commitInfo` through `scrub_info`."""

    def scrub(name: str) -> None:
        is_entry = name.endswith(".json")
        edit = partial(_scrubbed_entry, is_gone, scrub_info) if is_entry else partial(_scrubbed_checkpoint, is_gone)
        version = version_of(name)
        try:
            if (content := log.read_signed(name, edit)) is None:
                return
            commit = log.find_commit(version) if version is not None and name == commit_name(version) else None
        except FileNotFoundError:  # A clean-up has just deleted it.
            return
        log.put_signed(name, content)
        if commit:
            log.folder.set_file_time(commit.version, commit.timestamp)
        failpoint("log-clean-up")

    storage = log.folder.storage
    names = [file.path for file in storage.walk() if file.path.endswith((".json", ".parquet", ".tailrace-summary"))]
    for_each(scrub, names, STORAGE_THREADS if storage.is_remote else 1)
    storage.forget_all()


def without_bounds(is_gone: IsGone, body: Body) -> Body:
    """Scrub an `add` or a `remove`."""
    if not (body.get("stats") and is_gone(file_paths.decoded(body["path"]))):
        return body
    file = statistics.without_bounds(DataFile.from_body(body))
    parsed = {"stats_parsed": None} if "stats_parsed" in body else {}
    return body | {"stats": file.stats} | ({"tags": dict(file.tags)} if body.get("tags") else {}) | parsed


def without_conditions(info: Body) -> Body:
    parameters = info.get("operationParameters") or {}
    hidden = {
        name: HIDDEN_CONDITION for name, text in parameters.items() if "predicate" in name.lower() and text != "[]"
    }
    return info | {"operationParameters": parameters | hidden} if hidden else info


def _scrubbed_entry(is_gone: IsGone, scrub_info: Callable[[Body], Body], content: bytes) -> bytes | None:
    """Return None if nothing needs to go."""
    edits = {"add": partial(without_bounds, is_gone), "remove": partial(without_bounds, is_gone)}
    actions = [action for line in content.splitlines() if line.strip() for action in json.loads(line).items()]
    scrubbed = [
        (kind, scrub_info(body) if kind == "commitInfo" else edits.get(kind, dict)(body)) for kind, body in actions
    ]
    if scrubbed == actions:
        return None
    return "".join(json.dumps({kind: body}, separators=(",", ":")) + "\n" for kind, body in scrubbed).encode()


def _scrubbed_checkpoint(is_gone: IsGone, content: bytes) -> bytes | None:
    """Return None if nothing needs to go. The row groups stay as they are, as readers rely on the first."""
    file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
    if "add" not in file.schema_arrow.names:
        return None
    scrubbed: dict[int, list[Body | None]] = {}
    for group in range(file.num_row_groups):
        adds = file.read_row_group(group, ["add"], use_threads=False)["add"].to_pylist(maps_as_pydicts="strict")
        if (kept := [body and without_bounds(is_gone, body) for body in adds]) != adds:
            scrubbed[group] = kept
    if not scrubbed:
        return None
    schema = file.schema_arrow
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, schema, data_page_version="1.0", write_page_checksum=True, store_schema=False
    ) as writer:
        for group in range(file.num_row_groups):
            rows = file.read_row_group(group, use_threads=False)
            if group in scrubbed:
                field = schema.field("add")
                rows = rows.set_column(schema.names.index("add"), field, pa.array(scrubbed[group], field.type))
            writer.write_table(rows, max(len(rows), 1))
        writer.add_key_value_metadata(file.metadata.metadata or {})
    return bytes(sink.getvalue())
