"""Which rows each partition of a table holds, as the catalog or a statement defines it.

Only RANGE and LIST are understood, by columns or by one of the usual functions of a date. For any other table there is
no scheme, and a statement that removes rows with a partition has the table re-read.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, tzinfo
from typing import Final, NamedTuple, Self, cast, get_args

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from tailrace.stream.conditions import Among, Condition, Function, Not, Term, Unknown, all_of, any_of, below
from tailrace.stream.messages import Partitioning, SourceTable
from tailrace_connectors.mysql.client.session import Session, text_of
from tailrace_connectors.mysql.schema.definition import Definition, Field
from tailrace_connectors.mysql.schema.foreign_keys import Name
from tailrace_connectors.mysql.schema.scope import Scope
from tailrace_connectors.mysql.schema.tokens import GROUP, STRING, NotUnderstood, Token, Tokens, split, tokenize

Values = tuple[str | None, ...]
_INTEGERS: Final = ("tinyint", "smallint", "mediumint", "int", "bigint", "year")
_DATES: Final = ("date", "datetime")
_TEXTS: Final = ("char", "varchar")
_MOMENT: Final = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?")
_DAYS_OF_YEAR_ZERO: Final = 365
_DAY_SECONDS: Final = 86_400


class CatalogPartition(NamedTuple):
    """A row of information_schema.partitions."""

    name: str
    method: str
    expression: str
    description: str


class KeyPart(msgspec.Struct, frozen=True, array_like=True):
    column: str
    function: Function
    kind: str
    """What its bounds are: `integer`, `unsigned` of 64 bits, `date`, `datetime` or `text`."""
    is_temporal: bool


class Partition(msgspec.Struct, frozen=True, array_like=True):
    name: str
    """In lower case."""
    bounds: tuple[Values, ...] | None
    """The listed values, or the one upper bound as far as its first MAXVALUE. None if they were not understood."""


class Scheme(msgspec.Struct, frozen=True, array_like=True):
    """The contents of `Partitioning.bounds`. Its fields are stored by position."""

    is_list: bool
    key: tuple[KeyPart, ...]
    partitions: tuple[Partition, ...] = ()
    unvalidated: tuple[str, ...] = ()
    """The partitions that may hold rows outside their bounds. While there are any, no row is found by its bounds."""

    @classmethod
    def of(cls, table: SourceTable) -> Self | None:
        bounds = table.partitioning and table.partitioning.bounds
        return msgspec.json.decode(bounds, type=cls) if bounds else None

    @classmethod
    def parse(cls, method: str, expression: Sequence[Token], table: SourceTable) -> Self:
        """Return a scheme that has no partitions yet, or raise NotUnderstood."""
        if method not in ("RANGE", "RANGE COLUMNS", "LIST", "LIST COLUMNS"):
            raise NotUnderstood
        fields = {field.name.lower(): field for field in Definition.of(table).fields}
        scheme = cls(method.startswith("LIST"), tuple(_key_part(part, fields) for part in split(expression)))
        if not scheme.is_list and any(part.kind == "text" for part in scheme.key):
            raise NotUnderstood  # Only the server knows its collations.
        return scheme

    @property
    def names(self) -> list[str]:
        return [partition.name for partition in self.partitions]

    def stored(self) -> Partitioning:
        return Partitioning(tuple(part.column for part in self.key), msgspec.json.encode(self).decode())

    def partition(self, name: str, values: Sequence[Token], zone: tzinfo | None = None) -> Partition:
        """Parse what follows LESS THAN or IN, without its parentheses. `zone` is the session's time zone, if known."""
        try:
            if not self.is_list:
                return Partition(name.lower(), (self._values(split(values), zone),))
            rows = (split(row.next().inner) if row.shape == GROUP else [row] for row in split(values))
            return Partition(name.lower(), tuple(sorted((self._values(row, zone) for row in rows), key=repr)))
        except NotUnderstood:
            return Partition(name.lower(), None)

    def rows_of(self, names: Iterable[str]) -> Condition:
        terms = tuple(map(self._term, range(len(self.key))))
        places = {name: place for place, name in enumerate(self.names)}
        return any_of(self._rows(places[name], terms) for name in names)

    def _rows(self, place: int, terms: tuple[Term, ...]) -> Condition:
        own = self.partitions[place].bounds
        previous = self.partitions[place - 1].bounds if place and not self.is_list else ()
        if own is None or previous is None:
            return Unknown("the bounds of a partition were not understood")
        if self.is_list and len(terms) == 1:
            return Among(terms[0], tuple(value for (value,) in own))
        if self.is_list:
            return any_of(all_of(Among(term, (it,)) for term, it in zip(terms, row, strict=True)) for row in own)

        def under(bound: Values) -> Condition:
            return below(terms, cast(tuple[str, ...], bound), or_equal=len(bound) < len(terms))

        return all_of([under(own[0]), *(Not(under(bound)) for bound in previous)])

    def _term(self, place: int) -> Term:
        part = self.key[place]
        listed = (row[place] for partition in self.partitions for row in partition.bounds or ())
        spellings = tuple(sorted({value for value in listed if value is not None})) if part.kind == "text" else None
        return Term(part.column, part.function, part.is_temporal, spellings)

    def _values(self, row: Sequence[Tokens], zone: tzinfo | None) -> Values:
        values: list[str | None] = []
        for part, value in zip(self.key, row, strict=False):
            if value.shape == "MAXVALUE" and not self.is_list:
                return tuple(values)
            values.append(None if value.shape == "NULL" and self.is_list else _value(value, part.kind, zone))
        if len(row) != len(self.key):
            raise NotUnderstood
        return tuple(values)


def partitions_in(session: Session, scope: Scope) -> dict[Name, list[CatalogPartition]]:
    """Read the partitions of some tables. The catalog repeats a partition for each of its subpartitions."""
    found = defaultdict[Name, dict[CatalogPartition, None]](dict)
    for table, *partition in scope.rows(
        session,
        "partitions",
        "partition_name, partition_method, IFNULL(partition_expression, ''), IFNULL(partition_description, '')",
        "AND partition_name IS NOT NULL ORDER BY partition_ordinal_position",
    ):
        found[table][CatalogPartition(*map(text_of, partition))] = None
    return {table: list(partitions) for table, partitions in found.items()}


def with_partitions(table: SourceTable, found: Sequence[CatalogPartition], known: SourceTable | None) -> SourceTable:
    """Add the catalog's partitions to the table's description. A part stays stale while the partitions are the same."""
    scheme = _from_catalog(table, found)
    if scheme is None:
        return table
    earlier = Scheme.of(known) if known else None
    unvalidated = tuple(name for name in (earlier.unvalidated if earlier else ()) if name in scheme.names)
    partitioning = replace(scheme, unvalidated=unvalidated).stored()
    if known and known.partitioning == replace(partitioning, bounds=""):
        return replace(table, partitioning=known.partitioning)
    is_same = earlier and (earlier.key, earlier.names) == (scheme.key, scheme.names)
    stale = known.stale if known and is_same else None
    return replace(table, partitioning=partitioning, stale=stale)


def before_reread(known: SourceTable) -> SourceTable:
    """Return what still holds of the table's partitions after a snapshot of all its rows.

    Such a snapshot does not show in which partition a row is. So unlike a read of the stale part, it cannot clear the
    doubt about an exchange WITHOUT VALIDATION.
    """
    scheme = Scheme.of(known)
    if scheme and known.stale and known.stale.is_unvalidated:
        scheme = replace(scheme, unvalidated=tuple(sorted({*scheme.unvalidated, *known.stale.partitions})))
    return replace(known, partitioning=scheme.stored() if scheme else None, stale=None)


def _from_catalog(table: SourceTable, found: Sequence[CatalogPartition]) -> Scheme | None:
    # MariaDB's DEFAULT partition may keep rows that a later partition lists.
    if not found or any(each.description == "DEFAULT" for each in found):
        return None
    if any(each.description == "MAXVALUE" for each in found[:-1]):  # That is how 2**63 - 1 is printed too.
        return None
    try:
        scheme = Scheme.parse(found[0].method, list(tokenize(found[0].expression)), table)
        partitions = tuple(scheme.partition(each.name, list(tokenize(each.description))) for each in found)
    except NotUnderstood:
        return None
    return replace(scheme, partitions=partitions)


def _key_part(tokens: Tokens, fields: dict[str, Field]) -> KeyPart:
    if tokens.shape == f"FLOOR {GROUP}":
        tokens = Tokens(tokens.rest[1].inner)
    function = ""
    if len(tokens.rest) == 2 and tokens.rest[1].shape == GROUP:
        function = tokens.peek()
        tokens = Tokens(tokens.rest[1].inner)
    field = fields.get(tokens.next().text.lower())
    tokens.end()
    if field is None or field.by_session or function not in get_args(Function):
        raise NotUnderstood
    base = field.type.base
    if function and base in (("timestamp",) if function == "UNIX_TIMESTAMP" else _DATES):
        return KeyPart(field.name, cast(Function, function), "integer", is_temporal=True)
    if function or base not in (*_INTEGERS, *_DATES, *_TEXTS):
        raise NotUnderstood
    kind = "integer" if base in _INTEGERS else "text" if base in _TEXTS else base
    kind = "unsigned" if field.type.arrow_type == pa.decimal128(20, 0) else kind
    return KeyPart(field.name, "", kind, is_temporal=base in _DATES)


def _value(tokens: Tokens, kind: str, zone: tzinfo | None) -> str:
    if kind == "unsigned":
        if not 0 <= (number := int(_value(tokens, "integer", zone))) < 2**63:
            raise NotUnderstood  # The server takes such a bound for a negative one in places.
        return str(number)
    if kind == "integer":
        if re.fullmatch(r"(- )?[0-9]+", tokens.shape):
            return str(int(tokens.shape.replace(" ", "")))
        if len(tokens.rest) != 2:
            raise NotUnderstood
        return str(_computed(tokens.next().shape, _moment(Tokens(tokens.next().inner)), zone))
    if kind == "text":
        return _text(tokens)
    moment = _moment(tokens)
    return moment.date().isoformat() if kind == "date" else moment.isoformat(" ")


def _computed(function: str, moment: datetime, zone: tzinfo | None) -> int:
    days = moment.toordinal() + _DAYS_OF_YEAR_ZERO
    match function:
        case "YEAR":
            return moment.year
        case "TO_DAYS":
            return days
        case "TO_SECONDS":
            return days * _DAY_SECONDS + int(moment.replace(tzinfo=UTC).timestamp()) % _DAY_SECONDS
        case "UNIX_TIMESTAMP" if zone and 0 < (seconds := int(moment.replace(tzinfo=zone).timestamp())) < 2**31:
            return seconds
    raise NotUnderstood


def _moment(tokens: Tokens) -> datetime:
    text = _text(tokens)
    try:
        return datetime.fromisoformat(text if _MOMENT.fullmatch(text) else "")
    except ValueError:
        raise NotUnderstood from None


def _text(tokens: Tokens) -> str:
    if tokens.shape != STRING:
        raise NotUnderstood
    return tokens.next().text
