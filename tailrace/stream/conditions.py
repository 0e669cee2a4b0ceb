"""Conditions that pick a part of a table's rows, such as those of one partition, just as the source would.

A connector builds them, and the apply side evaluates them with `tailrace.stream.evaluation`. Every row either meets a
condition or does not, so there is no third truth value for NULL. Their values are text, in the form in which SQL prints
them. They are row values, and must never be stored in clear.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from msgspec.structs import replace

from tailrace.stream.wire import WireRecord

Function = Literal["", "YEAR", "MONTH", "TO_DAYS", "TO_SECONDS", "UNIX_TIMESTAMP"]


class Term(WireRecord, frozen=True, tag="Term"):
    """A column, or one of MySQL's functions of it."""

    column: str
    function: Function = ""
    has_adjusted_nulls: bool = False
    """Whether a NULL in the copy may stand for a value that did not fit its type, so that its row cannot be placed."""
    spellings: tuple[str, ...] | None = None
    """Set if the source counts several spellings of a text as equal. Only rows with one of these can be placed."""


class Less(WireRecord, frozen=True, tag="Less"):
    """The term is below the value. NULL is below everything, and text is ordered by its bytes."""

    term: Term
    value: str


class Among(WireRecord, frozen=True, tag="Among"):
    term: Term
    values: tuple[str | None, ...]


class Hashed(WireRecord, frozen=True, tag="Hashed"):
    """Postgres's hash partitioning gives the row this remainder."""

    terms: tuple[Term, ...]
    uuids: tuple[bool, ...]
    """For each term, whether its text is a UUID, of which the bytes are hashed."""
    modulus: int
    remainder: int


class Unknown(WireRecord, frozen=True, tag="Unknown"):
    """The copy cannot tell which rows are meant."""

    reason: str


class Not(WireRecord, frozen=True, tag="Not"):
    condition: "Condition"


class AllOf(WireRecord, frozen=True, tag="AllOf"):
    conditions: "tuple[Condition, ...]"


class AnyOf(WireRecord, frozen=True, tag="AnyOf"):
    conditions: "tuple[Condition, ...]"


Condition = Less | Among | Hashed | Unknown | Not | AllOf | AnyOf
NO_ROW = AnyOf(())
EVERY_ROW = AllOf(())


def all_of(conditions: Iterable[Condition]) -> Condition:
    parts = (part for each in conditions for part in (each.conditions if isinstance(each, AllOf) else [each]))
    distinct = tuple(dict.fromkeys(parts))
    return distinct[0] if len(distinct) == 1 else AllOf(distinct)


def any_of(conditions: Iterable[Condition]) -> Condition:
    parts = (part for each in conditions for part in (each.conditions if isinstance(each, AnyOf) else [each]))
    distinct = tuple(dict.fromkeys(parts))
    return distinct[0] if len(distinct) == 1 else AnyOf(distinct)


def below(terms: tuple[Term, ...], values: tuple[str, ...], *, or_equal: bool) -> Condition:
    """Compare the first terms with the values as a row, in which the first difference decides."""
    if not values:
        return EVERY_ROW if or_equal else NO_ROW
    less = Less(terms[0], values[0])
    rest = below(terms[1:], values[1:], or_equal=or_equal)
    return less if rest == NO_ROW else any_of([less, all_of([Among(terms[0], values[:1]), rest])])


def comparisons_in(condition: Condition) -> Iterator[Less | Among | Hashed | Unknown]:
    match condition:
        case Not(inner):
            yield from comparisons_in(inner)
        case AllOf(parts) | AnyOf(parts):
            for part in parts:
                yield from comparisons_in(part)
        case _:
            yield condition


def terms_in(condition: Condition) -> set[Term]:
    known = (each for each in comparisons_in(condition) if not isinstance(each, Unknown))
    return {term for each in known for term in (each.terms if isinstance(each, Hashed) else [each.term])}


def why_unknown(condition: Condition) -> str | None:
    return next((each.reason for each in comparisons_in(condition) if isinstance(each, Unknown)), None)


def renamed(condition: Condition, new_names: Mapping[str, str]) -> Condition:
    def follow(term: Term) -> Term:
        return replace(term, column=new_names.get(term.column, term.column))

    match condition:
        case Less(term) | Among(term):
            return replace(condition, term=follow(term))
        case Hashed(terms):
            return replace(condition, terms=tuple(map(follow, terms)))
        case Not(inner):
            return Not(renamed(inner, new_names))
        case AllOf(parts) | AnyOf(parts):
            return replace(condition, conditions=tuple(renamed(part, new_names) for part in parts))
    return condition
