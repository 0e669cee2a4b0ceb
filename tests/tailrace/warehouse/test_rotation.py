import itertools
import stat

import pytest

from tailrace.catalog.table_manifest import own_folders
from tailrace.crypto import keys
from tailrace.crypto.keys import Key, load_table_key, parse_master_key, read_key_file
from tailrace.errors import CommitConflict, DamagedData, MasterKeyError, UsageError
from tailrace.sql.engine.context import Context
from tailrace.sql.session import run_script
from tailrace.storage.local import LocalStorage
from tailrace.storage.objects import ObjectStorage
from tailrace.warehouse import key_rotation
from tailrace.warehouse.key_rotation import rotate
from tailrace.warehouse.signals import Signals, VerifyResult
from tailrace_pipeline.operations.rotation import rotate_keys
from tests.tailrace.deployments import Deployment

OLD = "TAILRACE_MASTER_KEY"
NEW = "TAILRACE_NEW_MASTER_KEY"


class Killed(BaseException):
    pass


def fill(deployment):
    (deployment.home / "n.csv").write_text("n\n3\n")
    deployment.sql(
        "CREATE DATABASE a; CREATE TABLE a.t AS SELECT 1 AS n; CREATE TABLE a.gone AS SELECT 2 AS n; DROP TABLE a.gone;"
        f"CREATE VOLUME a.v; PUT '{deployment.home}/n.csv' @a.v"
    )
    return deployment


def secrets(deployment, master=None):
    """The ids of all the keys that the master key guards."""
    with deployment.open() as warehouse:
        folders = map(warehouse.storage.child, own_folders(warehouse.storage))
        found = [load_table_key(folder, master or warehouse.master_key()).id for folder in folders]
        return [*found, warehouse.message_key.id]


def assert_opens_nothing(deployment, old):
    assert old.id.encode() not in b"".join(deployment.files(r"\.json$").values())
    for folder in own_folders(deployment.storage):
        with pytest.raises(MasterKeyError):
            load_table_key(deployment.storage.child(folder), old)


def run(warehouse, script):
    return run_script(script, Context(warehouse)).read_all().to_pylist()


def key_in(monkeypatch, variable):
    key = Key.generate()
    monkeypatch.setenv(variable, key.line().decode())
    return key


@pytest.fixture
def local(tmp_path):
    return Deployment(tmp_path)


@pytest.mark.parametrize("deployment", ["s3-postgres"], indirect=True)
def test_the_command_moves_every_key_and_no_data(deployment):
    key_file = deployment.home / "tailrace.key"
    data = r"\.parquet$|_delta_log|blocks"
    before = fill(deployment).files(data)
    old = read_key_file(key_file)
    said = deployment.run("-c", "tailrace.toml", "keys", "rotate").decode()
    new = read_key_file(key_file)
    assert f"master key {new.id}. Keys of tables and volumes moved: 3" in said
    assert deployment.files(data) == before
    assert_opens_nothing(deployment, old)
    (former,) = deployment.home.glob("tailrace.key.old-*")
    assert (former.read_bytes(), former.name in said) == (old.line(), True)
    assert {stat.S_IMODE(file.stat().st_mode) for file in (former, key_file)} == {0o600}
    former.unlink()
    every = "UNDROP TABLE a.gone; CREATE TABLE a.u FROM @a.v; FROM a.t UNION FROM a.gone UNION FROM a.u ORDER BY n"
    assert deployment.rows(every) == [(1,), (2,), (3,)]
    key_file.write_bytes(old.line())
    with pytest.raises(MasterKeyError, match="Wrong master key"):
        deployment.sql("FROM a.t")


@pytest.mark.parametrize("place", ["file", "environment"])
@pytest.mark.parametrize("deployment", ["local-sqlite", "s3-postgres"], indirect=True)
@pytest.mark.sample("local-sqlite-file", "s3-postgres-environment")
def test_a_kill_after_any_write_loses_nothing(deployment, place, monkeypatch):
    """A rotation has no clean-up, so an exception leaves what a kill would."""
    if place == "environment":
        key_in(monkeypatch, OLD)
    expected = secrets(fill(deployment))
    for survived in itertools.count():
        with deployment.open() as warehouse, monkeypatch.context() as patches:
            old = parse_master_key(warehouse.master_key().line().decode(), "")
            new = key_in(monkeypatch, NEW) if place == "environment" else None
            writes = itertools.count()
            for kind, method in itertools.product((LocalStorage, ObjectStorage), ("put", "put_if_absent")):
                patches.setattr(kind, method, killing(getattr(kind, method), writes, survived))
            try:
                rotate(warehouse)
                break
            except Killed:
                pass
        assert secrets(deployment) == expected
        with deployment.open() as warehouse:
            rotate(warehouse)
        if new:
            monkeypatch.setenv(OLD, new.line().decode())
            monkeypatch.delenv(NEW)
        for former in deployment.home.glob("tailrace.key.old-*"):
            former.unlink()
        assert secrets(deployment) == expected
        assert_opens_nothing(deployment, old)
    assert survived == (7 if place == "file" else 5)


def killing(write, writes, survived):
    def write_and_die(*arguments):
        result = write(*arguments)
        if next(writes) == survived:
            raise Killed
        return result

    return write_and_die


def test_a_key_in_the_environment_needs_a_new_one_from_the_user(local, monkeypatch, tmp_path):
    old = key_in(monkeypatch, OLD)
    fill(local)
    with pytest.raises(UsageError, match=NEW):
        rotate_keys(local.settings, None)
    with pytest.raises(UsageError, match="no file"):
        rotate_keys(local.settings, tmp_path / "new")
    (tmp_path / "new").write_text("ab" * 32)
    assert OLD in rotate_keys(local.settings, tmp_path / "new")[-1]
    assert "already has" in rotate_keys(local.settings, tmp_path / "new")[0]
    assert_opens_nothing(local, old)
    monkeypatch.setenv(OLD, "ab" * 32)
    assert local.rows("FROM a.t") == [(1,)]
    assert list(tmp_path.glob("tailrace.key*")) == []


def test_a_running_process_follows_the_key_file(local):
    with fill(local).open() as daemon:
        signals = Signals(daemon, "shop")
        (signal,) = signals.ask(["t"], None)
        signals.answer(signal.id, VerifyResult(examples=["id = 1"]), encrypted=True)
        for _ in range(2):
            rotate_keys(local.settings, None)
        assert run(daemon, "CREATE TABLE a.later AS FROM a.t; FROM a.later") == [{"n": 1}]
    with local.open() as fresh:
        assert Signals(fresh, "shop").verify_result(signal).examples == ["id = 1"]
        assert run(fresh, "FROM a.later") == [{"n": 1}]


@pytest.mark.parametrize("place", ["file", "environment"])
def test_a_table_that_is_made_with_the_old_key_is_not_lost(local, monkeypatch, place):
    """The whole rotation comes between its maker's look at the master key and the writing of the table's."""
    old = key_in(monkeypatch, OLD) if place == "environment" else None
    new = Key.generate()
    fill(local)

    def rotate_first(*arguments, **options):
        monkeypatch.setattr(keys, "_document", document)
        with local.open() as other:
            rotate(other, new)
        return document(*arguments, **options)

    document = keys._document
    monkeypatch.setattr(keys, "_document", rotate_first)
    if old:
        with pytest.raises(MasterKeyError, match="has been rotated"):
            local.sql("CREATE TABLE a.late AS SELECT 4 AS n")
        monkeypatch.setenv(OLD, new.line().decode())
    local.sql("CREATE TABLE IF NOT EXISTS a.late AS SELECT 4 AS n")
    assert len(secrets(local, new)) == 5
    assert local.rows("FROM a.late") == [(4,)]


def test_a_key_that_is_purged_meanwhile_stays_destroyed(local, monkeypatch):
    def purge_first(table, *arguments):
        if "/t-" in table.location:
            local.sql("DROP TABLE a.t PURGE")
        keys.save_table_key(table, *arguments)

    monkeypatch.setattr(key_rotation, "save_table_key", purge_first)
    rotate_keys(fill(local).settings, None)
    assert local.files("^a/t-") == {}


def test_a_damaged_key_keeps_the_rotation_open_for_its_backup(local):
    expected = secrets(fill(local))
    old = read_key_file(local.home / "tailrace.key")
    ((path, backup),) = local.files("^a/gone.*key.json").items()
    local.storage.put(path, b"{")
    with pytest.raises(DamagedData, match=path):
        rotate_keys(local.settings, None)
    assert local.rows("FROM a.t") == [(1,)]
    local.storage.put(path, backup)
    assert "moved: 1" in rotate_keys(local.settings, None)[0]
    assert secrets(local) == expected
    assert_opens_nothing(local, old)


def test_another_warehouse_with_the_same_key_file_goes_on(local):
    rotate_later = fill(local).settings
    local.storage.put("a/README", b"A stray file is in nobody's way.")
    local.reconfigure('"warehouse"', '"second"')
    fill(local)
    rotate_keys(rotate_later, None)
    assert local.rows("FROM a.t") == [(1,)]


def test_one_rotation_at_a_time(local):
    with fill(local).open() as one, one.catalog.database.lock("keys.rotation", print, shared=False):
        settings = local.settings
        with pytest.raises(CommitConflict, match="Another process"):
            rotate_keys(settings, None)
