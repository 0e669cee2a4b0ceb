"""That the chaos run's checks can fail, without its servers."""

import time
from collections import Counter
from unittest.mock import MagicMock, Mock

import pytest

import tailrace
from tailrace.config.file import load_config
from testbed.chaos import history
from testbed.chaos.auditor import Auditor
from testbed.chaos.bank import Change
from testbed.chaos.faults import perform
from testbed.chaos.fleet import CANNOT_START, Fleet
from testbed.chaos.launcher import CAME_UP
from testbed.chaos.plan import Action
from testbed.chaos.rereads import Rereads
from testbed.chaos.rig import ChaosRig
from testbed.chaos.traps import Traps

REDEFINED = "its definition changed at the source"
DRIFT = "the log changes a row that the table lacks, or inserts one that it has"


@pytest.mark.parametrize(("earlier", "is_excused"), [("", True), (CAME_UP, False)])
def test_only_a_daemon_that_never_came_up_may_give_up(tmp_path, earlier, is_excused):
    fleet = Fleet(Mock(roles=()), tmp_path, tmp_path, Traps(tmp_path))
    fleet.close()
    fleet.excuses.add(CANNOT_START)
    fleet._cause_of_exit(Mock(was_told_to_end=False, exit_code=1, output=lambda: f"{earlier}\nError: Cannot write x."))
    assert bool(fleet.failures) != is_excused


@pytest.mark.parametrize(
    ("source", "changes", "reason", "is_excused"),
    [
        ("postgres", "widen", DRIFT, False),
        ("postgres", "widen", "one of its files is damaged", False),
        ("mysql", "add fill drop rename widen", REDEFINED, False),
        ("postgres", "widen", REDEFINED, True),
        ("postgres", "drop add", REDEFINED, True),
        ("postgres", "drop rename", REDEFINED, False),
        ("postgres", "add fill", REDEFINED, False),
    ],
)
def test_a_schema_change_excuses_only_the_reread_that_it_costs(source, changes, reason, is_excused):
    rereads = Rereads()
    for kind in changes.split():
        rereads.note_change(source, Change("accounts", f"{kind}-column"))
    if is_excused:
        rereads.require_explained(f"{source}.accounts", [reason])
    with pytest.raises(AssertionError, match="no fault explains"):
        rereads.require_explained(f"{source}.{'journal' if is_excused else 'accounts'}", [reason])


def test_nothing_excuses_a_lost_row():
    rereads = Rereads()
    rereads.expect_any("*")
    with pytest.raises(AssertionError, match="lacks"):
        rereads.require_explained("mysql.accounts", [DRIFT])


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """Its pipeline is never behind, and the clock moves only by 40 s for each command."""
    now = [1000.0]

    def build(rig, _):
        rig.traps = Traps(tmp_path)
        rig.banks = {}
        rig.configs = Mock()
        rig.fleet = Mock()
        rig.analyst = Mock()
        rig.auditor = MagicMock(what_is_behind=lambda *_: None)

    def run(*_):
        now[0] += 40

    (tmp_path / "logs").mkdir()
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(ChaosRig, "_build", build)
    monkeypatch.setattr(ChaosRig, "_run", Mock(side_effect=run))
    return ChaosRig(tmp_path, Mock(), Mock(), 1)


def test_the_wait_for_a_command_counts_as_recovery(rig):
    perform(rig, [Action("resync", "", "mysql")])
    with pytest.raises(AssertionError, match="no recovery within 30 s"):
        rig.await_recovery(30)


def test_recovery_counts_from_the_last_fault(rig):
    for fault in (lambda: perform(rig, [Action("kill", "all", "mysql")]), rig.traps.leave_note):
        perform(rig, [Action("compact", "", "mysql")])
        fault()
        rig.command("sql")
        assert rig.await_recovery(100) == 40


def test_a_failed_resync_is_repeated_and_then_audited(rig):
    rig._run.side_effect = ["Error", None]
    rig.command("resync")
    rig.auditor.conclude.side_effect = [{}, {"mysql.accounts": {DRIFT}}]
    with pytest.raises(AssertionError, match="re-read"):
        rig.await_recovery(30)
    assert rig._run.call_count == 2


@pytest.fixture
def warehouse(tmp_path):
    """A connection, and an auditor."""
    config = tmp_path / "tailrace.toml"
    config.write_text('[warehouse]\npath = "w"\n')
    with tailrace.connect(config) as connection:
        connection.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT 1 AS a, 2 AS b, 3 AS c")
        auditor = Auditor(load_config(config), [])
        yield connection, auditor
        auditor.close()


def test_a_file_that_a_finished_purge_left_is_found(warehouse):
    connection, auditor = warehouse
    (entry,) = auditor.warehouse.catalog.tables()
    connection.sql("DROP TABLE d.t PURGE")
    auditor.require_purged({entry.folder})
    auditor.warehouse.storage.child(entry.folder).put("left.parquet", b"")
    with pytest.raises(AssertionError, match=r"left\.parquet"):
        auditor.require_purged({entry.folder})


def test_a_schema_change_must_keep_the_surviving_columns(warehouse, monkeypatch):
    connection, auditor = warehouse
    (entry,) = auditor.warehouse.catalog.tables()
    followed = history.History(entry, auditor.warehouse.open_table(entry))
    connection.sql("ALTER TABLE d.t RENAME COLUMN a TO z; ALTER TABLE d.t DROP COLUMN b; ALTER TABLE d.t ADD b INT")
    followed.catch_up()
    assert followed.rows == history.bag_of([{"z": 1, "c": 3, "b": None}])
    connection.sql("ALTER TABLE d.t DROP COLUMN c")
    stored = history.stored_rows
    sound = followed.version
    monkeypatch.setattr(history, "stored_rows", lambda table, at: stored(table, at) if at <= sound else Counter())
    with pytest.raises(AssertionError, match="the feed at version"):
        followed.catch_up()
