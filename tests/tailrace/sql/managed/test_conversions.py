"""Turning a managed table's encryption and deletion vectors on and off."""

import contextlib
import json
import re

import polars
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tailrace.connection import read_changes
from tailrace.delta.log.log import Log
from tailrace.delta.maintenance import conversion
from tailrace.errors import DamagedData, StorageError
from tailrace.sql.engine.context import message_of
from tailrace.warehouse.key_rotation import rotate
from tests.tailrace.delta.earlier_release import earlier_release
from tests.tailrace.sql.store import rows_of
from tests.tailrace.upkeep.rig import DAY, Clock, make_round, prepared_compaction

pytestmark = pytest.mark.filterwarnings("ignore:The pyarrow engine")  # It is the one that knows no features.
OPEN = "ALTER TABLE t SET TBLPROPERTIES ('tailrace.encryption' = false, 'delta.enableDeletionVectors' = false)"
ENCRYPT = "ALTER TABLE t SET TBLPROPERTIES ('tailrace.encryption' = true)"
NO_VECTORS = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = false)"
FILL = (
    "CREATE TABLE t (id INT, v STRING, p INT) PARTITIONED BY (p);"
    " INSERT INTO t SELECT id, 'secret-' || id, id % 2 FROM range(6) r(id); DELETE FROM t WHERE v = 'secret-1'"
)


def detail(desk):
    return desk.sql("DESCRIBE DETAIL t").to_pylist()[0]


def assert_others_read(desk):
    expected = desk.rows()
    assert DeltaTable(desk.folder).protocol().min_reader_version == 1
    assert sorted(rows_of(DeltaTable(desk.folder).to_pyarrow_table())) == expected
    assert sorted(polars.read_delta(str(desk.folder)).rows()) == expected


def files_with_values(desk):
    return [path for path in desk.folder.rglob("*") if path.is_file() and b"secret-" in path.read_bytes()]


def entry_of(desk, version):
    return desk.folder / "_delta_log" / f"{version:020}.json"


def test_an_opened_table_is_read_by_deltalake_and_polars(desk):
    desk.sql(f"{FILL}; ALTER TABLE t ALTER id TYPE BIGINT")
    assert detail(desk)["reader_obstacles"] == ["encryption", "deletionVectors", "typeWidening"]
    with pytest.raises(Exception, match=r"(?i)feature"):
        polars.read_delta(str(desk.folder))
    assert message_of(desk.sql(OPEN).schema) == "Turned encryption off and deletion vectors off for db.t."
    opened = desk.version
    assert (detail(desk)["reader_obstacles"], detail(desk)["encrypted"]) == ([], False)
    assert_others_read(desk)
    desk.sql("UPDATE t SET v = 'new' WHERE id = 2; OPTIMIZE t" + "; INSERT INTO t VALUES (9, 'x', 1)" * 6)
    assert_others_read(desk)
    changes = pa.table(DeltaTable(desk.folder).load_cdf(opened + 1, opened + 1).read_all())
    assert sorted(changes["v"].to_pylist()) == ["new", "secret-2"]
    assert read_changes(desk.folder, opened + 1, opened + 1).read_all().num_rows == 2
    assert message_of(desk.sql(OPEN).schema) == "Nothing changed."
    desk.sql("ALTER TABLE t ADD n INT")
    assert_others_read(desk)


def test_dropping_deletion_vectors_rewrites_only_the_files_that_have_one(plain):
    plain.sql(f"{FILL}; {NO_VECTORS}")
    assert [len(plain.last_commit.bodies(kind)) for kind in ("remove", "add")] == [1, 1]
    assert_others_read(plain)
    plain.sql("ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true, 'team' = 'a')")
    assert (detail(plain)["reader_obstacles"], dict(detail(plain)["properties"])["team"]) == (["deletionVectors"], "a")
    plain.assert_feed_replays()


@pytest.mark.parametrize("release", [contextlib.nullcontext, earlier_release])
def test_deletion_vectors_stay_declared_while_the_feed_needs_them(plain, monkeypatch, release):
    clock = Clock(monkeypatch)
    with release():
        plain.sql(f"{FILL}; INSERT OVERWRITE t VALUES (1, 'a', 1)")
    assert "needs deletion vectors until" in message_of(plain.sql(NO_VECTORS).schema)
    assert message_of(plain.sql(NO_VECTORS).schema) == "Nothing changed."
    make_round(plain)
    assert detail(plain)["reader_obstacles"] == ["deletionVectors"]
    clock.ahead = 8 * DAY
    make_round(plain)
    assert_others_read(plain)


def test_what_still_keeps_readers_out_is_named_and_no_stored_value_is_lost(desk):
    desk.sql("CREATE TABLE t (id INT, n INT); ALTER TABLE t RENAME id TO k")
    desk.load({"k": [1], "n": ["many"], "later": [7]})
    assert message_of(desk.sql(OPEN).schema).endswith("kept out by columnMapping, tailraceSchemaOnRead.")
    desk.sql("ALTER TABLE t ALTER n TYPE STRING; ALTER TABLE t ADD later INT")
    assert desk.rows() == [(1, "many", 7)]


@pytest.mark.parametrize(("warehouse", "steps"), [("desk", (OPEN, ENCRYPT, OPEN)), ("plain", (ENCRYPT, OPEN, ENCRYPT))])
def test_every_version_and_the_feed_stay_readable_across_changes_and_rotations(request, warehouse, steps):
    desk = request.getfixturevalue(warehouse)
    desk.sql(FILL)
    versions = {}
    for number, step in enumerate(steps):
        versions[desk.version] = desk.rows()
        desk.sql(step)
        assert desk.rows(f"FROM table_changes('db.t', {desk.version})") == []
        assert rotate(desk).rewrapped == 1
        desk.sql(f"UPDATE t SET v = 'u{number}' WHERE id = {number * 2}; INSERT INTO t VALUES ({10 + number}, 'i', 0)")
    for version, rows in versions.items():
        assert desk.rows(f"FROM t VERSION AS OF {version} ORDER BY ALL") == rows
    desk.assert_feed_replays()
    assert "(encrypted)" not in str(desk.sql("DESCRIBE HISTORY t").to_pylist())


def test_nothing_is_left_in_clear_once_the_retention_has_passed(plain, monkeypatch):
    clock = Clock(monkeypatch)
    plain.sql(f"{FILL}; {NO_VECTORS}; INSERT INTO t VALUES (7, 'secret-7', 0); OPTIMIZE t")
    rows = plain.rows()
    earlier = files_with_values(plain)
    assert "stay in clear until" in message_of(plain.sql(ENCRYPT).schema)
    assert files_with_values(plain) == earlier != []
    clock.ahead = 8 * DAY
    make_round(plain)
    assert files_with_values(plain) == []
    assert {path.read_bytes()[:4] for path in plain.files()} == {b"PARE"}
    assert plain.rows() == rows


def test_opening_publishes_no_dropped_column(desk):
    desk.sql("CREATE TABLE t (gone STRING); INSERT INTO t VALUES ('secret-1'); ALTER TABLE t ADD id INT")
    desk.sql(f"INSERT INTO t VALUES ('secret-2', 2); ALTER TABLE t DROP COLUMN gone; {OPEN}")
    assert (desk.rows("FROM t ORDER BY id NULLS LAST"), files_with_values(desk)) == ([(2,), (None,)], [])


@pytest.mark.parametrize(("warehouse", "steps"), [("desk", (OPEN, ENCRYPT)), ("plain", (ENCRYPT, OPEN))])
def test_a_file_is_not_loaded_again_after_a_change(request, tmp_path, warehouse, steps):
    desk = request.getfixturevalue(warehouse)
    folder = tmp_path / "files"
    folder.mkdir()
    desk.sql("CREATE TABLE t (id INT)")
    for number, step in enumerate([*steps, OPEN]):
        (folder / f"{number}.csv").write_text(f"id\n{number}\n")
        desk.sql(f"COPY INTO t FROM '{folder}'; {step}")
    assert desk.rows() == [(0,), (1,), (2,)]


def test_opening_takes_an_admin(desk):
    desk.sql(f"{FILL}; CREATE USER writer; GRANT WRITE ON DATABASE db TO writer; CREATE USER reader")
    desk.sql("GRANT READ ON DATABASE db TO reader")
    creation = "CREATE TABLE db.copy TBLPROPERTIES ('tailrace.encryption' = 'false') AS FROM db.t"
    for statement in (OPEN, creation):
        assert "Only the owner and admins" in desk.refusal(f"USE db; {statement}", "writer")
    assert files_with_values(desk) == []
    desk.sql(f"{OPEN}; {creation}")
    assert desk.sql("DESCRIBE DETAIL copy")["encrypted"].to_pylist() == [False]
    assert "WRITE" in desk.refusal(f"USE db; {ENCRYPT}", "reader")
    desk.sql(f"USE db; {ENCRYPT}", "writer")
    assert detail(desk)["encrypted"]


def test_a_table_can_be_made_encrypted_in_an_open_warehouse(plain):
    plain.sql("CREATE TABLE t TBLPROPERTIES ('tailrace.encryption' = true) AS SELECT 'secret-1' AS v")
    assert (plain.rows(), files_with_values(plain)) == ([("secret-1",)], [])


@pytest.mark.parametrize(
    ("clause", "complaint"),
    [
        ("SET TBLPROPERTIES ('tailrace.encryption' = 'no')", "Set it to true or false"),
        ("SET TBLPROPERTIES ('encryption' = true)", "Set 'tailrace.encryption'"),
        ("UNSET TBLPROPERTIES ('tailrace.encryption')", "cannot be unset"),
        ("UNSET TBLPROPERTIES ('tailrace.encryption.version')", "cannot be set"),
    ],
)
def test_other_spellings_are_refused(desk, clause, complaint):
    assert complaint in desk.refusal(f"CREATE TABLE t (id INT); ALTER TABLE t {clause}")


def test_a_binlog_table_is_left_to_the_config(desk):
    desk.make("db", "t", {"id": [1]})
    assert "[sources.db.table.t]" in desk.refusal(OPEN)


def test_a_restore_never_changes_the_encryption(plain):
    plain.sql(f"{FILL}; {ENCRYPT}; DELETE FROM t")
    assert "encryption has been changed since" in plain.refusal("RESTORE t TO VERSION 2")
    plain.sql("RESTORE t TO VERSION 3")
    assert (len(plain.rows()), detail(plain)["encrypted"]) == (5, True)


def test_work_that_began_in_clear_commits_no_clear_file(plain):
    plain.sql(f"{FILL}; INSERT INTO t VALUES (7, 'secret-7', 0)")
    earlier = files_with_values(plain)
    commit_compaction = prepared_compaction(plain.table)
    with plain.begin_load() as load:
        load.add(pa.table({"id": [8], "v": ["secret-8"], "p": [0]}))
        plain.sql(ENCRYPT)
        load.commit("WRITE", "a load")
    assert commit_compaction() is None
    assert files_with_values(plain) == earlier
    assert [row[0] for row in plain.rows()] == [0, 2, 3, 4, 5, 7, 8]


def test_after_a_lost_race_only_the_files_that_changed_are_rewritten(plain, monkeypatch):
    plain.sql(FILL)
    monkeypatch.setattr(conversion, "FILE_BYTES", 1)
    rewritten = conversion._rewritten
    copied = []

    def overtaken(table, files, *rest):
        if not copied:
            plain.sql("DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (7, 'x', 0)")
        copied.extend(files)
        return rewritten(table, files, *rest)

    monkeypatch.setattr(conversion, "_rewritten", overtaken)
    plain.sql(ENCRYPT)
    assert len(copied) == 4
    assert [row[0] for row in plain.rows()] == [0, 2, 4, 5, 7]
    assert len(list(plain.folder.rglob("*.encrypted.parquet"))) == 3
    plain.assert_feed_replays()


@pytest.mark.parametrize(("warehouse", "statement"), [("desk", OPEN), ("plain", ENCRYPT)])
def test_an_interrupted_change_leaves_the_table_as_it_was(request, monkeypatch, warehouse, statement):
    def fail(*_):
        raise StorageError("The disk is gone.")

    desk = request.getfixturevalue(warehouse)
    desk.sql(FILL)
    before = detail(desk)
    with monkeypatch.context() as patch:
        patch.setattr(Log, "append", fail)
        assert "disk is gone" in desk.refusal(statement)
    assert detail(desk) == before
    desk.sql(f"DELETE FROM t WHERE id = 0; {statement}")
    assert detail(desk)["encrypted"] != before["encrypted"]
    desk.assert_feed_replays()


def unsign(entry):
    entry.write_bytes(re.sub(rb'"tailraceSignature":"[^"]*",', b"", entry.read_bytes()))


@pytest.mark.parametrize("version", [3, 4])
def test_a_table_that_was_encrypted_later_refuses_unsigned_entries_from_then_on(plain, version):
    plain.sql(f"{FILL}; {ENCRYPT}; DELETE FROM t WHERE id = 0")
    unsign(entry_of(plain, version))
    assert "is not signed" in plain.refusal("FROM t")


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_an_unsigned_entry_cannot_open_a_table_that_was_encrypted_later(plain, monkeypatch, is_cut_short):
    plain.sql(FILL)
    metadata = dict([plain.table.log.snapshot().metadata.action()])
    with monkeypatch.context() as patch:
        if is_cut_short:
            patch.setattr("tailrace.delta.table.note_first_signed_version", lambda *_: None)
        plain.sql(ENCRYPT)
    if is_cut_short:
        make_round(plain)
    rotate(plain)
    entry_of(plain, plain.version + 1).write_text(json.dumps(metadata))
    assert "is not signed" in plain.refusal("INSERT INTO t VALUES (7, 'secret-7', 0)")


def test_an_unsigned_entry_from_before_cannot_add_rows(plain):
    plain.sql(f"{FILL}; {ENCRYPT}")
    (added, *_) = plain.table.log.commit(1).bodies("add")
    with entry_of(plain, 2).open("a") as entry:
        print(json.dumps({"add": added | {"path": "p=0/other.parquet"}}), file=entry)
    assert "does not fit the table's encryption" in plain.refusal("FROM t")


def test_a_key_cannot_be_passed_off_as_late(desk):
    desk.sql(FILL)
    key_file = desk.folder / "_tailrace" / "key.json"
    key_file.write_text(json.dumps(json.loads(key_file.read_text()) | {"late": f"9:{'0' * 32}"}))
    unsign(entry_of(desk, 1))
    with pytest.raises(DamagedData, match="is not signed"):
        desk.table.log.commit(1)
