"""A warehouse with one Postgres sink, whose role is no superuser."""

import re

import pyarrow as pa
import pytest

from tailrace.base import failpoints
from tailrace.delta.files.reader import Reader
from tailrace.delta.log.layout import Layout
from tailrace.delta.write.alter import Alter
from tailrace_pipeline.status.report import status_of
from testbed.copies.compare import assert_copy_equals, copied_tables
from tests.sinks.feed.rig import SinkRig, key_properties, section


class Killed(BaseException):
    pass


class CopyRig(SinkRig):
    def __init__(self, home, target, caplog, **options):
        super().__init__(home, section("postgres", **{"url": target.writer_url, "tables": ["*"]} | options))
        self.target = target
        self._caplog = caplog

    def stored(self, entry):
        table = self.warehouse.open_table(entry)
        reader = Reader(table, table.log.snapshot())
        return pa.concat_tables([reader.schema.empty_table(), *reader.scan()])

    def assert_copied(self, *, but=()):
        """Every table has an equal copy, and there is no other."""
        entries = [entry for entry in self.warehouse.catalog.tables() if entry.full_name not in but]
        assert [name for name in copied_tables(self.target) if name not in but] == sorted(
            entry.full_name for entry in entries
        )
        for entry in entries:
            assert_copy_equals(self.stored(entry), self.target, entry.database, entry.name)

    def copy(self):
        """Return why tables were loaded again."""
        self._caplog.clear()
        self.publish()
        self.assert_copied()
        return re.findall(r"again, because (.+)", self._caplog.text)

    def blocked(self):
        """Catch up, which must fail. Return what `status` says of each table, which must not quote "canary"."""
        errors = self.catch_up()
        assert errors
        status = [row for row in status_of(self.warehouse.config).to_pylist() if row["sink"] and row["table"]]
        assert {row["state"] for row in status} == {"blocked"}, errors
        assert "canary" not in f"{status} {errors} {self._caplog.text}"
        return {row["table"]: f"{row['reason']} {row['remedy']}" for row in status}

    def publish_until(self, point, count=1):
        seen = []

        def observe(name):
            seen.append(name)
            if seen.count(point) == count:
                raise Killed

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(failpoints, "observer", observe)
            with pytest.raises(Killed):
                self.publish()


def alter(table, columns, renames=None, defaults=None):
    """Give the table these columns, as the mirror does for an ALTER TABLE. `renames` has the old name by the new."""
    snapshot = table.delta.log.snapshot()
    renames = renames or {}
    staying = set(snapshot.metadata.schema.names) - set(renames.values()) - set(defaults or ())
    kept = {name: name for name in columns if name in staying} | renames
    schema = pa.schema(columns)
    given = pa.record_batch({name: pa.array([value], columns[name]) for name, value in (defaults or {}).items()})
    change = Alter(table.delta, snapshot, Layout(schema, table.partition_by), kept, given)
    table.key = tuple({old: new for new, old in kept.items()}[name] for name in table.key)
    change.metadata.properties.update(key_properties(table.key))
    reader = Reader(table.delta, change.commit({}, "an alteration"))
    table.rows = {row.get("id"): row for rows in reader.scan() for row in rows.to_pylist()}


def columns_of(table):
    return {column.name: column.type for column in table.delta.log.snapshot().metadata.schema}
