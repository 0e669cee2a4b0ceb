"""Users, and what belongs to them."""

import sqlalchemy as sa

from tailrace.catalog_schema.contents import SCHEMA

USERS = sa.Table(
    "users",
    SCHEMA,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("password_hash", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
)
GRANTS = sa.Table(
    "grants",
    SCHEMA,
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("database", sa.Text, sa.ForeignKey("databases.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("access", sa.Text, primary_key=True),
)
