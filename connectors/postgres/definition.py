"""What is remembered of a table, to notice the changes that Postgres does not log."""

import hashlib
import json
from collections.abc import Iterable
from typing import NamedTuple, Self

from pydantic import BaseModel

from tailrace.changes import SourceTable


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


class LoggedColumn(NamedTuple):
    """A column as pgoutput's Relation message has it."""

    name: str
    type: int
    modifier: int
    in_identity: bool


def shape(full_identity: bool, columns: Iterable[LoggedColumn]) -> str:
    return digest([full_identity, *columns])


class Column(NamedTuple):
    number: int
    name: str
    type: int
    modifier: int
    type_version: str


class Generated(NamedTuple):
    """A generated column that pgoutput leaves out."""

    name: str
    inputs: tuple[str, ...]
    query: str
    """Takes an array of printed values for each input, then their count; gives the column's values in order."""


class Leaf(NamedTuple):
    """A plain table, or one partition."""

    oid: int
    shape: str
    attachment: str
    membership: str | None
    file: int
    columns_version: str


class Definition(BaseModel, frozen=True):
    oid: int
    columns: tuple[Column, ...]
    generated: tuple[Generated, ...]
    printed_arrays: tuple[str, ...]
    """Array columns that are kept as strings, because they once held more than a plain list."""
    key: tuple[str, ...]
    key_order: str = ""
    """Of the key's index, by which a scan's cursor goes."""
    full_identity: bool
    key_constraint: int | None
    """Only with a full identity, where the log does not show that the primary key was away for a while."""
    leaves: tuple[Leaf, ...]

    @classmethod
    def of(cls, table: SourceTable) -> Self:
        return cls.model_validate_json(table.definition)

    def continues(self, earlier: Self) -> bool:
        """Whether the log shows everything that happened to the rows since `earlier`.

        ALTER COLUMN ... TYPE changes both a table's file and its column's catalog row. TRUNCATE and VACUUM FULL
        change only the first; a new default or NOT NULL only the second.
        """
        return self._lasting() == earlier._lasting() and all(
            now.file == then.file or now.columns_version == then.columns_version
            for now, then in zip(self.leaves, earlier.leaves, strict=True)
        )

    def _lasting(self) -> Self:
        leaves = tuple(leaf._replace(file=0, columns_version="") for leaf in self.leaves)
        return self.model_copy(update={"leaves": leaves})
