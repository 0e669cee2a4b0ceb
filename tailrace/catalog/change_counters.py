"""Numbers that rise when something changes, so that a process with nothing to do polls only a few small rows."""

from collections import Counter

import sqlalchemy as sa

from tailrace.catalog.database import CatalogDatabase
from tailrace.catalog.schema.notices import CHANGE_COUNTERS

TABLE_LIST = "tables"
COMMITS = "commits"
_ALL = CHANGE_COUNTERS.select()
_ADD_ONE = (
    CHANGE_COUNTERS.update()
    .where(CHANGE_COUNTERS.c.name == sa.bindparam("counter"))
    .values(value=CHANGE_COUNTERS.c.value + 1)
)
_VALUE = sa.select(CHANGE_COUNTERS.c.value).where(CHANGE_COUNTERS.c.name == sa.bindparam("counter"))


def count_change(connection: sa.Connection, name: str) -> int:
    """Return the counter's new value. Writers take turns, so the values become visible in their order."""
    if not connection.execute(_ADD_ONE, {"counter": name}).rowcount:
        connection.execute(CHANGE_COUNTERS.insert().values(name=name, value=1))
    value: int = connection.execute(_VALUE, {"counter": name}).scalar_one()
    return value


def read_counters(database: CatalogDatabase) -> Counter[str]:
    with database.transaction() as connection:
        return Counter({row.name: row.value for row in connection.execute(_ALL)})
