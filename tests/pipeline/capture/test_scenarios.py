"""SQL scenarios of kinds that break CDC tools. After each `-- sync` line the tables must equal the source.

Other lines with a meaning:
    -- no re-read                 the next sync must need none
    -- re-reads only: TABLE ...   the next sync must re-read no other table
    -- keeps its history: TABLE   after the next sync it is the same Delta table as before
    -- source: KEY = VALUE        goes into the source's config
    -- since: VERSION             older servers do not understand it
    -- as the owner               Tailrace logs in as the administrator

Otherwise Tailrace logs in as a role that only reads, and on Postgres follows a publication FOR ALL TABLES.
"""

import os
import re
from pathlib import Path

import pytest

from testbed.proof import Proof

FOLDER = Path(__file__).parents[2] / "scenarios"
SCENARIOS = sorted(f"{path.parent.name}/{path.stem}" for path in FOLDER.glob("*/*.sql"))
# `make scenarios-kafka` takes them all.
THROUGH_KAFKA = [name for name in SCENARIOS if os.environ.get("ALL_THROUGH_KAFKA") or "/several-changes" in name]


def statements(phase):
    text = "\n".join(line for line in phase.split("\n") if not line.startswith("--"))
    return [statement for statement in re.split(r";[ \t]*$", text, flags=re.M) if statement.strip()]


def play(scenario, servers, home, broker=None, *, as_owner=False):
    text = (FOLDER / f"{scenario}.sql").read_text()
    *phases, rest = re.split(r"^-- sync$", text, flags=re.M)
    assert phases, "the scenario never syncs"
    assert not statements(rest), "statements after the last sync prove nothing"
    with servers(scenario.partition("/")[0]).database() as database:
        source = database if as_owner or "-- as the owner" in text.split("\n") else database.as_reader()
        proof = Proof(home, source, broker, re.findall(r"^-- source: (.*)$", text, flags=re.M))
        for number, phase in enumerate(phases, 1):
            print(f"Phase {number}")
            database.execute(*statements(phase))
            earlier = dict(proof.folders)
            rereads = proof.check(may_reread="-- no re-read" not in phase.split("\n"))
            for allowed in re.findall(r"^-- re-reads only: (.*)$", phase, flags=re.M):
                assert {reread.partition(":")[0] for reread in rereads} <= set(allowed.split()), rereads
            for name in re.findall(r"^-- keeps its history: (.*)$", phase, flags=re.M):
                assert proof.folders[name] == earlier[name]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(scenario, servers, tmp_path):
    play(scenario, servers, tmp_path)


@pytest.mark.sample("postgres/several-changes-between-two-syncs")
@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name.startswith("postgres/")])
def test_with_a_publication_of_our_own(scenario, servers, tmp_path):
    play(scenario, servers, tmp_path, as_owner=True)


@pytest.mark.parametrize("scenario", THROUGH_KAFKA)
def test_through_kafka(scenario, servers, broker, tmp_path):
    play(scenario, servers, tmp_path, broker)
