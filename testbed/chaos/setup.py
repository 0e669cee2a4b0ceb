"""How the product is deployed in one run."""

from dataclasses import dataclass

MODES = ("one-process", "kafka")
STORAGES = ("local", "s3")
CATALOGS = ("sqlite", "postgres")
SOURCES = ("mysql", "postgres")
SINKS = ("file", "kafka", "postgres")
AUDITOR_SINK = "auditor"
"""No daemon publishes to it. Its progress keeps upkeep from the versions that have yet to be checked."""
_PLACES = ("local", "sqlite"), ("s3", "postgres"), ("local", "postgres")


@dataclass(frozen=True)
class Setup:
    mode: str = "one-process"
    storage: str = "local"
    catalog: str = "sqlite"
    sources: tuple[str, ...] = SOURCES
    sinks: tuple[str, ...] = SINKS
    sabotage: str | None = None
    may_mount: bool = True
    history: bool = True

    @classmethod
    def of(cls, seed: int) -> "Setup":
        """Any six seeds in a row give every mode with every storage and catalog. S3 needs a Postgres catalog.

        Every fifth seed keeps no history.
        """
        return cls(MODES[(seed - 1) % len(MODES)], *_PLACES[(seed - 1) % len(_PLACES)], history=seed % 5 != 0)

    @property
    def roles(self) -> tuple[str, ...]:
        """One for each daemon."""
        return ("capture", "process", "publish") if self.mode == "kafka" else ("all",)

    @property
    def hosts(self) -> tuple[str, ...]:
        needs = {
            "catalog": self.catalog == "postgres",
            "target": "postgres" in self.sinks,
            "s3": self.storage == "s3",
            "broker": self.mode == "kafka" or "kafka" in self.sinks,
        }
        return *self.sources, *(name for name, is_needed in needs.items() if is_needed)

    def __str__(self) -> str:
        return f"{self.mode}, {self.storage} storage, {self.catalog} catalog{'' if self.history else ', no history'}"
