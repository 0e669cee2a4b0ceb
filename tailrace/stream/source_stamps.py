"""What a commit of a binlog table records about when its changes happened at the source."""

from typing import NamedTuple, Self

from tailrace.delta.log.log import Commit

_TIME = "tailrace.sourceTime"
_TRANSACTION = "tailrace.sourceTransaction"
_SNAPSHOT = "tailrace.snapshot"
_RELEASED_FIRST_SNAPSHOT = "First snapshot"
"""Only this description marks such a commit of release 0.1.0."""


class SourceStamp(NamedTuple):
    """The last source transaction that may have changed a row in the commit. Release 0.1.0 recorded none."""

    time: int | None = None
    """Microseconds since 1970, by the source's clock."""
    transaction: str | None = None
    is_snapshot: bool = False
    """Whether some of the changes were found by reading the source. Then the time only says when that was."""

    @classmethod
    def found_at(cls, seconds: float | None) -> Self:
        """Return the stamp of changes that the log does not show."""
        return cls(round(seconds * 1e6) if seconds else None, is_snapshot=True)

    @classmethod
    def of(cls, commit: Commit) -> Self:
        tags = {} if commit.is_foreign else commit.info.get("tags", {})
        is_snapshot = _SNAPSHOT in tags if tags else commit.info.get("userMetadata") == _RELEASED_FIRST_SNAPSHOT
        return cls(int(tags[_TIME]) if _TIME in tags else None, tags.get(_TRANSACTION), is_snapshot)

    def tags(self) -> dict[str, str]:
        """Return the stamp as the `tags` of a `commitInfo` action."""
        tags = {_TIME: self.time, _TRANSACTION: self.transaction, _SNAPSHOT: self.is_snapshot and "true"}
        return {name: str(value) for name, value in tags.items() if value}
