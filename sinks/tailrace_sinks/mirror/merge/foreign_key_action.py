"""One parent row's foreign-key action. These are Python objects, as each must be carried out in its turn."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tailrace.stream.messages import Cascade, ForeignKeyLink
from tailrace.stream.positions import TransactionId

ACTION_BYTES = 400
Values = tuple[Any, ...]


class ForeignKeyAction(NamedTuple):
    ordinal: int
    transaction: TransactionId
    link: ForeignKeyLink
    onward: tuple[ForeignKeyLink, ...]
    old: Values
    new: Values | None
    """The values that the child rows get in place of `old`. None if the child rows are deleted."""

    @property
    def moves_rows(self) -> bool:
        return self.new is not None and any(value is not None for value in self.new[self.link.labels :])


def outcome(link: ForeignKeyLink, old: Values, new: Values | None) -> list[Values | None]:
    """Return a list with the `new` of the action that this change of a parent sets off, or an empty list for no action.

    The argument `new` is None if the parent was deleted.
    """
    rule = link.on_delete if new is None else link.on_update
    if None in old or old == new or rule not in ("CASCADE", "SET NULL"):
        return []
    return [new if rule == "CASCADE" else old[: link.labels] + (None,) * (len(old) - link.labels)]


def actions_of(event: Cascade, ordinal: int) -> Iterator[ForeignKeyAction]:
    olds = zip(*(column.to_pylist() for column in event.old.columns), strict=True)
    news = zip(*(column.to_pylist() for column in event.new.columns), strict=True) if event.new else None
    for offset, number, old in zip(event.sequence.tolist(), event.transactions.tolist(), olds, strict=True):
        for new in outcome(event.link, old, next(news) if news else None):
            yield ForeignKeyAction(
                ordinal + offset, TransactionId(event.origin, number), event.link, event.onward, old, new
            )


def reached_through(table: str, actions: Iterable[ForeignKeyAction]) -> dict[str, set[TransactionId]]:
    """Return the other tables that these actions may cascade into, each with the transactions that may reach it."""
    by_links: dict[tuple[ForeignKeyLink, ...], set[TransactionId]] = defaultdict(set)
    for action in actions:
        if action.onward:
            by_links[action.onward].add(action.transaction)
    reached: dict[str, set[TransactionId]] = defaultdict(set)
    for links, transactions in by_links.items():
        below = {table}
        while more := {link.child for link in links if link.parent in below} - below:
            below |= more
        for name in below - {table}:
            reached[name] |= transactions
    return reached
