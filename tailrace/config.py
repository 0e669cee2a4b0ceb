"""`tailrace.toml`: its shape, and one clear message for each thing wrong with it."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args
from urllib.parse import quote

from pydantic import AfterValidator, Field, PlainValidator, ValidationError, ValidationInfo

from tailrace.config_values import Duration, LocalPath, Name, Section, matches_any
from tailrace.errors import ConfigError
from tailrace.kafka_config import KafkaCluster, KafkaConfig, SaslConfig, TlsConfig
from tailrace.sink_config import SINK_SECTIONS, SinkConfig

SOURCE_KINDS = {"mysql": "mysql", "postgresql": "postgres", "postgres": "postgres"}
"""By URL scheme."""
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_RELATIVE_FILE_OPTION = re.compile(r"[?&](ssl[-_]?(ca|cert|key|rootcert|crl)|passfile)=(?!/|%2F|(system)?(&|$))", re.I)
Options = TypeVar("Options")


def _source_url(url: str, info: ValidationInfo) -> str:
    if url.partition("://")[0] not in SOURCE_KINDS:
        raise ValueError("must start with mysql:// or postgresql://")
    address, mark, query = url.partition("?")
    folder = quote(str((info.context or {}).get("folder", ".")))
    return address + _RELATIVE_FILE_OPTION.sub(lambda option: f"{option[0]}{folder}/", mark + query)


def _placeholder(text: str) -> str:
    if not re.fullmatch(r"hex:([0-9A-Fa-f]{2})+|(?!hex:).+", text):
        raise ValueError("must be the connector's unavailable.value.placeholder: a text, or hex: and hex digits")
    return text


class WarehouseConfig(Section):
    path: LocalPath
    encryption: bool = True
    key_file: LocalPath = Field("tailrace.key", validate_default=True)


class TableConfig(Section):
    partition_by: tuple[str, ...] = ()


class SourceConfig(Section):
    """What every kind of source takes."""

    tables: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    commit_interval: Duration = 5.0
    deletion_vectors: bool = True
    table: Mapping[str, TableConfig] = Field(default_factory=dict)

    def selects(self, table: str) -> bool:
        return matches_any(table, self.tables) and not matches_any(table, self.exclude)

    def options_of(self, table: str) -> TableConfig:
        return _by_name(self.table, table) or TableConfig()


class DatabaseSourceConfig(SourceConfig):
    url: Annotated[str, AfterValidator(_source_url)] = Field(repr=False)

    @property
    def kind(self) -> str:
        return SOURCE_KINDS[self.url.partition("://")[0]]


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
    topic_id: str | None = None
    """Of a topic that may take the place of the one that the table was filled from."""


class DebeziumSourceConfig(SourceConfig):
    type: Literal["debezium"]
    topic_prefix: str | None = Field(None, min_length=1)
    topics: tuple[str, ...] = ()
    bootstrap_servers: str | None = None
    tls: TlsConfig | None = None
    sasl: SaslConfig | None = None
    unavailable_value_placeholder: Annotated[str, AfterValidator(_placeholder)] = "__debezium_unavailable_value"
    table: Mapping[str, DebeziumTableConfig] = Field(default_factory=dict)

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


def _source_section(given: object) -> type[SourceConfig]:
    return DebeziumSourceConfig if isinstance(given, dict) and "type" in given else DatabaseSourceConfig


def _source(given: object, info: ValidationInfo) -> SourceConfig:
    section = _source_section(given).model_validate(given, context=info.context)
    if isinstance(section, DebeziumSourceConfig):
        if not (section.topic_prefix or section.topics):
            raise ValueError("needs topic_prefix or topics")
        # A [kafka] section that has its own errors is absent from the data, and is reported by itself.
        if "kafka" in info.data:
            section.cluster(info.data["kafka"])
    return section


class Config(Section):
    warehouse: WarehouseConfig
    kafka: KafkaConfig | None = None
    sources: dict[Name, Annotated[SourceConfig, PlainValidator(_source)]] = Field(default_factory=dict)
    sinks: dict[Name, SinkConfig] = Field(default_factory=dict)


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise ConfigError(f"There is no config file {path}.", "Run `tailrace init URL`, or name one with -c.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {error}.", "It must be a TOML file in UTF-8.") from None
    try:
        return Config.model_validate(_expanded(document), context={"folder": path.absolute().parent})
    except ValidationError as error:
        problems = "\n".join(f"{path}: {_explained(problem, document)}" for problem in error.errors())
        raise ConfigError(problems) from None


def _expanded(value: Any) -> Any:
    match value:
        case dict():
            return {key: _expanded(item) for key, item in value.items()}
        case list():
            return [_expanded(item) for item in value]
        case str():
            return _VARIABLE.sub(_variable, value)
    return value


def _variable(reference: re.Match[str]) -> str:
    name = reference[1]
    if name not in os.environ:
        raise ConfigError(f"The config uses ${{{name}}}, which is not set.", f"Set the environment variable {name}.")
    return os.environ[name]


def _explained(problem: Mapping[str, Any], document: Mapping[str, Any]) -> str:
    *parents, key = steps = [str(step) for step in problem["loc"] if step != "[key]"]
    place = ".".join(steps)
    if problem["type"] == "missing":
        return f"{place} is required."
    if problem["type"] == "tuple_type":
        return f'{place} must be a list, such as ["name"].'
    if problem["type"] != "extra_forbidden":
        return f"{place} {problem['msg'].removeprefix('Value error, ').removeprefix('Input ')}."
    known = list(_section_at(parents, document).model_fields)
    near = difflib.get_close_matches(key, known, n=1)
    return f"{place} is not a setting. " + (f"Did you mean {near[0]}?" if near else f"Use {', '.join(known)}.")


def _section_at(steps: list[str], document: Mapping[str, Any]) -> Any:
    section: Any = Config
    if steps[:1] == ["sinks"]:
        section, steps = SINK_SECTIONS[_expanded(document["sinks"][steps[1]]["type"])], steps[2:]
    elif steps[:1] == ["sources"]:
        section, steps = _source_section(document["sources"][steps[1]]), steps[2:]
    for step in steps:
        # A step is either a section's key, or a name that the user chose in a dict of sections.
        section = section.model_fields[step].annotation if hasattr(section, "model_fields") else get_args(section)[1]
        if isinstance(section, UnionType):
            section = get_args(section)[0]
    return section
