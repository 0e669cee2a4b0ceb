"""The feed of a backfill, which is a commit that adds columns and writes their defaults into all rows.

Delta has no default for existing rows: every reader takes a column that a file lacks for NULL. So a backfill replaces
all data files. Change files would hold every row twice more, and so it has none. By Delta's rules it then deletes and
inserts every row, which replays to the right table in any reader. Tailrace knows more. The commit names the columns,
so each added row is the post-image of an update, and its pre-image is the same row with NULL in those columns.
"""

import json
from collections.abc import Iterator

import pyarrow as pa

from tailrace.delta.files.reader import Reader
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.commit_info import BACKFILLED_COLUMNS
from tailrace.delta.log.log import Commit


def is_backfill(commit: Commit) -> bool:
    return not commit.is_foreign and BACKFILLED_COLUMNS in commit.info.get("operationParameters", {})


def backfilled_rows(commit: Commit, reader: Reader) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield the rows before and after the backfill, side by side and in the reader's schema."""
    filled = json.loads(commit.info["operationParameters"][BACKFILLED_COLUMNS])
    physical_names = reader.snapshot.metadata.physical_names
    for body in commit.bodies("add"):
        for after in reader.live_rows(DataFile.from_body(body)):
            before = after
            for place, column in enumerate(after.schema):
                if physical_names.get(column.name) in filled:
                    before = before.set_column(place, column, pa.nulls(len(after), column.type))
            yield before, after
