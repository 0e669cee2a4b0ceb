"""What the warehouse holds: databases, tables, views and volumes."""

import sqlalchemy as sa

SCHEMA = sa.MetaData()
_NOT_DROPPED = sa.text("dropped_at IS NULL")
IDENTITY = sa.Table(
    "catalog_identity",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("warehouse_id", sa.Text, nullable=False),
)
DATABASES = sa.Table(
    "databases",
    SCHEMA,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False),
)
TABLES = sa.Table(
    "tables",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("database", sa.Text, nullable=False),  # No foreign key: a dropped table outlives its database.
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("folder", sa.Text, nullable=False),
    sa.Column("dropped_at", sa.Double),
    sa.Column("source", sa.Text),
    sa.Index("table_names", "database", "name", unique=True, sqlite_where=_NOT_DROPPED, postgresql_where=_NOT_DROPPED),
)
VIEWS = sa.Table(
    "views",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("database", sa.Text, sa.ForeignKey("databases.name"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("owner", sa.Text),  # No foreign key: a recovered catalog has views, but no users.
    sa.Column("definition", sa.Text, nullable=False),
    sa.Column("changed_at", sa.Double, nullable=False),
    sa.Column("is_orphaned", sa.Boolean, nullable=False),
    sa.UniqueConstraint("database", "name"),
)
VOLUMES = sa.Table(
    "volumes",
    SCHEMA,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("database", sa.Text, sa.ForeignKey("databases.name"), nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("encrypted", sa.Boolean, nullable=False),
    sa.UniqueConstraint("database", "name"),
)
