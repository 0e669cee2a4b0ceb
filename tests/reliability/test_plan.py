import ast
import itertools
from pathlib import Path

import pytest

from tailrace.base import failpoints
from tailrace.config.file import load_config
from tailrace.warehouse.warehouse import Warehouse
from testbed.chaos.failpoints import CHORES, failpoints_of
from testbed.chaos.plan import bursts
from testbed.chaos.setup import Setup
from testbed.chaos.traps import Traps

ROOT = Path(__file__).parents[2]
SOURCES = [path for name in ("tailrace", "connectors", "sinks", "pipeline") for path in (ROOT / name).rglob("*.py")]


def first_actions(seed, count):
    return list(itertools.islice(itertools.chain.from_iterable(bursts(seed, Setup.of(seed))), count))


def test_every_failpoint_of_the_source_is_known():
    placed = [
        node.args[0].value
        for path in SOURCES
        if "failpoint(" in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("failpoint")
    ]
    assert set(placed) == set(CHORES), "list each in testbed/chaos/failpoints.py"


def test_the_product_cannot_arm_a_failpoint():
    importers = [path for path in SOURCES if "failpoints" in path.read_text()]
    assert importers
    for path in importers:
        lines = {line.strip() for line in path.read_text().splitlines() if "failpoints" in line}
        assert {line.removesuffix(", is_observed") for line in lines} == {
            "from tailrace.base.failpoints import failpoint"
        }


def test_the_catalogs_failpoint_follows_only_writes(tmp_path, monkeypatch):
    (tmp_path / "tailrace.toml").write_text('[warehouse]\npath = "w"\n')
    with Warehouse(load_config(tmp_path / "tailrace.toml")) as warehouse:
        catalog = warehouse.catalog
        met = []
        monkeypatch.setattr(failpoints, "observer", met.append)
        catalog.ensure_database("d")
        assert met == ["catalog-transaction"]
        assert catalog.databases() == ["d"]
        assert not catalog.remove_database("absent")
        assert met == ["catalog-transaction"]


def test_a_seed_gives_the_same_actions():
    assert first_actions(7, 300) == first_actions(7, 300) != first_actions(13, 300)


def test_six_seeds_in_a_row_have_every_setup():
    assert len({Setup.of(seed) for seed in range(5, 11)}) == 6


@pytest.mark.parametrize("seed", range(1, 7))
def test_200_actions_have_every_fault(seed):
    setup = Setup.of(seed)
    drawn = {(action.kind, action.target) for action in first_actions(seed, 230)}
    assert drawn >= {("failpoint", name) for name in failpoints_of(setup)}
    assert drawn >= set(itertools.product(["crash", "cut", "stall"], setup.hosts))
    assert drawn >= set(itertools.product(["kill", "stop", "pause", "two owners", "frozen owner"], setup.roles))
    assert {kind for kind, _ in drawn} >= {"lose log", "lose answer", "full disk", "compact", "vacuum", "rotate keys"}


def test_a_trap_springs_once_at_its_hit(tmp_path):
    harness = Traps(tmp_path)
    product = Traps(tmp_path)
    harness.arm("log-entry", hit=3)
    assert [product.springs("log-entry") for _ in range(5)] == [False, False, True, False, False]
    assert harness.disarm("log-entry")
    harness.arm("log-entry", hit=2)
    assert not product.springs("log-entry")
    assert not harness.disarm("log-entry")
