"""SHOW and DESCRIBE inside a query. Tailrace runs them first, and DuckDB reads their results as tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields

from tailrace.sql.engine.context import Statement
from tailrace.sql.syntax.tokens import Token

Parser = Callable[[Sequence[Token]], Statement | None]
"""It returns None for the DESCRIBE of a query, which is DuckDB's."""


@dataclass(frozen=True)
class ListingStart(Token):
    """A SHOW or DESCRIBE where a subquery can start. Outside a query it is a word, as in `(desc STRING)`."""

    parse: Parser = field(kw_only=True, compare=False)


def with_listings_marked(tokens: Sequence[Token], parse: Parser) -> list[Token]:
    return [
        ListingStart(*(getattr(token, it.name) for it in fields(Token)), parse=parse)
        if place and token.keyword in ("SHOW", "DESCRIBE", "DESC") and _opens_query(tokens[place - 1 : place + 2])
        else token
        for place, token in enumerate(tokens)
    ]


def _opens_query(around: Sequence[Token]) -> bool:
    before, _, *after = (token.keyword for token in around)
    return before in ("(", "AS") and after not in ([], [","], [")"], ["FROM"])


def listings_in(tokens: Sequence[Token]) -> Iterator[tuple[range, Statement]]:
    """Yield each one that is in brackets or is the whole query, from the last to the first."""
    for start in reversed(range(len(tokens))):
        token = tokens[start]
        if isinstance(token, ListingStart) and (start == 0 or tokens[start - 1].keyword == "("):
            span = range(start, _closing_bracket(tokens, start))
            if statement := token.parse(tokens[span.start : span.stop]):
                yield span, statement


def _closing_bracket(tokens: Sequence[Token], start: int) -> int:
    depth = 0
    for place in range(start, len(tokens)):
        depth += (tokens[place].keyword == "(") - (tokens[place].keyword == ")")
        if depth < 0:
            return place
    return len(tokens)
