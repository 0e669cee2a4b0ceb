"""How a publication carries a table, by the rules that pgoutput applies to each change.

A publication takes in a table through FOR ALL TABLES, by its name, by its schema, or through a partitioned table above
it. The log shows nothing when a table leaves or joins. But the catalog rows behind each of these ways are new whenever
it does, so their OIDs and versions also show a table that was away for only a moment.
"""

from collections.abc import Sequence
from typing import NamedTuple


class PublicationRow(NamedTuple):
    version: str
    has_all_tables: bool
    via_root: bool
    """Whether a partition's rows are sent as those of the topmost published table above it."""


class Listing(NamedTuple):
    """The catalog row by which the publication names a table."""

    oid: int
    has_filter: bool
    columns: list[str]
    """It is empty if there is no column list."""


class Level(NamedTuple):
    """A table, or one of the partitioned tables above it."""

    oid: int
    listing: Listing | None
    schema_listing: str | None
    """It changes when the table's schema joins the publication again, or the table that schema."""


class Route(NamedTuple):
    membership: str | None = None
    """None for a table that is not published. It changes whenever the log may have left out changes to the table."""
    carrier: int | None = None
    """The partitioned table under whose OID and columns the log has the rows, if not under the table's own."""
    row_filter: int | None = None
    """The OID of the listing whose row filter applies."""
    columns: frozenset[str] = frozenset()
    """The column list that applies, if any."""


def route(publication: PublicationRow | None, levels: Sequence[Level], *, is_own: bool) -> Route:
    """Tell how the first of the levels is published. The others are the tables above it, in order."""
    table = levels[0]
    if publication is None:
        return Route()
    if is_own:
        # Only plain listings count, so that a filter or a column list that someone has added is taken off again.
        listing = table.listing
        is_plain = listing and not (listing.has_filter or listing.columns)
        return Route(f"{publication.version}/{listing.oid}") if listing and is_plain else Route()
    published = [level for level in levels if publication.has_all_tables or level.listing or level.schema_listing]
    if not published:
        return Route()
    sender = published[-1] if publication.via_root else table
    ways = [way for level in levels for way in (level.listing and level.listing.oid, level.schema_listing) if way]
    listing = sender.listing
    return Route(
        membership="/".join(map(str, [publication.version, *ways])),
        carrier=None if sender is table else sender.oid,
        row_filter=listing.oid if listing and listing.has_filter and not sender.schema_listing else None,
        columns=frozenset(listing.columns if listing else ()),
    )
