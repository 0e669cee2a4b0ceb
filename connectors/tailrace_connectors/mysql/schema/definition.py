"""What is remembered of a table: just enough to work out what a later ALTER TABLE does to it."""

import dataclasses
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, Literal

import pyarrow as pa

from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.stream.messages import SourceTable
from tailrace_connectors.mysql.schema.column_types import ColumnType
from tailrace_connectors.mysql.schema.foreign_keys import Constraint

PRIMARY: Final = "primary"
ODD_INPUT: Final = "?"

_PLAIN_NAME = re.compile(r"[\w $]+", re.ASCII)


@stored_as("name", "type", "nullable", "auto_increment", "generated", "inputs", "by_session")
@dataclass(frozen=True)
class Field:
    name: str
    type: ColumnType
    nullable: bool = True
    auto_increment: bool = False
    generated: bool = False
    inputs: tuple[str, ...] = ()
    """The columns that a generated column reads, in lower case. ODD_INPUT stands for any without a plain name."""
    by_session: Literal["", "virtual", "stored"] = ""
    """Set for a generated column whose value may depend on the session that computes it."""

    def may_read(self, name: str) -> bool:
        return self.generated and (name.lower() in self.inputs or not has_plain_name(name))


@stored_as("fields", "collation", "key_index", "foreign_keys", "ignores_foreign_keys")
@dataclass(frozen=True)
class Definition:
    """The contents of `SourceTable.definition`."""

    fields: tuple[Field, ...]
    collation: str
    """The table's default collation, which a new column gets if it names none."""
    key_index: str
    """The name of the index behind the key, in lower case."""
    foreign_keys: tuple[Constraint, ...] | None = None
    """In the order of their names. None in a definition from release 0.1.0, which did not record them."""
    ignores_foreign_keys: bool = False
    """Whether the table's engine accepts the declaration of a foreign key, and does nothing with it."""

    @staticmethod
    def of(table: SourceTable) -> "Definition":
        return Definition.parse(table.definition)

    @staticmethod
    @lru_cache(maxsize=256)
    def parse(definition: str) -> "Definition":
        document = json.loads(definition)
        fields = (from_stored(Field, each, **_nested(each)) for each in document.get("fields", ()))
        return Definition(
            tuple(fields),
            document.get("collation", ""),
            document.get("key_index", ""),
            _constraints(definition),
            document.get("ignores_foreign_keys", False),
        )

    def table(self, name: str, key: tuple[str, ...]) -> SourceTable:
        schema, fields = _schema_and_stored(self.fields)
        stored = json.dumps(_stored(self) | {"fields": fields}, default=_stored, separators=(",", ":"))
        return SourceTable(name, schema, key, stored)


@lru_cache(maxsize=1024)
def _schema_and_stored(fields: tuple[Field, ...]) -> tuple[pa.Schema, object]:
    """Databases with the same tables share these."""
    schema = pa.schema([(field.name, field.type.arrow_type) for field in fields])
    return schema, json.loads(json.dumps(fields, default=_stored))


def constraints_of(table: SourceTable) -> tuple[Constraint, ...] | None:
    """Return `Definition.foreign_keys`, at little cost."""
    return _constraints(table.definition)


@lru_cache(maxsize=2**16)
def _constraints(definition: str) -> tuple[Constraint, ...] | None:
    if (stored := json.loads(definition).get("foreign_keys")) is None:
        return None
    plain = ({name: tuple(it) if isinstance(it, list) else it for name, it in each.items()} for each in stored)
    return tuple(from_stored(Constraint, each) for each in plain)


def has_plain_name(name: str) -> bool:
    """Whether the catalog is sure to spell the column's name unchanged within an expression."""
    return bool(_PLAIN_NAME.fullmatch(name))


def _stored(part: Definition | Field | ColumnType | Constraint) -> dict[str, Any]:
    """Values that equal their defaults are left out, as are labels, of which only the digest is kept."""
    pairs = zip(dataclasses.fields(part), to_stored(part).items(), strict=True)
    return {name: value for field, (name, value) in pairs if name != "labels" and value != field.default}


def _nested(stored: dict[str, Any]) -> dict[str, Any]:
    return {"type": from_stored(ColumnType, stored["type"]), "inputs": tuple(stored.get("inputs", ()))}
