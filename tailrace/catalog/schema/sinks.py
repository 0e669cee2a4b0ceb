"""The progress and faults of sinks."""

import sqlalchemy as sa

from tailrace.catalog.schema.contents import SCHEMA

SINKS = sa.Table(
    "sinks",
    SCHEMA,
    sa.Column("sink", sa.Text, primary_key=True),
    sa.Column("enrolled", sa.Boolean, nullable=False, default=False),
    sa.Column("fault", sa.JSON),
)
SINK_TABLES = sa.Table(
    "sink_tables",
    SCHEMA,
    sa.Column("sink", sa.Text, primary_key=True),
    sa.Column("table_id", sa.Text, primary_key=True),
    sa.Column("version", sa.BigInteger),
    sa.Column("passed", sa.BigInteger),
    sa.Column("stamp", sa.BigInteger),
    sa.Column("in_snapshot", sa.Boolean),
    sa.Column("in_history", sa.Boolean),
    sa.Column("fault", sa.JSON),
    sa.Column("told_drop_at", sa.Double),
)
