"""MySQL's DDL."""

import re
from dataclasses import astuple

from testbed.generator.ddl import Change, Clause, Ddl
from testbed.generator.mysql.values import INTEGER_BITS, TEXT_BY_CHARSET, labels, parts
from testbed.generator.schema import Column, Table

_WIDER = {"float": "double", "tinytext": "text", "text": "mediumtext", "blob": "longblob"}
_NARROWER = {"double": "float", "datetime": "date", "timestamp": "datetime", "time": "time", "binary": "binary(9)"}
_CONSTANTS = (
    "tinyint NOT NULL DEFAULT FALSE",
    "bigint unsigned DEFAULT '18446744073709551615'",
    "int NOT NULL",
    "decimal(7,2) DEFAULT -1.005",
    "double DEFAULT 1.5e-7",
    "varchar(20) CHARACTER SET utf8mb4 NOT NULL DEFAULT 'é''s'",
    "binary(4) DEFAULT x'ff00'",
    "enum('a','b') NOT NULL",
    "date DEFAULT '2024-02-29'",
    "datetime(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6)",
    "timestamp NULL DEFAULT '2001-02-03 04:05:06'",
)
_RULES = ("CASCADE", "CASCADE", "SET NULL", "RESTRICT")
_RANGES = (
    "PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (40), PARTITION p2 VALUES LESS THAN (MAXVALUE)"
)


class MySQLDdl(Ddl):
    def settle(self) -> None:
        """Any table can be mirrored as it is."""

    def has_foreign_keys(self) -> bool:
        return self.dialect.mode.may_reread

    def column_options(self) -> str:
        return " INVISIBLE" if self.chance(0.07) else ""

    def generated(self, inputs: list[Column]) -> str | None:
        source = self.quoted(self.dice.choice(inputs).name)
        return f"bigint AS (LENGTH({source}) * 3) {self.dice.choice(['VIRTUAL', 'STORED'])}"

    def finish_creation(self, statement: str, name: str, partition_column: str | None) -> None:
        if partition_column:
            column = self.quoted(partition_column)
            ranges = [f"{method} ({column}) ({_RANGES})" for method in ("RANGE", "RANGE COLUMNS")]
            scheme = self.dice.choice([*ranges, f"HASH ({column}) PARTITIONS 3"])
            statement += f" /*!50100 PARTITION BY {scheme} */"
        elif self.dialect.mode.may_reread and "FOREIGN KEY" not in statement and self.chance(0.08):
            statement += " ENGINE = MyISAM"
        self.session.define(statement)

    def create_like(self, name: str, table: Table) -> bool:
        return self.session.define(f"CREATE TABLE {self.quoted(name)} LIKE {self.quoted(table.name)}")

    def alter(self, name: str, *clauses: str) -> bool:
        *others, last = clauses
        forms = ["{}"] * 5 + ["/*!80000 {} */", "{} /*!99999 , DROP PRIMARY KEY */", "{} # , DROP PRIMARY KEY\n"]
        return super().alter(name, *others, self.dice.choice(forms).format(last))

    def cheap_clauses(self) -> list[Clause]:
        routine = [self._add_constant, self._add_label]
        return [self.add_column, self.drop_column, self._rename_column, *[self._widen] * 2, *routine]

    def clauses(self) -> list[Clause]:
        costly = [self._add_filled, self.add_generated, self._reorder, self._narrow, self._retype, self._relabel]
        return [*self.cheap_clauses(), *costly, self._forbid_null]

    def own_changes(self) -> list[Change]:
        return [self._swap_columns, self._change_whole_table, self._change_foreign_key, self._change_default]

    def add_column(self, table: Table, neighbour: Column) -> str:
        place = self.dice.choice(["", "", " FIRST", f" AFTER {self.quoted(table.writable[0].name)}"])
        return super().add_column(table, neighbour) + self.column_options() + place

    def change_key(self, table: Table) -> None:
        dropped = ["DROP PRIMARY KEY"] if table.key else []
        extra = self.quoted(self.column_name(table))
        choices = [[*dropped, f"ADD {extra} bigint NOT NULL AUTO_INCREMENT PRIMARY KEY"]]
        if table.key:
            longer = f"ADD PRIMARY KEY ({self.dialect.listed(reversed(table.key))}, {extra})"
            choices += [dropped, [*dropped, f"ADD {extra} int NOT NULL DEFAULT 7", longer]]
            choices += [[*dropped, f"ADD {self.key_constraint(list(table.key), only_unique=True)}"]]
        self.alter(table.name, *self.dice.choice(choices))

    def maintain_partitions(self, table: Table) -> None:
        partition = self.dice.choice(table.partitions)
        spare = self.dialect.new_name("t")
        if self.chance(0.3) and self.create_like(spare, table):
            self.alter(spare, "REMOVE PARTITIONING")
            self.alter(table.name, f"EXCHANGE PARTITION {partition} WITH TABLE {self.quoted(spare)}")
            return
        merged = (
            f"{', '.join(table.partitions[-2:])} INTO (PARTITION {table.partitions[-1]} VALUES LESS THAN (MAXVALUE))"
        )
        clauses = [f"TRUNCATE PARTITION {partition}"] * 2 + [f"DROP PARTITION {table.partitions[0]}"] * 2
        clauses += [f"REORGANIZE PARTITION {merged}", "COALESCE PARTITION 1", "REMOVE PARTITIONING"]
        last = table.partitions[-1]
        bound = self.dice.randrange(41, 99)
        split = f"PARTITION p{bound} VALUES LESS THAN ({bound}), PARTITION {last} VALUES LESS THAN (MAXVALUE)"
        clauses += [f"REORGANIZE PARTITION {last} INTO ({split})"] * 2
        self.alter(table.name, self.dice.choice(clauses))

    def rename_tables(self, *pairs: tuple[str, str]) -> None:
        if len(pairs) == 1 and self.chance(0.5):
            self.alter(pairs[0][0], f"RENAME TO {self.quoted(pairs[0][1])}")
        else:
            moves = ", ".join(f"{self.quoted(old)} TO {self.quoted(new)}" for old, new in pairs)
            self.session.define(f"rename /* gh-ost */ table {moves}")

    def drop(self, name: str) -> bool:
        return self.session.define(f"DROP TABLE {self.dice.choice(['', 'IF EXISTS '])}{self.quoted(name)}")

    def _modify(self, column: Column, declared: str, place: str = "") -> str | None:
        name = self.quoted(column.name)
        verb = self.dice.choice([f"MODIFY {name}", f"MODIFY COLUMN {name}", f"CHANGE {name} {name}"])
        return None if column.generated else f"{verb} {declared}{'' if column.nullable else ' NOT NULL'}{place}"

    def _resize(self, column: Column, head: str | None) -> str | None:
        """Keeps the sign and the character set."""
        return head and self._modify(column, re.sub(r"^\w+(\([\d,]+\))?", head, column.declared))

    def _rename_column(self, table: Table, column: Column) -> str:
        new = self.quoted(self.column_name(table))
        if column.generated or self.chance(0.5):
            return f"RENAME COLUMN {self.free_name(column)} TO {new}"
        return f"CHANGE {self.free_name(column)} {new} {column.declared}{'' if column.nullable else ' NOT NULL'}"

    def _widen(self, _: Table, column: Column) -> str | None:
        name, sizes = parts(column.declared)
        if wider := [other for other, bits in INTEGER_BITS.items() if bits > INTEGER_BITS.get(name, 64)]:
            return self._resize(column, self.dice.choice(wider))
        if name in ("varchar", "varbinary"):
            return self._resize(column, f"{name}({sizes[0] + 60})")
        if name == "decimal" and sizes[0] <= 35:
            return self._resize(column, f"decimal({sizes[0] + 3},{sizes[1] + 1})")
        return self._resize(column, _WIDER.get(name))

    def _narrow(self, table: Table, column: Column) -> str | None:
        name, sizes = parts(column.declared)
        if column not in table.loose:
            return None
        if name == "decimal":
            return self._resize(column, f"decimal({sizes[0]},{sizes[1] // 2})")
        if re.search("char|text", name):
            return self._resize(column, self.dice.choice(["varchar(5)", "char(30)"]))
        return self._resize(column, "smallint" if name in INTEGER_BITS else _NARROWER.get(name))

    def _retype(self, table: Table, column: Column) -> str | None:
        if column in table.loose:
            return self._modify(column, self.dice.choice([self.dialect.new_type(), "longtext", "longblob"]))
        return self._modify(column, "varchar(30)") if "int" in column.declared else None

    def _relabel(self, _: Table, column: Column) -> str | None:
        if not (old := labels(column.declared)):
            return None
        new = self.dice.choice([[*old, f"n{len(old)}"], old[::-1], [label.swapcase() for label in old]])
        listed = ",".join(f"'{label}'" for label in new)
        return self._modify(column, re.sub(r"\(.*\)", f"({listed})", column.declared))

    def _reorder(self, table: Table, column: Column) -> str | None:
        other = self.dice.choice(table.columns)
        return self._modify(
            column, column.declared, " FIRST" if other == column else f" AFTER {self.quoted(other.name)}"
        )

    def _forbid_null(self, table: Table, column: Column) -> str | None:
        return f"MODIFY {self.quoted(column.name)} {column.declared} NOT NULL" if column in table.loose else None

    def _add_filled(self, table: Table, _: Column) -> str:
        declared = self.dialect.new_type()
        default = self.dialect.value(declared)
        if "(" in default or re.search("text|blob|json", declared):
            default = f"({default})"
        filling = self.dice.choice([f"DEFAULT {default}", f"NOT NULL DEFAULT {default}", "NOT NULL"])
        return f"ADD {self.quoted(self.column_name(table))} {declared} {filling}"

    def _add_constant(self, table: Table, _: Column) -> str:
        return f"ADD {self.quoted(self.column_name(table))} {self.dice.choice(_CONSTANTS)}"

    def _add_label(self, _: Table, column: Column) -> str | None:
        if not (new := labels(column.declared)):
            return None
        new.insert(self.dice.randint(0, len(new)), f"l{self.dice.getrandbits(32):x}")
        listed = ",".join(f"'{label}'" for label in new)
        return self._modify(column, re.sub(r"\(.*\)", f"({listed})", column.declared))

    def _change_default(self, table: Table) -> None:
        if table.loose:
            column = self.dice.choice(table.loose)
            change = self.dice.choice(["DROP DEFAULT", f"SET DEFAULT {self.dialect.value(column.declared)}"])
            self.alter(table.name, f"ALTER {self.quoted(column.name)} {change}")

    def _change_foreign_key(self, table: Table) -> None:
        """Drop one, and perhaps add it again with other rules."""
        tables = [table, *self.dialect.tables()]
        if not (child := next((each for each in tables if each.references), None)):
            return
        names = self.session.rows(
            "SELECT table_name, constraint_name FROM information_schema.referential_constraints"
            " WHERE constraint_schema = DATABASE() ORDER BY 2"
        )
        name = next(name for owner, name in names if owner == child.name)
        own, parent, referenced = astuple(child.references[0])
        self.alter(child.name, f"DROP FOREIGN KEY {self.quoted(name)}")
        if self.chance(0.7):
            self.alter(
                child.name,
                f"ADD FOREIGN KEY ({self.dialect.listed(own)})"
                f" REFERENCES {self.quoted(parent)} ({self.dialect.listed(referenced)})"
                f" ON DELETE {self.dice.choice(_RULES)} ON UPDATE {self.dice.choice(_RULES)}",
            )

    def _swap_columns(self, table: Table) -> None:
        if len(table.columns) > 1:
            one, other = (self.quoted(column.name) for column in self.dice.sample(table.columns, 2))
            self.alter(table.name, f"RENAME COLUMN {one} TO {other}", f"RENAME COLUMN {other} TO {one}")

    def _change_whole_table(self, table: Table) -> None:
        charset = self.dice.choice(list(TEXT_BY_CHARSET))
        clauses = [f"CONVERT TO CHARACTER SET {charset}", "FORCE", "ENGINE = InnoDB", "COMMENT = 'DROP COLUMN x'"]
        self.alter(table.name, self.dice.choice(clauses))
