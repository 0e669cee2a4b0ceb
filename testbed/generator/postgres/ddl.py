"""Postgres's DDL."""

from testbed.generator.ddl import Change, Clause, Ddl
from testbed.generator.mode import Mode
from testbed.generator.postgres.dialect import HERE
from testbed.generator.postgres.values import INTEGER_BITS, OWN_TYPES, parts
from testbed.generator.schema import Column, Table
from testbed.generator.writes import Writes

_DEFAULT_SUFFIX = "_rest"
_WIDER = {"smallint": "integer", "integer": "bigint", "real": "double precision", "character": "text"}
_NARROWER = {
    "bigint": "real",
    "text": "varchar(3)",
    "timestamp": "timestamp(0)",
    "json": "jsonb",
    "numeric": "numeric(60,1)",
}
_WITHOUT_IDENTITY = f"""
    SELECT relname FROM pg_class c WHERE {HERE} AND relreplident <> 'f' AND (
        (SELECT relreplident = 'f' FROM pg_class WHERE oid = pg_partition_root(c.oid))
        OR NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
            AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END))
    ORDER BY relname"""
_UNIQUE_CONSTRAINTS = """
    SELECT conname, contype = 'p' FROM pg_constraint WHERE conrelid = {} AND contype IN ('p', 'u') ORDER BY 1"""


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class PostgresDdl(Ddl):
    def __init__(self, writes: Writes) -> None:
        super().__init__(writes)
        for statement in OWN_TYPES:
            self.session.control(statement)

    def step(self, tables: list[Table]) -> Table:
        if not (self.dialect.mode is Mode.CHEAP and self.chance(0.4)):
            return super().step(tables)
        change = self.dice.choice([self._add_label, self._add_as_django_does])
        change(table := self.dice.choice(tables))
        return table

    def settle(self) -> None:
        for (name,) in self.session.rows(_WITHOUT_IDENTITY):
            self.session.control(f"ALTER TABLE {self.quoted(name)} REPLICA IDENTITY FULL")

    def has_foreign_keys(self) -> bool:
        return True

    def column_options(self) -> str:
        return ""

    def key_constraint(self, columns: list[str], *, only_unique: bool) -> str:
        return super().key_constraint(columns, only_unique=only_unique) + (" DEFERRABLE" if self.chance(0.08) else "")

    def generated(self, inputs: list[Column]) -> str | None:
        forms = {"text": "length({})", "bytea": "length({})"} | dict.fromkeys([*INTEGER_BITS, "int"], "{} % 7")
        usable = [
            forms[column.declared].format(self.quoted(column.name)) for column in inputs if column.declared in forms
        ]
        return f"bigint GENERATED ALWAYS AS ({self.dice.choice(usable)}) STORED" if usable else None

    def finish_creation(self, statement: str, name: str, partition_column: str | None) -> None:
        if not partition_column:
            if self.session.define(statement) and self.chance(0.5):
                self._change_identity(name)
        elif self.session.define(f"{statement} PARTITION BY RANGE ({self.quoted(partition_column)})"):
            for bounds in ("DEFAULT", "FOR VALUES FROM (0) TO (10)", "FOR VALUES FROM (10) TO (40)"):
                partition = self.quoted(self.dialect.new_name("p") + (_DEFAULT_SUFFIX if bounds == "DEFAULT" else ""))
                self.session.define(f"CREATE TABLE {partition} PARTITION OF {self.quoted(name)} {bounds}")

    def create_like(self, name: str, table: Table) -> bool:
        like = f"LIKE {self.quoted(table.name)} INCLUDING GENERATED INCLUDING INDEXES"
        return self.session.define(f"CREATE TABLE {self.quoted(name)} ({like})")

    def cheap_clauses(self) -> list[Clause]:
        return [self.add_column, self._add_filled, self._add_filled, self._constrain, self._switch_identity]

    def clauses(self) -> list[Clause]:
        adding: list[Clause] = [self.add_column, self._add_filled, self._add_volatile, self.add_generated]
        return [*adding, self.drop_column, self._widen, self._widen, self._narrow, self._retype]

    def own_changes(self) -> list[Change]:
        columns: list[Change] = [self._rename_column, self._rename_column, self._swap_columns, self._alter_amid_writes]
        columns += [self._add_as_django_does, self._add_label, self._add_and_rename_label]
        return [*columns, self._change_enum, self._rewrite, lambda table: self._change_identity(table.name)]

    def change_key(self, table: Table) -> None:
        dropped = [
            f"DROP CONSTRAINT {self.quoted(name)} CASCADE" for name, primary in self._unique(table.name) if primary
        ]
        extra = self.quoted(self.column_name(table))
        if not table.key:
            # A sequence would number the rows by their order on disk, which no seed fixes.
            self.alter(table.name, f"ADD {extra} bigint")
            rank = f"SELECT tableoid, ctid, row_number() OVER (ORDER BY r::text) FROM {self.quoted(table.name)} r"
            self.session.write(
                f"UPDATE {self.quoted(table.name)} AS target SET {extra} = ranked.number + 5000 FROM ({rank})"
                " ranked (home, place, number) WHERE (target.tableoid, target.ctid) = (ranked.home, ranked.place)"
            )
            self.alter(table.name, f"ADD PRIMARY KEY ({extra})")
        elif self.chance(0.4):
            self.alter(table.name, *dropped)
        else:
            longer = f"ADD PRIMARY KEY ({self.dialect.listed(reversed(table.key))}, {extra})"
            self.alter(table.name, *dropped, f"ADD {extra} int NOT NULL DEFAULT 7", longer)

    def maintain_partitions(self, table: Table) -> None:
        bounded = [name for name in table.partitions if not name.endswith(_DEFAULT_SUFFIX)]
        partition = self.quoted(self.dice.choice(bounded or table.partitions))
        kind = self.dice.choice(["truncate", "attach", "create", *(["drop", "detach", "replace"] if bounded else [])])
        if kind == "truncate":
            self.session.write(f"TRUNCATE {partition}")
        elif kind == "drop":
            self.session.define(f"DROP TABLE {partition}")
        elif kind == "detach":
            self.alter(table.name, f"DETACH PARTITION {partition}")
        elif kind == "attach":
            self._attach(table)
        else:
            self._create_partition(table, partition if kind == "replace" else None)

    def rename_tables(self, *pairs: tuple[str, str]) -> None:
        self._at_once(*(f"ALTER TABLE {self.quoted(old)} RENAME TO {self.quoted(new)}" for old, new in pairs))

    def drop(self, name: str) -> bool:
        return self.session.define(f"DROP TABLE {self.quoted(name)} CASCADE")

    def _at_once(self, *statements: str) -> None:
        self.session.control("BEGIN")
        self.session.control("COMMIT" if all(map(self.session.define, statements)) else "ROLLBACK")

    def _regclass(self, name: str) -> str:
        return f"{_literal(self.quoted(name))}::regclass"

    def _unique(self, name: str) -> list[tuple[str, bool]]:
        rows = self.session.rows(_UNIQUE_CONSTRAINTS.format(self._regclass(name)))
        return [(constraint, primary) for constraint, primary in rows]

    def _create_partition(self, table: Table, replaced: str | None) -> None:
        """Make a partition, perhaps with two of its own, for a new range or for that of one which is dropped."""
        low = self.dice.randrange(4, 9) * 10
        bounds = f"FOR VALUES FROM ({low}) TO ({low + 10})"
        if replaced:
            query = f"SELECT pg_get_expr(relpartbound, oid) FROM pg_class WHERE oid = {_literal(replaced)}::regclass"
            ((bounds,),) = self.session.rows(query)
            self.session.define(f"DROP TABLE {replaced}")
        name = self.quoted(self.dialect.new_name("p"))
        statements = [f"CREATE TABLE {name} PARTITION OF {self.quoted(table.name)} {bounds}"]
        if self.chance(0.4):
            ((scheme,),) = self.session.rows(f"SELECT pg_get_partkeydef({self._regclass(table.name)})")
            statements[0] += f" PARTITION BY {scheme.replace('RANGE', 'HASH', 1)}"
            for remainder in range(2):
                leaf = self.quoted(self.dialect.new_name("p"))
                statements += [
                    f"CREATE TABLE {leaf} PARTITION OF {name} FOR VALUES WITH (MODULUS 2, REMAINDER {remainder})"
                ]
        self._at_once(*statements)

    def _attach(self, table: Table) -> None:
        """A table that was filled beforehand."""
        name = self.dialect.new_name("p")
        low = self.dice.randrange(10, 30) * 1000
        ((scheme,),) = self.session.rows(f"SELECT pg_get_partkeydef({self._regclass(table.name)})")
        column = scheme.removeprefix("RANGE ")
        if self.create_like(name, table):
            self.settle()
            if loose := self.find(name):
                self.writes.insert(loose)
            self.session.write(f"UPDATE {self.quoted(name)} SET {column} = ROW({low} + abs({column} % 1000))")
            self.alter(table.name, f"ATTACH PARTITION {self.quoted(name)} FOR VALUES FROM ({low}) TO ({low + 1000})")

    def _change_identity(self, name: str) -> None:
        table = self.find(name)
        indexes = [f"USING INDEX {self.quoted(index)}" for index, _ in self._unique(name)]
        choices = ["FULL", "DEFAULT", *(indexes * 2 if table and not table.partitions else [])]
        self.alter(name, f"REPLICA IDENTITY {self.dice.choice(choices)}")

    def _to_type(self, column: Column, declared: str | None, using: str = "") -> str | None:
        name = self.quoted(column.name)
        return declared and f"ALTER {name} TYPE {declared}{using and f' USING {using.format(name)}'}"

    def _widen(self, _: Table, column: Column) -> str | None:
        name, sizes = parts(column.declared)
        if column.declared.endswith("[]"):
            return None
        if name == "numeric" and sizes:
            return self._to_type(column, f"numeric({sizes[0] + 3},{sizes[1] + self.dice.randint(0, 1)})")
        return self._to_type(column, _WIDER.get(name))

    def _narrow(self, table: Table, column: Column) -> str | None:
        narrower = _NARROWER.get(parts(column.declared)[0])
        fits = column in table.loose and not column.declared.endswith("[]")
        return self._to_type(column, narrower, f"{{}}::{narrower}") if fits else None

    def _retype(self, table: Table, column: Column) -> str | None:
        """Also to the type that it has: only the rewrite then shows that the values changed."""
        if column not in table.loose:
            return None
        declared = self.dice.choice([column.declared, self.dialect.new_type()])
        constant = self._constant(declared).replace("{", "{{").replace("}", "}}")
        return self._to_type(column, *self.dice.choice([(declared, constant), ("text", "{}::text")]))

    def _constant(self, declared: str) -> str:
        while "SELECT" in (value := self.dialect.value(declared)) or "enum_range" in value:
            if declared == "mood":
                return "enum_last(NULL::mood)"
        return value

    def _add_filled(self, table: Table, _: Column) -> str:
        declared = self.dialect.new_type()
        return f"ADD {self.quoted(self.column_name(table))} {declared} DEFAULT {self._constant(declared)}"

    def _add_volatile(self, table: Table, _: Column) -> str:
        """The default is the same for every seed, but it is volatile, and so Postgres rewrites the table."""
        return f"ADD {self.quoted(self.column_name(table))} integer DEFAULT floor(random()) + 3"

    def _add_as_django_does(self, table: Table) -> None:
        """The default lasts only until the existing rows have it."""
        name = self.quoted(self.column_name(table))
        declared = self.dialect.new_type()
        alter = f"ALTER TABLE {self.quoted(table.name)}"
        after = self.dice.choice(["DROP DEFAULT", f"SET DEFAULT {self._constant(declared)}"])
        self._at_once(
            f"{alter} ADD {name} {declared} DEFAULT {self._constant(declared)}", f"{alter} ALTER {name} {after}"
        )

    def _constrain(self, _: Table, column: Column) -> str:
        name = self.quoted(column.name)
        return self.dice.choice([f"ADD CHECK (num_nulls({name}) < 2)", f"ALTER {name} DROP NOT NULL"])

    def _switch_identity(self, table: Table, _: Column) -> str | None:
        keeps_key = table.key and not table.partitions
        return f"REPLICA IDENTITY {self.dice.choice(['FULL', 'DEFAULT'])}" if keeps_key else None

    def _rename_column(self, table: Table) -> None:
        new = self.quoted(self.column_name(table))
        self.alter(table.name, f"RENAME {self.free_name(self.dice.choice(table.columns))} TO {new}")

    def _swap_columns(self, table: Table) -> None:
        if len(table.columns) > 1:
            one, other = (self.quoted(column.name) for column in self.dice.sample(table.columns, 2))
            moves = (one, "spare"), (other, one), ("spare", other)
            self._at_once(*(f"ALTER TABLE {self.quoted(table.name)} RENAME {old} TO {new}" for old, new in moves))

    def _alter_amid_writes(self, table: Table) -> None:
        self.session.control("BEGIN")
        rejected = self.session.tally["rejected"]
        if self.writes.insert(table):
            self.alter_columns(table, self.clauses())
        fine = self.session.tally["rejected"] == rejected and self.writes.statement(self.dialect.tables())
        if not (fine and self.chance(0.8) and self.session.control("COMMIT")):
            self.session.control("ROLLBACK")

    def _change_enum(self, _: Table) -> None:
        (old,) = self.dice.choice(self.session.rows("SELECT unnest(enum_range(NULL::mood))::text"))
        old = _literal(old)
        new = _literal(self.dialect.new_name("label"))
        change = self.dice.choice([f"RENAME VALUE {old} TO {new}"] * 2 + [f"ADD VALUE {new} BEFORE {old}"])
        self.session.define(f"ALTER TYPE mood {change}")

    def _add_label(self, _: Table) -> str:
        """It comes first, so that the next writes may use it."""
        ((first,),) = self.session.rows("SELECT enum_first(NULL::mood)::text")
        new = _literal(self.dialect.new_name("label"))
        self.session.define(f"ALTER TYPE mood ADD VALUE {new} BEFORE {_literal(first)}")
        return new

    def _add_and_rename_label(self, table: Table) -> None:
        """The catalog then looks as if a label had only been added."""
        new = self._add_label(table)
        self.writes.insert(table)
        self.session.define(f"ALTER TYPE mood RENAME VALUE {new} TO {_literal(self.dialect.new_name('label'))}")

    def _rewrite(self, table: Table) -> None:
        self.session.define(f"VACUUM FULL {self.quoted(table.name)}")
