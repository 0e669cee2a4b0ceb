"""What becomes of a history when its table is altered, restored, moved, encrypted or kept up."""

import shutil
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder
from msgspec.structs import replace

from tailrace.delta.files import statistics, writer
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import DELETE, INSERT, UPDATE, UPDATE_BEFORE, CapturedTables, SourceTable
from tailrace.stream.reasons import Cause, Reason
from tailrace.upkeep.maintenance_pass import MaintenancePass
from tailrace.warehouse.history import layout
from tailrace.warehouse.history.reading import open_history, recorded_changes
from testbed.servers.base import eventually
from tests.sinks.mirror.history import test_recording
from tests.sinks.mirror.history.replay import Stored
from tests.sinks.mirror.history.test_recording import ON, SECOND, snapshot_of, stamped
from tests.sinks.mirror.model import MirrorRig, Model, altered

DAY = 86400
SECRET = "a value that is secret"


@pytest.fixture(autouse=True)
def ten_days_ago(monkeypatch):
    monkeypatch.setattr(test_recording, "START", (int(time.time()) - 10 * DAY) * SECOND)


class Shop(MirrorRig):
    def __init__(self, home, options=ON, model=None, **settings):
        super().__init__(home, options, **settings)
        self.model = model or Model(0)
        if not model:
            self.model.table = SourceTable("t", pa.schema({"id": pa.int32(), "v": pa.string()}), ("id",))
            self.send(*snapshot_of(self.model))

    def reconfigured(self, options, **settings):
        return Shop(self.home, options, self.model, **settings)

    def put(self, id_, value, column="v", time=None):
        """Insert or update a row, or delete it if the value is None."""
        model = self.model
        model.last += 1
        old = [row for row in model.rows if row["id"] == id_]
        new = [] if value is None else [(old or [{"id": id_}])[0] | {column: value}]
        model.rows = [row for row in model.rows if row["id"] != id_] + new
        operations = [UPDATE_BEFORE, UPDATE] if old and new else [DELETE] if old else [INSERT]
        changes = model.changes(*((op, row, ()) for op, row in zip(operations, old + new, strict=True)))
        self.commit(stamped([replace(changes, table=model.table.name)], model.last, time))

    def changes_kept(self, *columns):
        stored = Stored(self, self.model.table.name)
        stored.assert_replays()
        return stored.changes(*columns)

    @property
    def folder(self):
        return self.location("shop.t") / layout.FOLDER

    def files(self):
        return list(self.folder.glob("*.parquet"))

    def upkeep(self):
        MaintenancePass(self.warehouse, lambda: None, beside_writers=False).run()


def read_by_another(folder):
    return pa.table(
        QueryBuilder().register("t", DeltaTable(folder)).execute("SELECT * FROM t ORDER BY _sequence").read_all()
    )


@pytest.mark.parametrize("encryption", [True, False])
def test_it_follows_the_columns(encryption, tmp_path):
    shop = Shop(tmp_path, encryption=encryption)
    shop.put(1, "a")
    shop.put(1, "b")
    shop.send(altered(shop.model, {"id": "id", "w": "v", "v": None}, defaults={"v": 7}, id=pa.int64(), v=pa.int32()))
    shop.put(2**40, "c", "w")
    expected = [("c", 1, "a", None), ("u", 1, "b", None), ("r", 1, "b", 7), ("c", 2**40, "c", None)]
    assert shop.changes_kept("id", "w", "v") == expected
    shop.send(altered(shop.model, {"id": "id", "v": "v"}))
    shop.send(altered(shop.model, {"id": "id", "v": "v", "w": None}, w=pa.string()))
    assert shop.changes_kept("w") == [(op, None) for op, *_ in expected]
    assert Stored(shop).history.key == ("id",)


def test_another_delta_reader_opens_an_unencrypted_history(tmp_path):
    shop = Shop(tmp_path, encryption=False)
    shop.put(1, "a")
    shop.send(altered(shop.model, {"id": "id", "v": "v"}, id=pa.int64()))
    shop.put(1, None)
    rows = read_by_another(shop.folder)
    assert rows.select(["_op", "id", "v"]).to_pylist() == [{"_op": op, "id": 1, "v": "a"} for op in "cd"]


@pytest.mark.parametrize("key", [("id",), ()])
@pytest.mark.sample("key1")
def test_a_new_type_converts_the_old_values(key, tmp_path):
    shop = Shop(tmp_path)
    shop.model.table = replace(shop.model.table, key=key)
    shop.send(*snapshot_of(shop.model))
    for id_, value in [(1, "5"), (2, "none"), (2, None), (3, "8"), (4, "9")]:
        shop.put(id_, value)
    shop.model.table = SourceTable("t", pa.schema({"id": pa.int32(), "v": pa.int32()}), key)
    shop.model.rows = [{"id": 1, "v": 5}, {"id": 3, "v": 80}, {"id": 4, "v": None}]
    shop.send(*snapshot_of(shop.model))
    changes = shop.changes_kept("id", "v")
    assert changes[:5] == [("c", 1, 5), ("c", 2, None), ("d", 2, None), ("c", 3, 8), ("c", 4, 9)]
    assert sorted(change for change in changes if change[0] == "r") == [("r", 3, 80), ("r", 4, None)]


def test_after_a_new_key_it_replays_by_whole_rows(tmp_path):
    shop = Shop(tmp_path)
    for id_, value in [(1, "a"), (2, "a"), (2, "b")]:
        shop.put(id_, value)
    shop.model.table = replace(shop.model.table, key=("v",))
    shop.send(*snapshot_of(shop.model))
    assert shop.changes_kept("id", "v") == [("c", 1, "a"), ("c", 2, "a"), ("u", 2, "b")]
    assert Stored(shop).history.key == ()


def test_restore_leaves_it_alone_and_the_resync_adds_only_what_the_source_did(tmp_path):
    shop = Shop(tmp_path)
    shop.put(1, "a")
    version = shop.delta.log.versions()[-1]
    shop.put(2, "b")
    shop.put(3, "c")
    shop.sql(f"RESTORE shop.t TO VERSION AS OF {version}")
    shop.put(3, None)
    assert shop.state.state is State.PAUSED
    shop.put(4, "d")
    start, *rest = shop.model.snapshot(reason=Reason("of a resync", Cause.RESYNC))
    shop.send(replace(start, read_at=test_recording.START + 9 * SECOND), *rest)
    expected = [("c", 1, False), ("c", 2, False), ("c", 3, False), ("d", 3, True), ("r", 4, True)]
    assert shop.changes_kept("id", "_is_snapshot") == expected
    start = test_recording.START
    assert Stored(shop).history.periods == [(start, start + 3 * SECOND), (start + 9 * SECOND, None)]


def test_the_setting_of_one_table_outlasts_a_rename(tmp_path):
    options = f"[sources.shop.table.t]\n{ON}"
    shop = Shop(tmp_path, options)
    shop.put(1, "a")
    shop.send(altered(shop.model, {"id": "id", "v": "v"}, name="renamed"))
    shop = shop.reconfigured(options)
    shop.put(2, "b")
    assert shop.changes_kept("id") == [("c", 1), ("c", 2)]


def test_it_ends_with_a_drop_comes_back_with_undrop_and_goes_with_a_purge(tmp_path):
    shop = Shop(tmp_path)
    shop.put(1, "a")
    folder = shop.folder
    shop.send(CapturedTables((), dropped=("t",)))
    shop.sql("UNDROP TABLE shop.t")
    assert shop.changes_kept("id") == [("c", 1)]
    assert not Stored(shop).history.state.is_complete
    shop.sql("DROP TABLE shop.t PURGE")
    assert not folder.exists()


def test_it_is_encrypted_like_its_table(tmp_path):
    def is_in_clear():
        return any(SECRET.encode() in path.read_bytes() for path in shop.folder.rglob("*") if path.is_file())

    shop = Shop(tmp_path)
    shop.put(1, SECRET)
    assert not is_in_clear()
    shop.run("keys", "rotate")
    for old_key in tmp_path.rglob("*.old-*"):
        old_key.unlink()
    shop = shop.reconfigured(f"{ON}[sources.shop.table.t]\nencryption = false")
    shop.put(1, None)
    assert read_by_another(shop.folder)["v"].to_pylist() == [SECRET] * 2
    shop = shop.reconfigured(f"{ON}[sources.shop.table.t]\nencryption = true")
    shop.put(2, SECRET)
    shop.sql("VACUUM shop.t RETAIN 0 HOURS")
    assert not any(SECRET.encode() in path.read_bytes() for path in shop.files())
    assert shop.changes_kept("id") == [("c", 1), ("d", 1), ("c", 2)]


def test_it_is_encrypted_with_a_table_that_outlived_its_source(tmp_path):
    shop = Shop(tmp_path, encryption=False)
    shop.put(1, SECRET)
    shop.send(CapturedTables((), dropped=("t",)))
    shop.sql("UNDROP TABLE shop.t; ALTER TABLE shop.t SET TBLPROPERTIES ('tailrace.encryption' = true)")
    shop.sql("VACUUM shop.t RETAIN 0 HOURS")
    assert {path.read_bytes()[:4] for path in shop.files()} == {b"PARE"}
    assert shop.rows("SELECT v FROM table_history('shop.t')") == [(SECRET,)]


def test_a_lost_catalog_loses_none_of_it(tmp_path):
    shop = Shop(tmp_path)
    shop.put(1, "a")
    shop.warehouse.close()
    for path in (tmp_path / "warehouse/_tailrace").glob("catalog.sqlite*"):
        path.unlink()
    shop.run("catalog", "recover")
    assert shop.rows("SELECT name FROM (SHOW TABLES IN shop)") == [("t",)]
    shop = shop.reconfigured(ON)
    shop.send(*snapshot_of(shop.model))
    shop.put(2, "b")
    assert shop.changes_kept("id") == [("c", 1), ("c", 2)]


def test_damage_blocks_the_table_and_a_deleted_history_begins_anew(tmp_path):
    shop = Shop(tmp_path)
    shop.put(1, "a")
    shop.put(1, "b")
    max((shop.folder / "_delta_log").glob("*.json")).write_text("{}")
    shop.restart()
    assert shop.state.state is State.BLOCKED
    assert f"{layout.FOLDER} from a backup, or delete that folder" in shop.state.remedy
    shutil.rmtree(shop.folder)
    shop.restart()
    shop.send(*snapshot_of(shop.model))
    assert shop.changes_kept("id", "v") == [("r", 1, "b")]


def test_a_column_with_a_name_of_the_history_blocks_the_table_until_that_is_off(tmp_path):
    shop = Shop(tmp_path)
    shop.put(1, "a")
    shop.send(altered(shop.model, {"id": "id", "_OP": "v"}))
    assert shop.state.state is State.BLOCKED
    assert "history = false" in shop.state.remedy
    shop = shop.reconfigured("")
    shop.send(*snapshot_of(shop.model))
    assert shop.rows("FROM shop.t") == [(1, "a")]
    assert Stored(shop).changes("id") == [("c", 1)]


def test_upkeep_compacts_it_and_an_earlier_version_still_ends_in_its_place(tmp_path):
    shop = Shop(tmp_path)
    for number in range(shop.warehouse.config.upkeep.small_files + 1):
        shop.put(1, str(number))
    before = shop.changes_kept("v")
    shop.upkeep()
    assert len(Stored(shop).history.snapshot.files) == 1
    assert open_history(shop.delta, shop.delta.log.snapshot(2)).snapshot.row_count == 1
    shop.sql("VACUUM shop.t RETAIN 0 HOURS")
    assert len(shop.files()) == 1
    assert shop.changes_kept("v") == before


def test_vacuum_keeps_the_files_that_a_sink_has_yet_to_publish(tmp_path):
    shop = Shop(
        tmp_path, f'{ON}history_retention = "1d"\n[sinks.out]\ntype = "file"\npath = "out"\ntables = ["shop.*"]'
    )
    for value in "abc":
        shop.put(1, value)
    shop.sql("OPTIMIZE shop.t; VACUUM shop.t RETAIN 0 HOURS")
    assert shop.changes_kept("v") == [("r", "c")]
    table = shop.delta
    commits = map(table.log.commit, table.log.versions())
    parts = [part for commit in commits for part in recorded_changes(table, table.log.snapshot(), commit) or ()]
    assert pa.concat_tables(parts)["_op"].to_pylist() == list("cbubu")


def test_the_retention_keeps_the_rows_that_were_current_at_its_end(tmp_path):
    shop = Shop(tmp_path)
    for id_, value, day in [(1, "a", 1), (2, "gone", 2), (1, "b", 3), (2, None, 4), (3, "c", 5), (1, "d", 9)]:
        shop.put(id_, value, time=day * DAY)
    shop.upkeep()
    assert len(shop.changes_kept()) == 6
    shop = shop.reconfigured(f'{ON}history_retention = "3d"')
    shop.upkeep()
    assert shop.changes_kept("id", "v") == [("r", 1, "b"), ("r", 3, "c"), ("u", 1, "d")]
    ((first, last),) = Stored(shop).history.periods
    assert (round((first - test_recording.START) / SECOND / DAY), last) == (7, None)

    shop = shop.reconfigured('history_retention = "1h"')
    shop.sql("VACUUM shop.t RETAIN 0 HOURS")
    assert (shop.files(), Stored(shop).history.periods) == ([], [])
    assert shop.reconfigured(ON).changes_kept("id", "v") in (
        [("r", 3, "c"), ("r", 1, "d")],
        [("r", 1, "d"), ("r", 3, "c")],
    )


def test_after_a_compaction_each_file_has_its_own_times_and_keys(tmp_path, monkeypatch):
    shop = Shop(tmp_path)
    for id_ in range(6):
        shop.put(id_, "x" * 500)
    monkeypatch.setattr(writer, "FILE_BYTES", 1300)
    shop.sql("OPTIMIZE shop.t")
    history = Stored(shop).history
    columns = {"id": pa.int32(), layout.CLOCK: layout.TIME}
    key = history.table.key_for(history.snapshot.metadata)
    bounds = [statistics.bounds(file, columns, key) for file in history.snapshot.files.values()]
    assert [it["id"][:2] for it in bounds] == [(0, 1), (2, 3), (4, 5)]
    times = [moment for it in bounds for moment in it[layout.CLOCK][:2]]
    assert times == sorted(set(times))


def test_no_value_of_an_expired_change_stays_in_either_log(tmp_path):
    options = f'{ON}history_retention = "1d"\n[upkeep]\nretention = "1ms"'
    shop = Shop(tmp_path, options, encryption=False)
    shop.put(1, SECRET)
    shop.put(1, None)
    shop.put(2, "other")

    def holding_it():
        files = (path for path in shop.location("shop.t").rglob("*") if path.is_file())
        return [path for path in files if SECRET.encode() in path.read_bytes()]

    def require_gone():
        shop.upkeep()
        assert not holding_it()

    assert holding_it()
    eventually(require_gone)
