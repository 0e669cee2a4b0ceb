"""The progress and state of sources and their tables."""

import sqlalchemy as sa

from tailrace.catalog.schema.contents import SCHEMA

CHECKPOINTS = sa.Table(
    "source_checkpoints",
    SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("stream", sa.Text, nullable=False),
    sa.Column("identity", sa.Text, nullable=False),
    sa.Column("position", sa.JSON, nullable=False),
    sa.Column("complete_at", sa.Double),
    sa.Column("cursor", sa.JSON),
    sa.Column("versions", sa.JSON, nullable=False),
    sa.Column("point", sa.JSON),
    sa.Column("sequence", sa.BigInteger),
    sa.Column("clock", sa.BigInteger),
)
HELD_VERSIONS = sa.Table(
    "held_versions",
    SCHEMA,
    sa.Column("table_id", sa.Text, primary_key=True),
    sa.Column("until", sa.BigInteger, primary_key=True),
    sa.Column("version", sa.BigInteger, nullable=False),
)
IS_WAITING = sa.text("(state IN ('pending', 'paused') OR requested_at IS NOT NULL)")
"""The capture polls for these rows every second, so an index holds them alone."""
STATES = sa.Table(
    "table_states",
    SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("remedy", sa.Text, nullable=False),
    sa.Column("complete_at", sa.Double),
    sa.Column("requested_at", sa.Double),
    sa.Column("scan", sa.JSON),
    sa.Column("cause", sa.Text),
    sa.Index("waiting_tables", "source", sqlite_where=IS_WAITING, postgresql_where=IS_WAITING),
)
SNAPSHOT_PROGRESS = sa.Table(
    "table_readings",
    SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("rows_read", sa.BigInteger, nullable=False),
    sa.Column("rows_estimated", sa.BigInteger),
)
PAUSES = sa.Table(
    "holds",
    SCHEMA,
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("user_name", sa.Text),
    sa.Column("since", sa.Double, nullable=False),
)
SIGNALS = sa.Table(
    "errands",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("table_name", sa.Text, nullable=False),
    sa.Column("reread_reason", sa.Text),
    sa.Column("asked_at", sa.Double, nullable=False),
    sa.Column("answer", sa.Text),
    sa.Column("reread_cause", sa.Text),
    sa.Column("shard", sa.Text),
)
FENCING_TOKENS = sa.Table(
    "source_owners",
    SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("token", sa.Text, nullable=False),
)
SOURCE_FAULTS = sa.Table(
    "source_faults",
    SCHEMA,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("remedy", sa.Text, nullable=False),
    sa.Column("is_retried", sa.Boolean),
    sa.Column("is_passing", sa.Boolean),
)
