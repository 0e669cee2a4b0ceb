"""SQL scenarios of kinds that break CDC tools. After each `-- sync` line the tables must equal the source."""

import re
from pathlib import Path

import pytest

from testbed.compare import assert_equals_source, assert_feed_replays
from testbed.product import Product, quoted

SCENARIOS = sorted((Path(__file__).parents[1] / "scenarios").glob("*/*.sql"))
RESHAPES = re.compile(r"^\s*(ALTER|DROP|RENAME)\b", re.I | re.M)


def statements(phase):
    text = "\n".join(line for line in phase.split("\n") if not line.startswith("--"))
    return [statement for statement in re.split(r";[ \t]*$", text, flags=re.M) if statement.strip()]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_scenario(scenario, servers, sync, tmp_path):
    *phases, _ = re.split(r"^-- sync$", scenario.read_text(), flags=re.M)
    with servers(scenario.parent.name).database() as database:
        seen = set()
        for phase in phases:
            database.execute(*statements(phase))
            tables = database.tables()
            seen.update(tables)
            # A table that is gone from the source blocks until it is excluded.
            product = Product(tmp_path, database, source_options=f"exclude = {sorted(seen - set(tables))}")
            sync(product)
            for name in tables:
                assert_equals_source(product.table(name), database, name)
        for name in tables if not RESHAPES.search("".join(phases[1:])) else ():
            assert_feed_replays(product.changes(f"shop.{quoted(name)}"), product.table(name))
