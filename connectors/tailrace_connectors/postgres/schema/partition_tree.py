"""A table's partitions with their bounds, and which rows each of them holds."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Final, NamedTuple, Self

import msgspec
import pyarrow as pa

from tailrace.stream.conditions import Among, Condition, Hashed, Not, Term, Unknown, all_of, any_of, below
from tailrace.stream.messages import Partitioning, SourceTable
from tailrace_connectors.postgres.schema.relation import Relation

_DEFAULT: Final = "DEFAULT"
_LIST: Final = "l"
_HASH: Final = "h"
_RANGE: Final = "r"
_ANY_STRATEGY: Final = _LIST + _HASH + _RANGE
_STRATEGIES: Final = {
    **dict.fromkeys(("int2", "int4", "int8", "date", "timestamp", "timestamptz"), _ANY_STRATEGY),
    **dict.fromkeys(("bool", "enum"), _LIST),
}
"""By the name of a built-in operator class, the strategies for which the copy's values compare as the server's do."""
_INFINITIES: Final = {
    "date": ("0001-01-01", "9999-12-31"),
    "timestamp": ("0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"),
    "timestamptz": ("0001-01-01 00:00:00+00", "9999-12-31 23:59:59.999999+00"),
}
_TOKEN: Final = re.compile(r"'(?:[^']|'')*'|[^\s,()']+|\(")


class KeyPart(msgspec.Struct, frozen=True, array_like=True):
    column: str
    """Empty for an expression."""
    kind: str
    """The built-in operator class without `_ops`, or nothing for any other."""
    strategies: str
    """The strategies for which the copy can place a row by this column."""
    is_text: bool


class Node(msgspec.Struct, frozen=True, array_like=True):
    """The table, or one of its partitions. Its fields are stored by position."""

    oid: int
    parent: int
    bound: str
    """As in CREATE TABLE."""
    since: int = 0
    """The log's offset from which its rows are the table's. Earlier ones may be from before it was attached."""
    strategy: str = ""
    key: tuple[KeyPart, ...] = ()


class _Value(NamedTuple):
    text: str
    is_quoted: bool


class PartitionTree:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.oid: node for node in nodes}
        self._children = defaultdict[int, list[Node]](list)
        for node in self.nodes.values():
            self._children[node.parent].append(node)

    @classmethod
    def of(cls, table: SourceTable) -> Self | None:
        bounds = table.partitioning and table.partitioning.bounds
        return cls(msgspec.json.decode(bounds, type=list[Node])) if bounds else None

    @classmethod
    def read(cls, root: Relation, since: Mapping[int, int]) -> Self:
        parts = (root, *root.partitions)
        return cls(Node(it.oid, it.parent, it.bound, since.get(it.oid, 0), it.strategy, _key(it, root)) for it in parts)

    def stored(self) -> Partitioning:
        columns = {part.column for node in self.nodes.values() for part in node.key}
        return Partitioning(tuple(sorted(columns)), msgspec.json.encode(list(self.nodes.values())).decode())

    def rows_of(self, oid: int) -> Condition:
        return all_of(self._bound(node) for node in self._path(oid))

    def ancestors(self, oid: int) -> set[int]:
        return {node.parent for node in self._path(oid)}

    def default_leaves(self, parents: Collection[int]) -> set[int]:
        """Return the leaves that are, or are under, the DEFAULT partition of one of the parents."""
        defaults = (node for parent in parents for node in self._children[parent] if node.bound == _DEFAULT)
        return {leaf for node in defaults for leaf in self._leaves(node)}

    def is_default(self, oid: int) -> bool:
        return self.nodes[oid].bound == _DEFAULT

    def _leaves(self, node: Node) -> Iterator[int]:
        if not node.strategy:
            yield node.oid
        for child in self._children[node.oid]:
            yield from self._leaves(child)

    def _path(self, oid: int) -> Iterator[Node]:
        node = self.nodes[oid]
        while node.parent:
            yield node
            node = self.nodes[node.parent]

    def _bound(self, node: Node) -> Condition:
        parent = self.nodes[node.parent]
        for part in parent.key:
            if not part.column:
                return Unknown("it is partitioned by an expression")
            if parent.strategy not in part.strategies and not (parent.strategy == _LIST and part.is_text):
                return Unknown(f"only the server can compare values of {part.column}, by which it is partitioned")
        terms = tuple(self._term(parent, part) for part in parent.key)
        if node.bound != _DEFAULT:
            return _rows(node.bound, parent, terms)
        siblings = (each for each in self._children[parent.oid] if each is not node)
        return Not(any_of(_rows(each.bound, parent, terms) for each in siblings))

    def _term(self, parent: Node, part: KeyPart) -> Term:
        if parent.strategy in part.strategies:
            return Term(part.column, has_adjusted_nulls=part.kind == "numeric")
        lists = (_groups(each.bound)[0] for each in self._children[parent.oid] if each.bound != _DEFAULT)
        return Term(part.column, spellings=tuple(sorted({value.text for values in lists for value in values})))


def _key(relation: Relation, root: Relation) -> tuple[KeyPart, ...]:
    parts = []
    for column, operator_class, equals_by_bytes, sorts_by_bytes, has_usual_bytes in relation.partition_key:
        kind = operator_class.removesuffix("_ops")
        arrow = next((root.types.arrow(it.type, it.modifier) for it in root.attributes if it.name == column), pa.null())
        strategies = _STRATEGIES.get(kind, "")
        if kind == "numeric" and pa.types.is_decimal(arrow):
            strategies = _LIST + _RANGE
        elif kind == "uuid":
            strategies = _LIST + _RANGE + _HASH * has_usual_bytes
        elif kind == "text" and equals_by_bytes:
            strategies = _LIST + (_HASH + _RANGE * sorts_by_bytes) * has_usual_bytes
        parts.append(KeyPart(column, kind, strategies, pa.types.is_string(arrow)))
    return tuple(parts)


def _rows(bound: str, parent: Node, terms: tuple[Term, ...]) -> Condition:
    groups = _groups(bound)
    if parent.strategy == _HASH:
        _, modulus, _, remainder = (value.text for value in groups[0])
        return Hashed(terms, tuple(part.kind == "uuid" for part in parent.key), int(modulus), int(remainder))
    if parent.strategy == _LIST:
        null = _Value("NULL", is_quoted=False)
        return Among(terms[0], tuple(None if value == null else _finite(value, parent.key[0]) for value in groups[0]))

    def under(values: list[_Value]) -> Condition:
        ends = [place for place, it in enumerate(values) if not it.is_quoted and it.text in ("MINVALUE", "MAXVALUE")]
        finite = tuple(map(_finite, values[: min(ends, default=None)], parent.key))
        return below(terms, finite, or_equal=bool(ends) and values[ends[0]].text == "MAXVALUE")

    return all_of([*(Not(Among(term, (None,))) for term in terms), Not(under(groups[0])), under(groups[1])])


def _finite(value: _Value, part: KeyPart) -> str:
    if part.kind in _INFINITIES and value.text.endswith("infinity"):
        return _INFINITIES[part.kind][value.text == "infinity"]
    return value.text


def _groups(bound: str) -> list[list[_Value]]:
    """Return the values in each pair of parentheses."""
    groups: list[list[_Value]] = []
    for token in _TOKEN.findall(bound):
        if token == "(":
            groups.append([])
        elif groups and token != "TO":
            is_quoted = token.startswith("'")
            groups[-1].append(_Value(token[1:-1].replace("''", "'") if is_quoted else token, is_quoted))
    return groups
