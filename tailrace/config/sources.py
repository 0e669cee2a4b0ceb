"""A `[sources.NAME]` section."""

import re
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Annotated, Literal, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from tailrace.config.kafka import KafkaCluster, KafkaConfig, MayUseKafka, SaslConfig, TlsConfig
from tailrace.config.qualified_names import split_name
from tailrace.config.registry import SOURCES, source_kind_of
from tailrace.config.source_urls import scheme_problem
from tailrace.config.values import Duration, LocalPath, Section, matches_any, secret_field, with_files_beside_config

Options = TypeVar("Options")
_UNSET_URL = "mysql://"


def _source_url(url: str, info: ValidationInfo) -> str:
    if problem := scheme_problem(url):
        raise ValueError(problem)
    return with_files_beside_config(url, info)


def _for_postgres(name: str, info: ValidationInfo) -> str:
    url = info.data.get("url", _UNSET_URL)
    if url != _UNSET_URL and source_kind_of(url.partition("://")[0]) != "postgres":
        raise ValueError("is only for Postgres")
    return name


def _publication(name: str, info: ValidationInfo) -> str:
    if not 0 < len(name.encode()) <= 63 or not name.isprintable():
        raise ValueError("must be a publication's name as pg_publication shows it, of 1 to 63 bytes")
    return _for_postgres(name, info)


def _slot(name: str, info: ValidationInfo) -> str:
    if not re.fullmatch(r"[a-z0-9_]{1,63}", name):
        raise ValueError("must be a name of 1 to 63 lower-case letters, digits or _")
    return _for_postgres(name, info)


def _schemas(patterns: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    if not patterns:
        raise ValueError("needs at least one name or pattern")
    _for_postgres("", info)
    return patterns


def _databases(patterns: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    if not patterns:
        raise ValueError("needs at least one name or pattern")
    if source_kind_of(info.data.get("url", _UNSET_URL).partition("://")[0]) != "mysql":
        raise ValueError("is only for MySQL and MariaDB")
    return patterns


def _source_type(name: object) -> object:
    names = [name for name, kind in SOURCES.items() if kind.config]
    if name not in names:
        raise ValueError(f"should be {' or '.join(map(repr, names))}")
    return name


def _placeholder(text: str) -> str:
    if not re.fullmatch(r"hex:([0-9A-Fa-f]{2})+|(?!hex:).+", text):
        raise ValueError("must be the connector's unavailable.value.placeholder: a text, or hex: and hex digits")
    return text


class TableConfig(Section):
    partition_by: tuple[str, ...] = ()
    exclude_columns: tuple[str, ...] = ()
    hash_columns: tuple[str, ...] = ()
    where: str | None = None
    history: bool | None = None
    history_retention: Duration | None = None
    encryption: bool | None = None
    deletion_vectors: bool | None = None
    merge: tuple[str, ...] = ()
    """Patterns for tables of other names that are shards of this one."""

    @property
    def withheld_columns(self) -> tuple[str, ...]:
        """The columns whose clear values must not pass the capture."""
        return *self.exclude_columns, *self.hash_columns


class ShardPlace(NamedTuple):
    database: str
    table: str
    merged: str

    def matches(self, patterns: tuple[str, ...]) -> bool:
        """Only a pattern with a dot sees the database, or `t*` would match every table of `tenant_1`."""
        dotted = tuple(pattern for pattern in patterns if "." in pattern)
        return matches_any(self.merged, patterns) or matches_any(f"{self.database}.{self.table}", dotted)


_NO_OPTIONS = TableConfig()


class SourceConfig(MayUseKafka):
    """What every kind of source takes."""

    tables: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    commit_interval: Duration = 5.0
    deletion_vectors: bool | None = None
    history: bool = False
    history_retention: Duration | None = None
    on_drop: Literal["drop", "keep"] = "drop"
    snapshot_chunk_rows: int = Field(default=250_000, ge=1)
    snapshot_connections: int = Field(default=4, ge=1, le=32)
    snapshot_rows_per_second: int | None = Field(default=None, ge=1)
    reread_pause_ratio: float = Field(default=2, ge=0, allow_inf_nan=False)
    table: Mapping[str, TableConfig] = Field(default_factory=dict)

    @property
    def kind(self) -> str:
        """Its name in the registry."""
        return str(dict(self)["type"])

    @property
    def keeps_databases(self) -> bool:
        """Whether each table lands in the database that it has at the source, and so is called DATABASE.TABLE."""
        return False

    def place_of(self, source: str, table: str) -> tuple[str, str]:
        """Return the table's database and name in the warehouse. `source` is the name of this section."""
        return (self.keeps_databases and split_name(table)) or (source, table)

    def selects(self, table: str) -> bool:
        return matches_any(table, self.tables) and not matches_any(table, self.exclude)

    def section_name(self, table: str) -> str:
        """Return the name of the section that has the table's options."""
        return self.place_of("", table)[1]

    def section_names(self, table: str) -> tuple[str, ...]:
        """Return `section_name`, followed by the name of a section for that table in its own database alone."""
        database, name = self.place_of("", table)
        return (name, f"{database}.{name}") if database else (self.section_name(table),)

    def sections_of(self, table: str) -> list[TableConfig]:
        return [section for name in self.section_names(table) if (section := _by_name(self.table, name))]

    def options_of(self, table: str) -> TableConfig:
        """A section for one database overrides the other only in the keys that it sets."""
        options, *narrower = self.sections_of(table) or [_NO_OPTIONS]
        overrides = {key: getattr(section, key) for section in narrower for key in section.model_fields_set}
        return options.model_copy(update=overrides) if overrides else options

    def keeps_history(self, *names: str) -> bool:
        """`names` are the table's name, and then any earlier one whose section still applies to its history."""
        own = (self.options_of(name).history for name in names)
        return next((setting for setting in own if setting is not None), self.history)

    def history_retention_of(self, *names: str) -> float | None:
        own = (self.options_of(name).history_retention for name in names)
        return next(filter(None, own), self.history_retention)

    def encryption_of(self, table: str) -> bool | None:
        """None if the table has no setting of its own.

        Only a section with the exact name opens a table, as another may differ from it in letter case alone.
        """
        chosen = self.options_of(table).encryption
        exact = (self.table[name].encryption for name in self.section_names(table) if name in self.table)
        return chosen if chosen or False in exact else None

    def deletion_vectors_of(self, table: str) -> bool | None:
        """None if the config does not say. A new table then gets them, and any other stays as it is."""
        chosen = self.options_of(table).deletion_vectors
        return self.deletion_vectors if chosen is None else chosen


class DatabaseSourceConfig(SourceConfig):
    """A source that is chosen by its URL. Its tables can be read at any time, and so re-read and verified."""

    url: Annotated[str, AfterValidator(_source_url)] = secret_field(stand_in=_UNSET_URL)
    password: str | None = secret_field(default=None, pattern=r"^[^\x00]*$")
    password_file: LocalPath | None = None
    databases: Annotated[tuple[str, ...], AfterValidator(_databases)] = ()
    publication: Annotated[str, AfterValidator(_publication)] | None = None
    slot: Annotated[str, AfterValidator(_slot)] | None = None
    schemas: Annotated[tuple[str, ...], AfterValidator(_schemas)] = ()
    merge: bool = False

    @model_validator(mode="after")
    def _has_one_password(self) -> Self:
        if self.password is not None and self.password_file:
            raise ValueError("has both password and password_file; remove one of them")
        return self

    @model_validator(mode="after")
    def _has_shards_to_merge(self) -> Self:
        if self.merge and not self.followed_databases:
            raise ValueError("has merge = true, which needs `databases` for MySQL or `schemas` for Postgres")
        if not self.merge and (numbered := [name for name, options in self.table.items() if options.merge]):
            raise ValueError(f"needs merge = true, because its table {numbered[0]} has `merge`")
        return self

    @property
    def followed_databases(self) -> tuple[str, ...]:
        """The patterns of the databases or schemas. If there are any, the connector names tables DATABASE.TABLE."""
        return self.databases or self.schemas

    @property
    def keeps_databases(self) -> bool:
        return bool(self.followed_databases) and not self.merge

    def selects(self, table: str) -> bool:
        return self.selects_shard(table) if self.keeps_databases else super().selects(table)

    def place_of_shard(self, name: str) -> ShardPlace | None:
        """Say where a table is, and into which one it is merged. The first pattern that fits decides."""
        if not (parts := split_name(name)):
            return None
        numbered = (section for section, options in self.table.items() if matches_any(parts[1], options.merge))
        return ShardPlace(*parts, next(numbered, parts[1]))

    def selects_shard(self, name: str) -> bool:
        if not (place := self.place_of_shard(name)) or not matches_any(place.database, self.followed_databases):
            return False
        return place.matches(self.tables) and not (
            place.matches(self.exclude) or matches_any(place.table, self.exclude)
        )

    def for_shards(self) -> "DatabaseSourceConfig":
        """Return the config as the connector of a merging source needs it, which knows the tables by other names."""
        return _ShardsConfig.model_construct(self.model_fields_set, **dict(self))

    @property
    def kind(self) -> str:
        return str(source_kind_of(self.url.partition("://")[0]))

    @property
    def address(self) -> str:
        """The url's hosts and ports, as they are written."""
        return re.split("[/?]", self.url.partition("://")[2])[0].rpartition("@")[2]


class _ShardsConfig(DatabaseSourceConfig):
    def selects(self, table: str) -> bool:
        return self.selects_shard(table)

    def section_name(self, table: str) -> str:
        return place.merged if (place := self.place_of_shard(table)) else table


class Offsets(NamedTuple):
    partition: int
    first: int
    last: int


def _offsets(text: object) -> Offsets:
    match = re.fullmatch(r"(\d{1,9}):(\d{1,18})(?:-(\d{1,18}))?", text) if isinstance(text, str) else None
    if not match or int(match[2]) > int(match[3] or match[2]):
        raise ValueError('must be a partition with an offset or a range of them, such as "0:17" or "0:17-20"')
    return Offsets(int(match[1]), int(match[2]), int(match[3] or match[2]))


class DebeziumTableConfig(TableConfig):
    columns: dict[str, str] = Field(default_factory=dict)
    """Types for the columns whose messages do not say how to read them."""
    skip: tuple[Annotated[Offsets, PlainValidator(_offsets)], ...] = ()
    accept_gaps: tuple[Annotated[Offsets, PlainValidator(_offsets)], ...] = ()
    """Offsets among which compaction may have removed deletes. Unlike with `skip`, what is left of them is applied."""
    accept_missing_values: bool = False
    """Store NULL for a value that a message leaves out as unchanged, and that the table never had."""
    topic_id: str | None = None
    """Of a topic that may take the place of the one that the table was filled from."""


class DebeziumSourceConfig(SourceConfig):
    """It lies here, and not with its connector, because the apply side reads its tables' options too."""

    type: Annotated[str, PlainValidator(_source_type)]
    topic_prefix: str | None = Field(None, min_length=1)
    topics: tuple[str, ...] = ()
    bootstrap_servers: str | None = None
    tls: TlsConfig | None = None
    sasl: SaslConfig | None = None
    unavailable_value_placeholder: Annotated[str, AfterValidator(_placeholder)] = "__debezium_unavailable_value"
    table: Mapping[str, DebeziumTableConfig] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _names_topics(self) -> Self:
        if not (self.topic_prefix or self.topics):
            raise ValueError("needs topic_prefix or topics")
        if any(options.merge for options in self.table.values()):
            raise ValueError("cannot merge tables; only a MySQL or Postgres source can")
        return self

    def validate_with(self, kafka: KafkaConfig | None) -> None:
        self.cluster(kafka)

    def options_of(self, table: str) -> DebeziumTableConfig:
        return _by_name(self.table, table) or DebeziumTableConfig()

    def table_of(self, topic: str) -> str | None:
        """The name of the table that a topic would fill. None for a topic of something else."""
        prefix = f"{self.topic_prefix.rstrip('.')}." if self.topic_prefix else None
        if prefix and topic.startswith(prefix):
            return topic.removeprefix(prefix).replace(".", "__")
        return topic.rpartition(".")[2] if topic in self.topics else None

    def cluster(self, shared: KafkaConfig | None) -> KafkaCluster:
        if self.bootstrap_servers:
            return KafkaCluster.model_construct(bootstrap_servers=self.bootstrap_servers, tls=self.tls, sasl=self.sasl)
        if self.tls or self.sasl:
            raise ValueError("has tls or sasl but no bootstrap_servers; those of the shared cluster go under [kafka]")
        if shared is None:
            raise ValueError("needs bootstrap_servers, or a [kafka] section")
        return shared


def _by_name(sections: Mapping[str, Options], table: str) -> Options | None:
    alike = (options for name, options in sections.items() if name.casefold() == table.casefold())
    return sections.get(table) or next(alike, None)


def source_section(type_name: object) -> type[SourceConfig]:
    """An unknown type is reported by Debezium's section, along with whatever else is wrong."""
    if type_name is None:
        return DatabaseSourceConfig
    kind = SOURCES.get(str(type_name))
    section: type[SourceConfig] = resolve_name(kind.config) if kind and kind.config else DebeziumSourceConfig
    return section


def _validated(given: object, info: ValidationInfo) -> SourceConfig:
    return source_section(given.get("type") if isinstance(given, dict) else None).parse(given, info)


AnySourceConfig = Annotated[SourceConfig, PlainValidator(_validated)]
