"""The newest of a table's pending changes, from which its next commit takes its source time."""

from typing import NamedTuple, Self

from tailrace.stream.messages import Cascade, RowChanges, Truncate
from tailrace.stream.source_commits import SourceCommits
from tailrace.stream.source_stamps import SourceStamp


class LatestChange(NamedTuple):
    commits: SourceCommits | None = None
    sequence: int = 0
    """The last logged change, as its batch knows it. Its transaction is looked up only once, for the commit."""
    found: SourceStamp | None = None
    """Set if some of the changes are not the log's rows."""

    def after(self, event: RowChanges | Truncate | Cascade, commits: SourceCommits | None) -> Self:
        if commits is None or event.sequence is None:
            return self._replace(commits=None)
        sequence = event.sequence if isinstance(event, Truncate) else int(event.sequence[-1])
        # A batch's cascades come before its rows, wherever they lie in the log.
        is_later = commits is not self.commits or sequence > self.sequence
        return self._replace(commits=commits, sequence=sequence) if is_later else self

    def stamp(self) -> SourceStamp:
        logged = SourceStamp()
        if commits := self.commits:
            commit = commits.at(self.sequence)
            logged = SourceStamp(commit.time, commit.transaction, commits.is_snapshot_at(self.sequence))
        if self.found is None:
            return logged
        return self.found._replace(time=max(self.found.time or 0, logged.time or 0) or None)
