"""Tables as the server's catalog shows them. The generator keeps no model of its own, which could drift."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Column:
    name: str
    declared: str
    """The type, with its character set and collation."""
    nullable: bool = True
    generated: bool = False
    unique: bool = False
    """Part of a unique index."""


@dataclass(frozen=True)
class Reference:
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    references: tuple[Reference, ...]
    partitions: tuple[str, ...]

    @property
    def writable(self) -> list[Column]:
        return [column for column in self.columns if not column.generated]

    @property
    def loose(self) -> list[Column]:
        """The writable columns that no key ties down."""
        tied = {name for reference in self.references for name in reference.columns}
        return [column for column in self.writable if not column.unique and column.name not in tied]

    @property
    def key_columns(self) -> list[Column]:
        return [column for name in self.key for column in self.columns if column.name == name]
