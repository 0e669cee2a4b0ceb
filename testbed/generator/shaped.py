"""A seed that also keeps a second warehouse, whose tables are filtered and hashed.

The first warehouse is compared with the source as in any seed. The second must hold the first one's rows that pass a
test in Python, with hashes in the place of their values.
"""

import json
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import pyarrow as pa

import tailrace
from testbed.compare import assert_same_rows, bag, rows_of
from testbed.databases import Database
from testbed.generator.mode import Mode
from testbed.generator.replay import assert_history_replays
from testbed.generator.trial import Trial
from testbed.in_process import sync
from testbed.product import quoted
from testbed.proof import Proof
from testbed.servers.kafka import Kafka


class _Where(NamedTuple):
    column: pa.Field
    sql: str
    keeps: Callable[[Any], bool]


class ShapedTrial(Trial):
    def __init__(self, seed: int, database: Database, home: Path, broker: Kafka | None = None) -> None:
        super().__init__(seed, database, home / "whole")
        self._rule_dice = dice = Random(f"rules of {seed}")
        options = [f"snapshot_chunk_rows = {dice.choice([2, 5, 1000])}", "history = true"]
        self._shaped = Proof(home / "shaped", database, broker, options)
        self._fixed = self._shaped.product.config.read_text()
        self._wheres: dict[str, _Where] = {}
        self._hashed: dict[str, list[str]] = {}

    def check(self, *, is_last: bool = False) -> None:
        super().check(is_last=is_last)
        whole = {name: self.proof.product.table(name) for name in self._database.tables()}
        changed = self._draw_rules({name: rows.schema for name, rows in whole.items()})
        product = self._shaped.product
        sync(product)
        with tailrace.connect(product.config) as warehouse:
            for name, rows in whole.items():
                where = self._wheres[name]
                kept = rows.filter(pa.array(map(where.keeps, rows[where.column.name].to_pylist()), pa.bool_()))
                for column in self._hashed[name]:
                    hashes = warehouse.open_table(f"shop.{quoted(name)}").hasher.hashes(kept[column])
                    kept = kept.set_column(kept.column_names.index(column), column, hashes)
                assert_same_rows(bag(rows_of(kept)), bag(rows_of(product.table(name))), f"{name}, filtered and hashed")
                assert_history_replays(warehouse, f"shop.{quoted(name)}")
                rereads = self._shaped.check_history(warehouse, name)
                has_parents = any(table.references for table in self._ddl.dialect.tables() if table.name == name)
                assert self.mode is not Mode.PLAIN or name in changed or has_parents or not rereads, rereads

    def _draw_rules(self, schemas: dict[str, pa.Schema]) -> set[str]:
        """Keep most rules that still fit their table, and return the tables that get new ones."""
        dice = self._rule_dice
        changed = set()
        sections = []
        for name, schema in schemas.items():
            if name not in self._wheres or self._wheres[name].column not in list(schema) or dice.random() < 0.1:
                self._wheres[name] = _where(dice.choice(list(schema)), dice)
                changed.add(name)
            if name not in self._hashed:
                # A renamed column that was hashed rightly blocks its table, so only seeds without DDL hash any.
                count = min(2, len(schema)) if self.mode in (Mode.PLAIN, Mode.DISGUISED) else 0
                self._hashed[name] = dice.sample(schema.names, count)
            section, where, hashed = (
                json.dumps(it, ensure_ascii=False) for it in (name, self._wheres[name].sql, self._hashed[name])
            )
            sections.append(f"[sources.shop.table.{section}]\nwhere = {where}\nhash_columns = {hashed}\n")
            self.session.script.append(f"-- The second warehouse has {section} where {where}, and hashes {hashed}.")
        self._shaped.product.config.write_text(self._fixed + "".join(sections))
        return changed


def _where(column: pa.Field, dice: Random) -> _Where:
    name = quoted(column.name)
    rest = dice.randrange(3)
    if pa.types.is_integer(column.type):
        return _Where(column, f"abs({name} % 3) <> {rest}", lambda it: it is not None and abs(it) % 3 != rest)
    if pa.types.is_string(column.type):
        return _Where(column, f"length({name}) % 3 <> {rest}", lambda it: it is not None and len(it) % 3 != rest)
    if rest:
        return _Where(column, f"{name} IS NOT NULL", lambda it: it is not None)
    return _Where(column, f"{name} IS NULL", lambda it: it is None)
