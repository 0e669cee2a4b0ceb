"""What lets a process learn of changes from the catalog, without asking the storage or reading whole tables."""

import sqlalchemy as sa

from tailrace.catalog.schema.contents import SCHEMA

CHANGE_COUNTERS = sa.Table(
    "change_counters",
    SCHEMA,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)
COMMIT_NOTICES = sa.Table(
    "commit_notices",
    SCHEMA,
    sa.Column("table_id", sa.Text, primary_key=True),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("committed_at", sa.BigInteger, nullable=False),
    sa.Column("row_count", sa.BigInteger),
    sa.Column("is_paused", sa.Boolean, nullable=False),
    sa.Column("claimed", sa.BigInteger, nullable=False),
    sa.Column("claimed_at", sa.Double, nullable=False),
    sa.Column("log_start", sa.BigInteger, nullable=False),
)
