"""A binlog table follows the config's `encryption` and `deletion_vectors` without being read again."""

import polars
import pyarrow as pa
import pytest
from deltalake import DeltaTable
from msgspec.structs import replace

from tailrace.catalog.source_progress import SourceProgress
from tailrace.config.file import load_config
from tailrace.stream.messages import DELETE, INSERT, CapturedTables, ChangeBatch, Partitioning
from tailrace.stream.reasons import RESYNC_ASKED
from tailrace.warehouse.history.reading import recorded_changes
from tests.sinks.mirror.model import MirrorRig, Model, after, altered

SECTION = "[sources.shop.table.t]\n"
OPEN = f"{SECTION}encryption = false\ndeletion_vectors = false"
ENCRYPTED = f"{SECTION}encryption = true\ndeletion_vectors = true"


class Rig(MirrorRig):
    def __init__(self, home, model, options="", encryption=True):
        super().__init__(home, f"# options\n{options}", encryption)
        self.model = model
        self.send(*model.snapshot())

    def configure(self, options):
        """Change the options as a daemon's reload does."""
        self.config.write_text(f"{self.config.read_text().partition('# options')[0]}# options\n{options}\n")
        self.warehouse.config = load_config(self.config)

    def write(self, transactions=4):
        for _ in range(transactions):
            self.send(ChangeBatch(self.model.transaction(), after(self.model.last)))

    @property
    def obstacles(self):
        return self.sql("DESCRIBE DETAIL shop.t")["reader_obstacles"][0].as_py()

    def descriptions(self):
        return self.sql("DESCRIBE HISTORY shop.t")["description"].to_pylist()


@pytest.mark.parametrize("encryption", [True, False])
@pytest.mark.parametrize(("key", "whole_before"), [(("id",), False), (("code", "id"), True), ((), True)])
def test_changes_go_on_across_rewrites(tmp_path, key, whole_before, encryption):
    rig = Rig(tmp_path, Model(len(key), key, whole_before), encryption=encryption)
    for options, obstacles in [(ENCRYPTED, ["encryption", "deletionVectors"]), (OPEN, [])] * 2:
        rig.write()
        rig.commit()
        rig.write()
        rig.configure(options)
        rig.commit()
        assert rig.obstacles == obstacles
        rig.assert_holds(rig.model.rows)
    assert rig.state.state == "streaming"
    assert not any("Re-read" in text for text in rig.descriptions())


@pytest.mark.filterwarnings("ignore:The pyarrow engine")
def test_an_idle_table_that_was_widened_is_opened_for_simple_readers(tmp_path):
    model = Model(0)
    model.table = replace(model.table, schema=pa.schema({"id": pa.int32()}))
    model.rows = [{"id": 1}, {"id": 2}]
    rig = Rig(tmp_path, model)
    rig.commit(model.batch((DELETE, {"id": 1})))
    rig.commit(altered(model, {"id": "id"}, id=pa.int64()))
    assert rig.obstacles == ["encryption", "deletionVectors", "typeWidening"]
    rig.configure(OPEN)
    rig.commit()
    assert DeltaTable(rig.location("shop.t")).to_pyarrow_table()["id"].to_pylist() == [2]
    model.rows = [{"id": 2}]
    rig.commit(altered(model, {"id": "id", "n": None}, n=pa.int32()))
    assert polars.read_delta(str(rig.location("shop.t"))).rows() == [(2, None)]
    rig.assert_holds(model.rows)


@pytest.mark.parametrize(("options", "encryption", "expected"), [(OPEN, True, False), (ENCRYPTED, False, True)])
def test_a_new_table_is_made_as_its_section_says(tmp_path, options, encryption, expected):
    rig = Rig(tmp_path, Model(0), options, encryption)
    rig.commit()
    assert (rig.location("shop.t") / "_tailrace" / "key.json").exists() == expected
    assert rig.descriptions() == ["First snapshot", "Created the table"]


def test_neither_the_default_nor_a_section_in_other_letters_opens_a_table(tmp_path):
    rig = Rig(tmp_path, Model(0))
    rig.config.write_text(rig.config.read_text().replace("[warehouse]", "[warehouse]\nencryption = false"))
    rig.configure("[sources.shop.table.T]\nencryption = false")
    rig.restart()
    rig.commit(rig.model.batch((INSERT, {"id": 1})), *rig.model.snapshot())
    assert "encryption" in rig.obstacles


def test_a_table_that_is_being_read_waits_for_the_end(tmp_path):
    rig = Rig(tmp_path, Model(0), encryption=False)
    rig.write()
    start, *rest = rig.model.snapshot()
    rig.send(start)
    rig.configure(ENCRYPTED)
    rig.commit()
    assert "encryption" not in rig.obstacles
    rig.commit(*rest)
    assert "encryption" in rig.obstacles
    rig.assert_holds(rig.model.rows)


def test_a_paused_table_is_encrypted_and_stays_paused(tmp_path):
    rig = Rig(tmp_path, Model(0), encryption=False)
    rig.commit(rig.model.batch((INSERT, {"id": 1})))
    rig.sql("RESTORE shop.t TO VERSION 2")
    rig.configure(ENCRYPTED)
    rig.restart()
    rig.commit()
    assert ("encryption" in rig.obstacles, rig.state.state) == (True, "paused")


def test_a_crash_between_the_rewrite_and_the_checkpoint(tmp_path, monkeypatch):
    rig = Rig(tmp_path, Model(1))
    rig.write()
    rig.commit()
    rig.configure(OPEN)
    with monkeypatch.context() as patch:
        patch.setattr(SourceProgress, "save_checkpoint", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rig.commit()
    rig.assert_holds(rig.model.rows)
    rig.restart()
    rig.write()
    rig.commit()
    rig.assert_holds(rig.model.rows)
    assert sum(text.startswith("Turned") for text in rig.descriptions()) == 1


def test_a_lost_file_blocks_only_its_table(tmp_path):
    rig = Rig(tmp_path, Model(0))
    rig.commit(rig.model.batch((INSERT, {"id": 1})))
    rig.warehouse.storage.child(rig.warehouse.catalog.find_table("shop", "t").folder).delete_all(
        list(rig.delta.log.snapshot().files)
    )
    rig.configure(OPEN)
    rig.commit()
    assert (rig.state.state, "is missing" in rig.state.reason) == ("blocked", True)


def test_a_resync_rebuilds_an_opened_table_that_lost_its_key(tmp_path):
    rig = Rig(tmp_path, Model(0))
    rig.configure(OPEN)
    rig.commit()
    (rig.location("shop.t") / "_tailrace" / "key.json").unlink()
    rig.restart()
    rig.commit(*rig.model.snapshot(reason=RESYNC_ASKED))
    rig.write()
    rig.commit()
    assert rig.state.state == "streaming"
    rig.assert_holds(rig.model.rows)


def test_an_opened_table_stays_open_when_it_is_renamed(tmp_path):
    rig = Rig(tmp_path, Model(0), OPEN)
    rig.commit(altered(rig.model, {name: name for name in rig.model.table.schema.names}, name="renamed"))
    rig.restart()
    rig.commit()
    assert rig.sql("DESCRIBE DETAIL shop.renamed")["reader_obstacles"].to_pylist() == [[]]
    rig.configure("deletion_vectors = true")
    rig.commit()
    assert rig.sql("DESCRIBE DETAIL shop.renamed")["reader_obstacles"].to_pylist() == [["deletionVectors"]]


def test_a_column_that_the_source_dropped_is_not_published_with_a_kept_table(tmp_path):
    model = Model(0)
    model.table = replace(model.table, schema=pa.schema({"id": pa.int32(), "gone": pa.string()}))
    model.rows = [{"id": 1, "gone": "a secret"}]
    rig = Rig(tmp_path, model, 'on_drop = "keep"')
    rig.commit(altered(model, {"id": "id"}), CapturedTables((), dropped=("t",)))
    rig.sql("INSERT INTO shop.t VALUES (2); ALTER TABLE shop.t SET TBLPROPERTIES ('tailrace.encryption' = false)")
    assert rig.rows("FROM shop.t ORDER BY id") == [(1,), (2,)]
    assert not any(b"a secret" in path.read_bytes() for path in rig.location("shop.t").glob("*.parquet"))


def test_encrypting_seals_the_source_partitions_and_replaces_the_cache(tmp_path):
    model = Model(0, whole_before=False)
    model.table = replace(model.table, partitioning=Partitioning(("id",), "a secret bound"))
    rig = Rig(tmp_path, model, encryption=False)
    rig.write()
    rig.commit()
    entries = set(tmp_path.glob("cache/*/*/*.*"))
    assert "a secret bound" in str(rig.delta.log.snapshot().metadata)
    rig.configure(ENCRYPTED)
    rig.commit()
    assert "a secret bound" not in str(rig.delta.log.snapshot().metadata)
    assert entries
    assert not any(path.exists() for path in entries)
    rig.restart()
    assert rig.mirror.stream_state().tables["t"].table.partitioning == model.table.partitioning


@pytest.mark.parametrize("encryption", [True, False])
def test_a_lagging_sink_can_read_the_history_of_every_commit(tmp_path, encryption):
    rig = Rig(tmp_path, Model(0), "history = true", encryption)
    for id_, options in enumerate([ENCRYPTED, OPEN, ENCRYPTED, OPEN]):
        rig.commit(rig.model.batch((INSERT, {"id": id_})))
        rig.configure(f"history = true\n{options}")
        rig.commit()
    log = rig.delta.log
    recorded = (recorded_changes(rig.delta, log.snapshot(it), log.commit(it)) or () for it in log.versions())
    assert [id_ for parts in recorded for rows in parts for id_ in rows["id"].to_pylist()] == [0, 1, 2, 3]
