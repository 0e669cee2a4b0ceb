"""A few of the generator's seeds, and proof that it can fail. `make generated` runs many."""

import re

import pyarrow.compute as pc
import pytest

from tailrace.sql.engine.history.scans import VersionScan
from tailrace.warehouse.history.layout import CLOCK
from testbed.generator.__main__ import run_seeds
from testbed.generator.mode import Mode
from testbed.generator.shaped import ShapedTrial
from testbed.generator.trial import Trial
from testbed.proof import Proof

SEEDS = (1, 2, 3)
mysql_only = pytest.mark.parametrize("database", ["mysql"], indirect=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sample("mysql-1")
def test_a_seed_does_real_work_and_finds_no_difference(seed, database, tmp_path):
    trial = Trial(seed, database, tmp_path)
    try:
        trial.run()
    finally:
        print(trial.script)
    tally = trial.tally
    assert tally["rows"] > 50
    assert tally["times compared"] > 10
    assert tally["rejected"] < (tally["writes"] + tally["DDL"]) / 4


@pytest.mark.long
@pytest.mark.parametrize("seed", [2, 3, 4])
def test_a_copy_with_filters_and_hashes_has_the_matching_rows(seed, database, tmp_path):
    trial = ShapedTrial(seed, database, tmp_path)
    try:
        trial.run()
    finally:
        print(trial.script)
    assert trial.tally["rows"] > 50


@pytest.mark.long
@pytest.mark.parametrize(("kind", "has_kafka"), [("mariadb", False), ("mysql", True), ("postgres", True)])
def test_a_history_that_is_turned_on_later_gives_each_recorded_state(kind, has_kafka, servers, tmp_path):
    with servers(kind).database() as database:
        trial = Trial(4, database, tmp_path, servers("kafka") if has_kafka else None)
        trial.run()
    assert (trial.tally["times compared"] > 10, trial.tally["times refused"]) == (True, 0)


@pytest.mark.long
@mysql_only
def test_a_history_by_the_wrong_clock_fails_its_seed(database, tmp_path, monkeypatch):
    monkeypatch.setattr(VersionScan, "_is_in_time", pc.field(CLOCK).is_valid())
    with pytest.raises(AssertionError, match=r"as of .* surplus"):
        Trial(1, database, tmp_path).run()


def test_a_seed_fixes_every_statement(database, tmp_path):
    def statements(target):
        trial = Trial(3, target, tmp_path)
        trial.create_tables()
        trial.change()
        trial.close()
        # The server's reasons for a rejection can name the database, and a comment gives the time of a record.
        return re.sub("recorded at .*", "", trial.script.replace(target.name, ""))

    with database.server.database() as other:
        assert statements(database) == statements(other)


@pytest.mark.long
def test_an_unlogged_change_fails_its_seed_and_the_next_still_runs(servers, monkeypatch, capsys):
    rounds = []

    def change(trial):
        rounds.append(trial.mode)
        if len(rounds) == 1:
            trial.session.control("SET sql_log_bin = 0")
            for (name,) in trial.session.rows("SHOW TABLES"):
                trial.session.write(f"DELETE FROM `{name.replace('`', '``')}` LIMIT 1")

    monkeypatch.setattr(Trial, "change", change)
    assert not run_seeds(servers("mysql"), range(4, 6), broker=None, verbose=False)
    printed = capsys.readouterr().out
    assert "SET sql_log_bin = 0;" in printed
    assert "0 rows missing, 1 surplus" in printed
    assert printed.splitlines()[-1].startswith("mysql, seeds 4-5: 1 FAILED [4];")
    assert Mode.of(5) in rounds


@mysql_only
def test_a_re_read_is_noticed_once(database, tmp_path):
    proof = Proof(tmp_path, database)
    database.execute("CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1)")
    proof.check(may_reread=False)
    database.execute("SET binlog_format = STATEMENT", "UPDATE t SET v = 2")
    with pytest.raises(AssertionError, match="needless re-reads"):
        proof.check(may_reread=False)
    proof.check(may_reread=False)
