"""Whether a copy can follow a version by its change feed and ALTER TABLE, or must be loaded again."""

from tailrace.base.conversions import keeps_values
from tailrace.catalog.catalog import TableEntry
from tailrace.delta.cdf.backfills import backfilled_rows, is_backfill
from tailrace.delta.cdf.cursor import Step
from tailrace.delta.log.actions import DataFile, Metadata
from tailrace.delta.log.stored_schemas import has_schema_on_read, stored_types
from tailrace.stream.hidden_columns import hashed_by
from tailrace_sinks.feed.batches import definition_in
from tailrace_sinks.feed.images import key_of
from tailrace_sinks.feed.postgres.values import as_text


def reason_to_load(step: Step) -> str | None:
    old = step.before.snapshot.metadata
    new = step.after.snapshot.metadata
    hashed = {new.physical_names[name] for name in hashed_by(definition_in(new))}
    if old.masks or hashed - {*old.physical_names.values()}:
        return "a column is now hashed or excluded"
    # Until the re-read that follows has ended, the rows need not be unique under the new key.
    if _key_ids(old) != _key_ids(new):
        return "its key has changed"
    if (old.schema, old.physical_names) != (new.schema, new.physical_names):
        return None if _only_alters_columns(step) else "its columns have changed in a way that changes values"
    return "all its rows were replaced" if _replaces_all_rows(step) else None


def defaults_of(entry: TableEntry, step: Step) -> dict[str, str]:
    """Return the text of the value that a backfill gives each new column, unless that is NULL."""
    old_ids = set(step.before.snapshot.metadata.physical_names.values())
    added = [name for name, id_ in step.after.snapshot.metadata.physical_names.items() if id_ not in old_ids]
    for _, rows in backfilled_rows(step.commit, step.after):
        if len(rows):
            values = {name: as_text(rows[name][:1], f"{entry.full_name}.{name}")[0].as_py() for name in added}
            return {name: value for name, value in values.items() if value is not None}
    return {}


def _key_ids(metadata: Metadata) -> list[str]:
    return [metadata.physical_names[name] for name in key_of(metadata)]


def _only_alters_columns(step: Step) -> bool:
    """Whether every value stays as it was, and each new column is NULL or has one default."""
    commit = step.commit
    changes_rows = any(body.get("dataChange", True) for kind in ("add", "remove") for body in commit.bodies(kind))
    # A RESTORE can bring a dropped column back with its values, which no feed shows.
    if commit.is_foreign or commit.info.get("operation") == "RESTORE" or (changes_rows and not is_backfill(commit)):
        return False
    new = step.after.snapshot.metadata
    before, after = (
        {it.physical_names[column.name]: column.type for column in it.schema}
        for it in (step.before.snapshot.metadata, new)
    )
    retyped = [(before[id_], kind) for id_, kind in after.items() if before.get(id_, kind) != kind]
    if not has_schema_on_read(new):
        return all(keeps_values(*change) for change in retyped)
    # The files of a managed table may hold values that its columns have hidden so far.
    added = after.keys() - before.keys()
    files = step.after.table.log.snapshot(commit.version).files.values() if added else ()
    return not retyped and all(added.isdisjoint(stored_types(file, new)) for file in files)


def _replaces_all_rows(step: Step) -> bool:
    """As TRUNCATE does. A load then spares the sink reading the old rows, and the server finding each."""
    commit = step.commit
    removed = {DataFile.from_body(body).path for body in commit.bodies("remove") if body.get("dataChange", True)}
    if commit.bodies("cdc") or not removed:
        return False
    added = {DataFile.from_body(body).path for body in commit.bodies("add")}
    return step.after.table.log.snapshot(commit.version).files.keys() <= added - removed
