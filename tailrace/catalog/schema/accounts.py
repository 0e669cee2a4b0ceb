"""Users, and what belongs to them."""

import sqlalchemy as sa

from tailrace.catalog.schema.contents import SCHEMA

USERS = sa.Table(
    "users",
    SCHEMA,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("password_hash", sa.Text),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("is_admin", sa.Boolean, nullable=False, default=False),
)
GRANTS = sa.Table(
    "grants",
    SCHEMA,
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("database", sa.Text, sa.ForeignKey("databases.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("access", sa.Text, primary_key=True),
)
TABLE_GRANTS = sa.Table(
    "table_grants",
    SCHEMA,
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), primary_key=True),
    sa.Column("table_id", sa.Text, primary_key=True),  # Or a view's id.
    sa.Column("access", sa.Text, primary_key=True),
)
LOGINS = sa.Table(
    "logins",
    SCHEMA,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
)
LOGIN_FAILURES = sa.Table(
    "login_failures",
    SCHEMA,
    sa.Column("name_digest", sa.Text, nullable=False),
    sa.Column("address", sa.Text, nullable=False),
    sa.Column("failed_at", sa.Double, nullable=False),
)
TOKENS = sa.Table(
    "api_tokens",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double),
    sa.Column("used_at", sa.Double),
)
WORKSHEETS = sa.Table(
    "worksheets",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("user_name", sa.Text, sa.ForeignKey("users.name", ondelete="CASCADE"), nullable=False),
    sa.Column("content", sa.Text, nullable=False),
    sa.Column("saved_at", sa.Double, nullable=False),
)
RUNS = sa.Table(
    "worksheet_runs",
    SCHEMA,
    sa.Column("worksheet_id", sa.Text, sa.ForeignKey("worksheets.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Column("cancelled_at", sa.Double),
    sa.Column("outcome", sa.Text),
)
