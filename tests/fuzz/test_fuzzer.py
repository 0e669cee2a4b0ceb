"""A short run of the fuzzer, and proof that it can fail."""

import ast
import signal

from testbed.fuzz import __main__ as command
from testbed.fuzz.parsers import PARSERS, Parser
from testbed.fuzz.runner import run
from testbed.fuzz.target import Target
from testbed.fuzz.worker import Job


def test_every_parser_gives_a_result_or_a_clear_error(servers):
    with servers("mysql").database() as mysql, servers("postgres").database() as postgres:
        try:
            tallies = list(run(Job(PARSERS, 1, 0.15, {"mysql": mysql.url, "postgres": postgres.url}, [])))
        finally:
            mysql.execute("DROP DATABASE IF EXISTS tailrace_fuzz")
    failures = [f"{it.parser}: {account}{given!a:.3000}" for it in tallies for given, account in it.failures.values()]
    assert not failures, "\n".join(failures)
    assert [tally.parser for tally in tallies] == list(PARSERS)
    assert all(tally.refused or tally.parser == "mysql-ddl" for tally in tallies)


class Faulty(Target):
    refusals = (ValueError,)

    def __init__(self, bench):
        self.samples = ["fine"]

    def mutated(self, sample, dice):
        return dice.choice(["fine", "refused", "wrong", "greedy"])

    def run(self, given):
        assert given != "wrong"
        if given == "endless":
            signal.setitimer(signal.ITIMER_PROF, min(signal.getitimer(signal.ITIMER_PROF)[0], 0.01))
            sum(range(10**10))
        try:
            bytes(2**32 if given == "greedy" else 0)
        except MemoryError as error:
            raise ValueError from error
        if given == "refused":
            raise ValueError


FAULTY = Parser("tests.fuzz.test_fuzzer:Faulty", 50)


def test_wrong_results_and_huge_allocations_fail_and_are_saved(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(command, "PARSERS", {"faulty": FAULTY})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("sys.argv", ["fuzz", "--seed", "3"])
    assert command.main() == 1
    saved = {ast.literal_eval(file.read_text())[1]: file for file in tmp_path.glob("fuzz-*")}
    assert saved.keys() == {"wrong", "greedy"}
    assert f"--replay {saved['wrong']}" in capsys.readouterr().out
    monkeypatch.setattr("sys.argv", ["fuzz", "--replay", str(saved["wrong"])])
    assert command.main() == 1
    assert capsys.readouterr().out.endswith("1 inputs, 1 failed\n")


def test_a_hang_ends_the_child_and_names_its_input():
    (tally,) = run(Job({"faulty": FAULTY}, 0, 1, {}, ["fine", "endless"]))
    assert (tally.accepted, tally.failures["death"].given) == (1, "endless")
    assert "of CPU" in tally.failures["death"].account
