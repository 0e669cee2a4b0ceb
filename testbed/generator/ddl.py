"""Random tables, and random changes to them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from testbed.generator.mode import Mode
from testbed.generator.schema import Column, Table
from testbed.generator.writes import Writes

MAX_TABLES = 4
Clause = Callable[[Table, Column], str | None]
"""Part of an ALTER TABLE, or None if there is none for this column."""
Change = Callable[[Table], object]
_ACTIONS = ("CASCADE", "CASCADE", "SET NULL")


class Ddl(ABC):
    def __init__(self, writes: Writes) -> None:
        self.writes = writes
        self.dialect = writes.dialect
        self.dice = writes.dice
        self.session = writes.session
        self.quoted = self.dialect.quoted
        self.chance = self.dialect.chance
        self._freed_names: list[str] = []
        self.freed_by_step: set[str] = set()
        """The names of the columns that the last step may have dropped or renamed."""

    def step(self, tables: list[Table]) -> Table:
        """Return the table that it chose."""
        self.freed_by_step = set()
        table = self.dice.choice(tables)
        if self.dialect.mode is Mode.CHEAP:
            self.alter_columns(table, self.cheap_clauses())
        elif table.partitions and self.chance(0.5):
            self.maintain_partitions(table)
        elif self.chance(0.45):
            self.alter_columns(table, self.clauses())
        else:
            changes = [self.change_key, self.rename, self.swap, self.recreate, self.cut_over, *self.own_changes()]
            self.dice.choice([*changes, self.change_key, self._create_or_drop])(table)
        self.settle()
        return table

    def create(self, name: str | None = None) -> None:
        name = name or self.dialect.new_name("t")
        shape = self.dice.choice(["primary"] * 4 + ["composite"] * 2 + ["unique", "none", "none", "partitioned"])
        types = [self.dice.choice(self.dialect.key_types) for _ in range({"composite": 2, "none": 0}.get(shape, 1))]
        key = [Column(self.dialect.new_name("k"), "int" if shape == "partitioned" else kind) for kind in types]
        rest = [Column(self.dialect.new_name("c"), self.dialect.new_type()) for _ in range(self.dice.randint(2, 7))]
        columns = [f"{self.quoted(column.name)} {column.declared} NOT NULL" for column in key]
        columns += [f"{self.quoted(column.name)} {column.declared}{self.column_options()}" for column in rest]
        if self.chance(0.25) and (generated := self.generated([*key, *rest])):
            columns.append(f"{self.quoted(self.dialect.new_name('g'))} {generated}")
        constraints = (
            [self.key_constraint([column.name for column in key], only_unique=shape == "unique")] if key else []
        )
        if shape != "partitioned" and self.has_foreign_keys() and self.chance(0.6):
            self._add_foreign_key(name, key if shape != "unique" else [], columns, constraints)
        self.dice.shuffle(columns)
        statement = f"CREATE TABLE {self.quoted(name)} ({', '.join(columns + constraints)})"
        self.finish_creation(statement, name, key[0].name if shape == "partitioned" else None)
        self.settle()
        if table := self.find(name):
            self.writes.insert(table, most=12)
            self.writes.insert(table)

    def find(self, name: str) -> Table | None:
        return next((table for table in self.dialect.tables() if table.name == name), None)

    def alter(self, name: str, *clauses: str) -> bool:
        gap = self.dice.choice([" "] * 4 + [" /* DROP COLUMN x, */ ", " -- it's a RENAME\n "])
        return self.session.define(f"ALTER TABLE{gap}{self.quoted(name)}{gap}{f',{gap}'.join(clauses)}")

    def alter_columns(self, table: Table, kinds: list[Clause]) -> None:
        columns = self.dice.sample(table.columns, len(table.columns))
        made = (self.dice.choice(kinds)(table, column) for column in columns)
        wanted = self.dice.choice([1, 1, 2, 3])
        if clauses := [clause for _, clause in zip(range(wanted), filter(None, made), strict=False)]:
            self.alter(table.name, *clauses)

    def column_name(self, table: Table) -> str:
        """Now and then one that another column had, whose values must not come back."""
        taken = {column.name for column in table.columns}
        if (free := [name for name in self._freed_names if name not in taken]) and self.chance(0.6):
            self._freed_names.remove(free[-1])
            return free[-1]
        return self.dialect.new_name("c")

    def free_name(self, column: Column) -> str:
        self.freed_by_step.add(column.name)
        if column.name not in self._freed_names:
            self._freed_names.append(column.name)
        return self.quoted(column.name)

    def add_column(self, table: Table, _: Column) -> str:
        return f"ADD COLUMN {self.quoted(self.column_name(table))} {self.dialect.new_type()}"

    def add_generated(self, table: Table, column: Column) -> str | None:
        generated = None if column.generated else self.generated([column])
        return generated and f"ADD COLUMN {self.quoted(self.column_name(table))} {generated}"

    def drop_column(self, table: Table, column: Column) -> str | None:
        droppable = (column in table.loose and column != table.writable[0]) or column.generated
        return f"DROP COLUMN {self.free_name(column)}" if droppable else None

    def rename(self, table: Table) -> None:
        self.rename_tables((table.name, self.dialect.new_name("t")))
        if self.chance(0.3) and len(self.dialect.tables()) < MAX_TABLES:
            self.create(table.name)

    def swap(self, table: Table) -> None:
        if others := [other.name for other in self.dialect.tables() if other.name != table.name]:
            other = self.dice.choice(others)
            spare = self.dialect.new_name("t")
            self.rename_tables((table.name, spare), (other, table.name), (spare, other))

    def recreate(self, table: Table) -> None:
        if self.drop(table.name):
            self.create(table.name)

    def cut_over(self, table: Table) -> None:
        """As gh-ost does: fill an altered copy, and give it the table's name."""
        ghost = f"_{self.dialect.new_name('t')}_gho"
        old = f"_{self.dialect.new_name('t')}_del"
        if not self.create_like(ghost, table):
            return
        self.alter(ghost, self.add_column(table, table.columns[0]))
        self.settle()
        names = self.dialect.listed(column.name for column in table.writable)
        self.session.write(f"INSERT INTO {self.quoted(ghost)} ({names}) SELECT {names} FROM {self.quoted(table.name)}")
        self.rename_tables((table.name, old), (ghost, table.name))
        if len(self.dialect.tables()) > MAX_TABLES or self.chance(0.7):
            self.drop(old)

    def _create_or_drop(self, table: Table) -> None:
        if len(self.dialect.tables()) < self.dice.randint(2, MAX_TABLES):
            self.create()
        else:
            self.drop(table.name)

    def _add_foreign_key(self, name: str, key: list[Column], columns: list[str], constraints: list[str]) -> None:
        parents = [(table.name, table.key_columns) for table in self.dialect.tables() if not table.partitions]
        parents = [
            (parent, parts)
            for parent, parts in [*parents, *parents[-1:], (name, key)]
            if parts and all("int" in part.declared or "char" in part.declared for part in parts)
        ]
        if not parents:
            return
        parent, parts = self.dice.choice(parents)
        own = [self.dialect.new_name("f") for _ in parts]
        columns += [f"{self.quoted(child)} {part.declared}" for child, part in zip(own, parts, strict=True)]
        constraints.append(
            f"FOREIGN KEY ({self.dialect.listed(own)})"
            f" REFERENCES {self.quoted(parent)} ({self.dialect.listed(part.name for part in parts)})"
            f" ON DELETE {self.dice.choice(_ACTIONS)} ON UPDATE {self.dice.choice(_ACTIONS)}"
        )

    def key_constraint(self, columns: list[str], *, only_unique: bool) -> str:
        return f"{'UNIQUE' if only_unique else 'PRIMARY KEY'} ({self.dialect.listed(columns)})"

    @abstractmethod
    def settle(self) -> None:
        """Do what a user must do for every table to be mirrored."""

    @abstractmethod
    def has_foreign_keys(self) -> bool: ...

    @abstractmethod
    def column_options(self) -> str: ...

    @abstractmethod
    def generated(self, inputs: list[Column]) -> str | None:
        """The definition of a column that is computed from one of these."""

    @abstractmethod
    def finish_creation(self, statement: str, name: str, partition_column: str | None) -> None: ...

    @abstractmethod
    def create_like(self, name: str, table: Table) -> bool: ...

    @abstractmethod
    def cheap_clauses(self) -> list[Clause]:
        """Those that must never cause a re-read."""

    @abstractmethod
    def clauses(self) -> list[Clause]: ...

    @abstractmethod
    def own_changes(self) -> list[Change]: ...

    @abstractmethod
    def change_key(self, table: Table) -> None: ...

    @abstractmethod
    def maintain_partitions(self, table: Table) -> None: ...

    @abstractmethod
    def rename_tables(self, *pairs: tuple[str, str]) -> None:
        """All at once."""

    @abstractmethod
    def drop(self, name: str) -> bool: ...
