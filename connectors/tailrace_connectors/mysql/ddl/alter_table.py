"""A table's next definition, from its last one and the clauses of an ALTER TABLE alone."""

import re
from dataclasses import replace

import pyarrow as pa

from tailrace.stream.messages import SchemaChange, SourceTable
from tailrace_connectors.mysql.client.table_names import server_name
from tailrace_connectors.mysql.ddl.column_changes import ColumnChanges, NeedsReread, changed_key
from tailrace_connectors.mysql.ddl.constraints import ConstraintChanges
from tailrace_connectors.mysql.ddl.declarations import (
    CHARSET,
    Declaration,
    full_collation,
    parse_declaration,
)
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.partition_clauses import UnknownRows, repartitioned, split_off
from tailrace_connectors.mysql.schema.column_types import charset_of, modern_name
from tailrace_connectors.mysql.schema.definition import ODD_INPUT, PRIMARY, Definition, Field, has_plain_name
from tailrace_connectors.mysql.schema.tokens import GROUP, NotUnderstood, Token, Tokens, keyword, split, words

_KEY_CHANGED = "added or dropped the index of the key"
_WITHOUT_EFFECT = re.compile(
    r"(ADD (INDEX|KEY|FULLTEXT|SPATIAL|(CONSTRAINT (\S+ )?)?(UNIQUE|CHECK))|DROP CHECK|ALTER (INDEX|CHECK|CONSTRAINT)"
    r"|ORDER BY)( .*)?|(ENABLE|DISABLE) KEYS|FORCE|WITH(OUT)? VALIDATION"
)
_ADDS_FOREIGN_KEY = re.compile(r"ADD (CONSTRAINT (\S+ )?)?FOREIGN KEY ")
_NEUTRAL_OPTIONS = re.compile(
    r"ALGORITHM|LOCK|COMMENT|AUTO_INCREMENT|STATS_\w+|ROW_FORMAT|KEY_BLOCK_SIZE|AVG_ROW_LENGTH|(MAX|MIN)_ROWS|CHECKSUM"
    r"|PACK_KEYS|DELAY_KEY_WRITE|COMPRESSION|ENCRYPTION|TABLESPACE|AUTOEXTEND_SIZE"
)
_MAY_COPY_ROWS = {
    "COPY",
    "MODIFY",
    "CHANGE",
    "CONVERT",
    "FORCE",
    "ENGINE",
    "ORDER",
    "CHECK",
    "PARTITION",
    "PARTITIONING",
}


def altered(table: SourceTable, clauses: tuple[Token, ...], dialect: Dialect) -> SchemaChange:
    """Return the schema change, without any new table name. Raises NeedsReread unless the old rows carry over."""
    try:
        change = _Change(table, dialect)
        others, partitioning = split_off(clauses)
        parts = split(others)
        for clause in parts:
            verb = clause.peek()
            try:
                change.add_clause(clause, is_alone=len(parts) == 1)
            except NotUnderstood:
                raise NeedsReread(f"had a clause {keyword(verb)}, whose effect on the rows is not known") from None
        schema_change = change.result()
        for field in Definition.of(table).fields if _may_copy_rows(clauses) else ():
            if field.by_session == "stored":
                raise NeedsReread(f"may have computed the generated column {field.name} again, in its own session")
        return repartitioned(schema_change, partitioning, dialect)
    except UnknownRows as unknown:
        raise NeedsReread(str(unknown)) from None
    except NotUnderstood:
        raise NeedsReread("ran with a clause whose effect on the rows is not known") from None


def _may_copy_rows(clauses: tuple[Token, ...]) -> bool:
    return not _MAY_COPY_ROWS.isdisjoint(token.shape for token in clauses)


class _Change:
    """One ALTER TABLE. As in the server, its clauses name columns by their old names, except in `AFTER column`."""

    def __init__(self, table: SourceTable, dialect: Dialect) -> None:
        self._table = table
        self._dialect = dialect
        self._old = Definition.of(table)
        self._fields = {field.name.lower(): field for field in self._old.fields}
        self._key_index = self._old.key_index
        self._ignores_foreign_keys = self._old.ignores_foreign_keys
        self._constraints = ConstraintChanges(
            server_name(dialect.database, table.name), self._old.foreign_keys or (), lowers_names=dialect.lowers_names
        )
        self._charset = ""
        self._collation = ""
        self._converts = False
        self._touched: set[str] = set()
        self._dropped: set[str] = set()
        self._renamed: dict[str, str] = {}
        self._declared: list[tuple[str | None, Declaration]] = []
        """Each declared column with its earlier name, which is None for a new column."""
        self._given_defaults: set[str] = set()

    def add_clause(self, clause: Tokens, *, is_alone: bool) -> None:
        if _WITHOUT_EFFECT.fullmatch(clause.shape):
            return
        if self._changes_constraint(clause, is_alone=is_alone):
            return
        if clause.peek() in ("ADD", "DROP") and "PRIMARY" in words(clause.rest):
            raise NeedsReread(_KEY_CHANGED)
        if self._is_void(clause):
            return
        if clause.skip("DROP INDEX", "DROP KEY"):
            clause.skip("IF EXISTS")
            if clause.next().text.lower() in (self._old.key_index, PRIMARY):
                raise NeedsReread(_KEY_CHANGED)
        elif clause.skip("RENAME INDEX", "RENAME KEY"):
            clause.skip("IF EXISTS")
            old, new = _renaming(clause)
            self._key_index = new.lower() if old.lower() == self._old.key_index else self._key_index
        elif clause.skip("RENAME COLUMN IF EXISTS", "RENAME COLUMN"):
            old, new = _renaming(clause)
            self._renamed[self._touch(old)] = new
        elif clause.skip("RENAME TO", "RENAME AS", "RENAME =", "RENAME"):
            clause.table("")
        elif clause.skip(*_on_a_column("DROP")):
            self._dropped.add(self._touch(clause.next().text))
            clause.skip("RESTRICT", "CASCADE")
        elif clause.skip("ADD COLUMN", "ADD"):
            self._add(clause)
        elif clause.skip(*_on_a_column("CHANGE")):
            self._declare(self._touch(clause.next().text), parse_declaration(clause, self._dialect))
        elif clause.skip(*_on_a_column("MODIFY")):
            column = parse_declaration(clause, self._dialect)
            self._declare(self._touch(column.name), column)
        elif clause.skip(*_on_a_column("ALTER")):
            name = clause.next().text.lower()
            if not clause.skip("SET VISIBLE", "SET INVISIBLE"):
                clause.expect("SET DEFAULT", "DROP DEFAULT")
                self._given_defaults.add(name)
                return
        else:
            self._converts |= clause.skip("CONVERT TO")
            while clause:
                self._option(clause)
        clause.end()

    def result(self) -> SchemaChange:
        collation = full_collation(self._collation, self._charset or charset_of(self._old.collation))
        collation = collation or (self._charset and self._dialect.default_collation(self._charset))
        collation = collation or self._old.collation
        if self._converts and self._declared:
            raise NeedsReread("converted the character set while it declared columns")
        remaining = (field for name, field in self._fields.items() if name not in self._dropped)
        changes = ColumnChanges(
            self._table.key, remaining, collation, self._dialect, is_primary=self._old.key_index == PRIMARY
        )
        columns = self._columns(changes)
        for old, field in columns:
            if not old and field.name.lower() in self._given_defaults:
                raise NeedsReread(f"added the column {field.name}, and set its default in another clause")
        kept = {field.name: self._fields[old].name for old, field in columns if old}
        new_names = {old: new for new, old in kept.items()}
        for name in set(self._table.key) - new_names.keys():
            raise changed_key(name)
        if not kept or len({field.name.lower() for _, field in columns}) < len(columns):
            raise NotUnderstood
        fields = (_following(field, new_names) if self._dialect.is_mariadb else field for _, field in columns)
        definition = Definition(tuple(fields), collation, self._key_index)
        if self._old.foreign_keys is not None:
            constraints = () if self._ignores_foreign_keys else self._constraints.result(new_names)
            definition = replace(definition, foreign_keys=constraints, ignores_foreign_keys=self._ignores_foreign_keys)
        key = tuple(new_names[name] for name in self._table.key)
        defaults = pa.record_batch(changes.defaults) if changes.defaults else None
        return SchemaChange(self._table, definition.table(self._table.name, key), kept, defaults=defaults)

    def _changes_constraint(self, clause: Tokens, *, is_alone: bool) -> bool:
        """Take in a clause that adds a foreign key, or that drops one or any other constraint."""
        if clause.skip("DROP FOREIGN KEY IF EXISTS", "DROP FOREIGN KEY"):
            self._constraints.drop(clause.next().text)
        elif clause.skip("DROP CONSTRAINT IF EXISTS", "DROP CONSTRAINT"):
            name = clause.next().text.lower()
            if not self._constraints.has(name) and name in (self._old.key_index, PRIMARY):
                raise NeedsReread(_KEY_CHANGED)
            if self._constraints.has(name) and self._dialect.is_mariadb and not is_alone:
                raise NeedsReread("ran DROP CONSTRAINT on a foreign key, which MariaDB keeps if it copies the table")
            self._constraints.drop(name)
        elif _ADDS_FOREIGN_KEY.match(clause.shape):
            clause.next()
            self._constraints.add_declared(clause, is_mariadb=self._dialect.is_mariadb)
        else:
            return False
        clause.end()
        return True

    def _is_void(self, clause: Tokens) -> bool:
        """Whether it is MariaDB's IF EXISTS for a column that the table did not have."""
        ahead = Tokens(clause.rest)
        ahead.next()
        return ahead.skip("COLUMN IF EXISTS", "IF EXISTS") and ahead.next().text.lower() not in self._fields

    def _touch(self, name: str) -> str:
        if name.lower() not in self._fields.keys() - self._touched:
            raise NotUnderstood
        self._touched.add(name.lower())
        return name.lower()

    def _add(self, clause: Tokens) -> None:
        only_if_new = clause.skip("IF NOT EXISTS")
        for part in split(clause.next().inner) if clause.peek() == GROUP else [clause]:
            if _ADDS_FOREIGN_KEY.match(f"ADD {part.shape}"):
                self._constraints.add_declared(part, is_mariadb=self._dialect.is_mariadb)
            elif not _WITHOUT_EFFECT.fullmatch(f"ADD {part.shape}"):
                column = parse_declaration(part, self._dialect)
                taken = {*self._fields, *(other.name.lower() for _, other in self._declared)}
                if not (only_if_new and column.name.lower() in taken):
                    self._declare(None, column)

    def _declare(self, earlier: str | None, column: Declaration) -> None:
        self._declared.append((earlier, column))
        if column.reference and self._dialect.has_inline_references:
            if earlier:
                raise NotUnderstood
            self._constraints.add(column.constraint_name, (column.name,), column.reference)

    def _option(self, clause: Tokens) -> None:
        clause.skip("DEFAULT")
        option = "CHARSET" if clause.skip(*CHARSET) else clause.next().shape
        clause.skip("=")
        value = clause.next().text.lower()
        if option == "CHARSET" and value != "default":
            self._charset = modern_name(value)
        elif option == "COLLATE" and value != "default":
            self._collation = modern_name(value)
        elif option == "ENGINE":
            if value != "innodb":
                raise NeedsReread("named an engine other than InnoDB")
            self._ignores_foreign_keys = False
        elif not _NEUTRAL_OPTIONS.fullmatch(option):
            raise NotUnderstood

    def _columns(self, changes: ColumnChanges) -> list[tuple[str | None, Field]]:
        """Return the columns in their new order, each with its earlier name."""
        redeclared = {old: changes.redeclared(self._fields[old], column) for old, column in self._declared if old}
        columns: list[tuple[str | None, Field]] = []
        for old, field in self._fields.items():
            if old not in self._dropped:
                field = changes.converted(field) if self._converts else field
                columns.append((old, redeclared.get(old) or replace(field, name=self._renamed.get(old, field.name))))
        for earlier, column in self._declared:
            entry = (earlier, redeclared[earlier] if earlier else changes.added(column))
            if not earlier:
                columns.append(entry)
            if column.first or column.after is not None:
                columns.remove(entry)
                columns.insert(_place_after(column.after, [field for _, field in columns]), entry)
        return columns


def _following(field: Field, new_names: dict[str, str]) -> Field:
    """Follow renamed inputs of a generated column. MariaDB renames them in its expression, where MySQL refuses."""
    odd = {ODD_INPUT}.intersection(field.inputs)
    for old, new in new_names.items() if odd else ():
        if has_plain_name(new) and not has_plain_name(old):
            raise NeedsReread(f"renamed the column {old}, from which {field.name} may be generated")
    names = (new for old, new in new_names.items() if has_plain_name(old) and old.lower() in field.inputs)
    inputs = odd | {name.lower() if has_plain_name(name) else ODD_INPUT for name in names}
    return replace(field, inputs=tuple(sorted(inputs)))


def _on_a_column(verb: str) -> list[str]:
    return [f"{verb} {rest}" for rest in ("COLUMN IF EXISTS", "COLUMN", "IF EXISTS", "")]


def _renaming(clause: Tokens) -> tuple[str, str]:
    old = clause.next().text
    clause.expect("TO")
    return old, clause.next().text


def _place_after(name: str | None, fields: list[Field]) -> int:
    if name is None:
        return 0
    names = [field.name.lower() for field in fields]
    if name.lower() not in names:
        raise NotUnderstood
    return names.index(name.lower()) + 1
