"""Every scenario, on the oldest supported server of each kind that conda-forge has, and on the newest."""

import re

import pytest

from testbed.servers.mysql import MySQL
from testbed.servers.postgres import Postgres
from tests.pipeline.capture.test_scenarios import FOLDER, SCENARIOS, play

VERSIONS = {"mysql": ("8.0.19", "9.6"), "postgres": ("14.1", "18.6")}


def numbers(version):
    return tuple(map(int, version.split(".")))


def is_understood(scenario, version):
    needed = re.search(r"^-- since: (.*)$", (FOLDER / f"{scenario}.sql").read_text(), flags=re.M)
    return not needed or numbers(version) >= numbers(needed[1])


@pytest.fixture(scope="module")
def server(request):
    kind, version = request.param
    with (MySQL if kind == "mysql" else Postgres)(version) as started:
        yield started


@pytest.mark.parametrize(
    ("server", "scenario"),
    [
        pytest.param((kind, version), scenario, id=f"{version}-{scenario}")
        for kind, versions in VERSIONS.items()
        for version in versions
        for scenario in SCENARIOS
        if scenario.startswith(kind) and is_understood(scenario, version)
    ],
    indirect=["server"],
)
def test_scenario(server, scenario, tmp_path):
    play(scenario, lambda _: server, tmp_path)
