"""Whether the rows carry over when ALTER TABLE adds a column, or declares one again."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from tailrace_connectors.mysql.ddl.declarations import Declaration, text_for
from tailrace_connectors.mysql.ddl.defaults import initial_value
from tailrace_connectors.mysql.ddl.dialect import Dialect
from tailrace_connectors.mysql.ddl.widening import computes_alike, widens
from tailrace_connectors.mysql.schema.column_types import LABELLED, TEXT_BYTES, charset_of
from tailrace_connectors.mysql.schema.definition import Field
from tailrace_connectors.mysql.schema.tokens import NotUnderstood


class NeedsReread(Exception):
    """The table must be re-read. The message says why, and quotes only keywords and names from the statement."""

    def __init__(self, what: str) -> None:
        super().__init__(f"ALTER TABLE {what}")


def changed_key(column: str) -> NeedsReread:
    return NeedsReread(f"changed the key at the column {column}")


class ColumnChanges:
    def __init__(
        self, key: tuple[str, ...], remaining: Iterable[Field], collation: str, dialect: Dialect, *, is_primary: bool
    ) -> None:
        """`remaining` has the earlier columns that are not dropped, and `collation` is the table's new default."""
        self._key = key
        self._key_is_primary = is_primary
        self._remaining = list(remaining)
        self._collation = collation
        self._dialect = dialect
        self.defaults: dict[str, pa.Array] = {}
        """The value of each added column in the existing rows, unless it is NULL."""

    def added(self, column: Declaration) -> Field:
        field = column.field(self._collation, self._dialect)
        if field.generated:
            raise NeedsReread(f"added the generated column {field.name}")
        # The server finds an index's columns by name, so a new one can take the place of one that is renamed.
        if column.primary or column.name.lower() in map(str.lower, self._key):
            raise changed_key(field.name)
        if field.auto_increment:
            raise NeedsReread(f"added the AUTO_INCREMENT column {field.name}")
        if field.type.arrow_type is None:
            raise NeedsReread(f"added the column {field.name}, whose type is not known")
        try:
            value = initial_value(field, column.default, self._dialect)
        except NotUnderstood:
            raise NeedsReread(f"added the column {field.name}, whose default is not known to be a constant") from None
        if not value.null_count:
            self.defaults[field.name] = value
        return field

    def redeclared(self, old: Field, column: Declaration) -> Field:
        new = column.field(self._collation, self._dialect)
        if old.name in self._key and self._key_is_primary:
            new = replace(new, nullable=False)
        if column.primary or (old.name in self._key and new.nullable):
            raise changed_key(old.name)
        # A strict mode refuses the statement if there is a NULL, but a TIMESTAMP may get the current time instead.
        if old.nullable and not new.nullable and (new.type.base == "timestamp" or not self._dialect.is_strict):
            raise NeedsReread(f"made the column {old.name} NOT NULL, which may have replaced its NULLs")
        if new.auto_increment and (old.nullable or not old.auto_increment):
            raise NeedsReread(f"made the column {old.name} AUTO_INCREMENT, which numbers its zeros")
        self._check_retyping(old, new)
        return new

    def converted(self, old: Field) -> Field:
        """Return the column as CONVERT TO CHARACTER SET leaves it."""
        kind = old.type
        collation = self._collation
        if kind.collation in ("", "binary", collation):
            return old
        base = kind.base
        if base in LABELLED:
            raise NeedsReread(f"converted the character set of the ENUM or SET column {old.name}")
        if base in TEXT_BYTES and kind.charset != charset_of(collation):
            characters = TEXT_BYTES[base] // self._dialect.max_bytes(kind.charset)
            base = text_for(characters * self._dialect.max_bytes(charset_of(collation)))
        new = replace(old, type=replace(kind, base=base, collation=collation))
        self._check_retyping(old, new)
        return new

    def _check_retyping(self, old: Field, new: Field) -> None:
        is_input = any(field.may_read(old.name) for field in self._remaining)
        if old.generated or new.generated or (is_input and not computes_alike(old.type, new.type)):
            raise NeedsReread(f"redeclared the column {old.name}, which is generated or from which another is")
        if not widens(old.type, new.type, self._dialect):
            is_converted = old.type.charset != new.type.charset and old.type.base == new.type.base
            what = "character set" if is_converted else "type"
            raise NeedsReread(f"gave the column {old.name} a {what} that may not keep every value")
        if old.name in self._key and old.type.collation != new.type.collation:
            raise NeedsReread(f"changed the collation of the key's column {old.name}, and so the order of the rows")
