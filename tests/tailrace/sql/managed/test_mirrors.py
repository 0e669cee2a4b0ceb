"""SQL on tables that follow a source, or once did."""

from dataclasses import replace

import pyarrow as pa

import tailrace
from tailrace.catalog.catalog import TableKind
from tailrace.delta.cdf.cursor import FeedCursor
from tailrace.stream.messages import INSERT, SourceTable
from tailrace_sinks.feed.images import images_of
from tests.sinks.mirror.model import MirrorRig, Model, altered
from tests.tailrace.sql.store import rows_of


def mirrored(home):
    model = Model(0)
    rig = MirrorRig(home)
    model.table = SourceTable("t", pa.schema({"id": pa.int32(), "a": pa.string(), "b": pa.string()}), ("id",))
    model.rows = [{"id": 1, "a": "x", "b": "y"}]
    rig.send(*model.snapshot())
    return model, rig


def test_a_mirror_goes_on_after_comments_and_keeps_them(tmp_path):
    model, rig = mirrored(tmp_path)
    with tailrace.connect(tmp_path / "tailrace.toml") as warehouse:
        warehouse.sql("COMMENT ON COLUMN shop.t.a IS 'the a'; ALTER TABLE shop.t SET COMMENT 'the t'")
        rig.commit(model.batch((INSERT, {"id": 2})))
        rig.commit(altered(model, {"id": "id", "c": "a"}))
        assert rows_of(warehouse.sql("FROM shop.t ORDER BY id")) == [(1, "x"), (2, None)]
        assert rows_of(warehouse.sql("DESCRIBE shop.t"))[1] == ("c", "STRING", "the a", None)
        assert warehouse.sql("DESCRIBE DETAIL shop.t")["description"].to_pylist() == ["the t"]


def test_a_kept_table_loses_its_key_and_never_shows_what_its_source_dropped(tmp_path):
    model, rig = mirrored(tmp_path)
    rig.commit(altered(model, {"id": "id", "a": "a"}))
    catalog = rig.warehouse.catalog
    catalog.update_table(replace(catalog.find_table("shop", "t"), kind=TableKind.MANAGED))
    with tailrace.connect(tmp_path / "tailrace.toml") as warehouse:
        warehouse.sql("UPDATE shop.t SET id = 2")
        (images,) = images_of(FeedCursor(rig.delta, rig.delta.log.versions()[-1]).advance())
        assert (images.key, rows_of(images.before), rows_of(images.after)) == ((), [(1, "x")], [(2, "x")])
        assert rows_of(warehouse.sql("ALTER TABLE shop.t ADD b STRING; FROM shop.t")) == [(2, "x", None)]
