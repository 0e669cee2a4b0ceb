"""The version of everything that Tailrace stores, so that a release never misreads the work of a later one.

To change a format, raise its `version`, keep the code that reads the earlier ones, and add a sample to tests/upgrades/.
The catalog's tables have migrations instead.
"""

import json
from dataclasses import dataclass
from typing import Any

from tailrace.errors import DamagedData, UnsupportedTable


@dataclass(frozen=True, kw_only=True)
class Format:
    version: int
    """The one that this release writes, and the latest that it reads."""
    oldest: int
    """The earliest that it reads."""

    def require_readable(self, found: object, what: str) -> None:
        if str(found) not in map(str, range(self.oldest, self.version + 1)):
            readable = "version" if self.oldest == self.version else f"versions {self.oldest} to"
            raise UnsupportedTable(
                f"{what} has format version {found}, and this release reads {readable} {self.version}.",
                "Upgrade Tailrace.",
            )

    def dump(self, **fields: Any) -> bytes:
        """Return a JSON document that names its version."""
        return json.dumps({"format": self.version, **fields}, indent=2).encode() + b"\n"

    def load(self, content: bytes, what: str) -> dict[str, Any]:
        try:
            document = dict(json.loads(content))
        except (ValueError, TypeError, RecursionError) as error:
            raise DamagedData(f"{what} is damaged.") from error
        self.require_readable(document.get("format"), what)
        return document


# The warehouse's formats.
WAREHOUSE_MANIFEST = Format(version=1, oldest=1)
TABLE_MANIFEST = Format(version=1, oldest=1)
TABLE_KEY = Format(version=1, oldest=1)
CATALOG_BINDING = Format(version=1, oldest=1)
TLS_RECORD = Format(version=1, oldest=1)
EXEMPTIONS = Format(version=1, oldest=1)
REPLACEMENTS = Format(version=1, oldest=1)
SIGNAL_ANSWER = Format(version=1, oldest=1)
SINK_PROGRESS = Format(version=1, oldest=1)
UPKEEP_SCHEDULE = Format(version=1, oldest=1)
VOLUME = Format(version=1, oldest=1)
VIEW = Format(version=1, oldest=1)
CONSOLE_DOCUMENT = Format(version=1, oldest=1)
SHELL_HISTORY = Format(version=1, oldest=1)

# A table's formats.
TABLE_ENCRYPTION = Format(version=1, oldest=1)
LOG_SIGNATURE = Format(version=1, oldest=1)
LOG_START = Format(version=1, oldest=1)
DELETION_VECTOR_DIGESTS = Format(version=1, oldest=1)
SCHEMA_ON_READ = Format(version=1, oldest=1)
LOADED_FILE = Format(version=1, oldest=1)
RESTORE_PAUSE = Format(version=1, oldest=1)
SOURCE_METADATA = Format(version=1, oldest=1)
WITHHELD_COLUMNS = Format(version=1, oldest=1)
HISTORY = Format(version=1, oldest=1)
ERASURE_PLAN = Format(version=1, oldest=1)
FEED_TOKEN = Format(version=1, oldest=1)

# The file of `keys export`, which the jar for Spark reads.
EXPORTED_KEYS = Format(version=1, oldest=1)

# The entries under cache_dir. Their names depend on the version, so those of any other are never read.
CACHE = Format(version=1, oldest=1)

# The Kafka transport's formats. Version 2 spells messages as tagged JSON objects, where version 1 had nested lists.
KAFKA_FRAME = Format(version=2, oldest=1)
KAFKA_STATE = Format(version=2, oldest=1)
KAFKA_GENERATION = Format(version=1, oldest=1)

# The sinks' formats.
FILE_SINK_JOURNAL = Format(version=1, oldest=1)
KAFKA_SINK_PROGRESS = Format(version=1, oldest=1)
POSTGRES_SINK_COPY = Format(version=1, oldest=1)
