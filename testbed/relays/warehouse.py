"""Tailrace with its warehouse on S3, reached through a relay."""

from pathlib import Path

from testbed.databases import Database
from testbed.product import Product
from testbed.relays.s3 import S3Relay
from testbed.servers.s3 import REGION, Bucket


class S3Product(Product):
    def __init__(
        self,
        home: Path,
        database: Database | None,
        bucket: Bucket,
        relay: S3Relay,
        catalog: Database,
        *,
        source_options: str = "",
        extra: str = "",
    ) -> None:
        super().__init__(home, database, source_options=source_options, extra=extra)
        self.bucket = bucket
        self.relay = relay
        settings = (
            f'path = "{bucket.url}/warehouse"\n'
            f'catalog = "{catalog.url}"\n'
            f's3.endpoint = "{relay.endpoint}"\n'
            f's3.region = "{REGION}"\n'
            f's3.access_key = "{bucket.access_key}"\n'
            f's3.secret_key = "{bucket.secret_key}"\n'
        )
        self.config.write_text(self.config.read_text().replace('path = "warehouse"\n', settings, 1))
