"""`tailrace.toml`: its shape, and one clear message for each thing wrong with it."""

import contextlib
import difflib
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from pydantic import Field, ValidationError, field_validator

from tailrace.config.console import ConsoleConfig
from tailrace.config.flight import FlightConfig
from tailrace.config.kafka import KafkaConfig
from tailrace.config.monitoring import MonitoringConfig
from tailrace.config.sinks import AnySinkSection, sink_section
from tailrace.config.sources import AnySourceConfig, DatabaseSourceConfig, SourceConfig, source_section
from tailrace.config.upkeep import UpkeepConfig
from tailrace.config.values import Name, Section, stand_in_of, unset_variable
from tailrace.config.variables import Place, expanded, withhold
from tailrace.config.warehouse import WarehouseConfig
from tailrace.errors import ConfigError


class ImportsConfig(Section):
    allowed_hosts: tuple[str, ...] = ()
    _folder: Path = Path()

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("folder", Path())

    @property
    def folder(self) -> Path:
        """The config's, where a relative path is looked for after the working directory."""
        return self._folder

    @field_validator("allowed_hosts")
    @classmethod
    def _only_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        if any("/" in host or "@" in host for host in hosts):
            raise ValueError('must hold hosts, not URLs: "data.example.com", "*.example.com" or "minio:9000"')
        return hosts


class Config(Section):
    warehouse: WarehouseConfig
    kafka: KafkaConfig | None = None
    imports: ImportsConfig = Field({}, validate_default=True)
    upkeep: UpkeepConfig = UpkeepConfig()
    monitoring: MonitoringConfig = MonitoringConfig()
    console: ConsoleConfig = ConsoleConfig()
    flight: FlightConfig | None = None
    sources: dict[Name, AnySourceConfig] = Field(default_factory=dict)
    sinks: dict[Name, AnySinkSection] = Field(default_factory=dict)

    @field_validator("sources")
    @classmethod
    def _share_no_slot(cls, sources: dict[str, SourceConfig]) -> dict[str, SourceConfig]:
        users: dict[tuple[str, str], str] = {}
        for name, source in sources.items():
            if isinstance(source, DatabaseSourceConfig) and source.slot and source.address:
                first = users.setdefault((source.address, source.slot), name)
                if first != name:
                    raise ValueError(f"{first} and {name} name the same slot on one server; give each its own")
        return sources


def load_config(path: Path) -> Config:
    return parse_config(read_config(path), path)


def read_config(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise ConfigError(f"There is no config file {path}.", "Run `tailrace init URL`, or name one with -c.") from None
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None


def parse_config(text: str, path: Path) -> Config:
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise _unreadable(path, error) from None
    unset: dict[Place, str] = {}
    document = expanded(document, partial(_stand_in, document, unset))
    try:
        config = Config.model_validate(document, context={"folder": path.absolute().parent})
    except ValidationError as error:
        problems = "\n".join(f"{path}: {_explained(problem, document)}" for problem in error.errors())
        raise ConfigError(problems) from None
    withhold(config, unset)
    return config


def _stand_in(document: Mapping[str, Any], unset: dict[Place, str], place: Place, variable: str) -> str:
    """For a value whose variable is not set. If it is part of a secret, note that in `unset`, and otherwise raise."""
    for setting in (place, place[:-1]):  # A setting may be a table, as a webhook's headers are.
        with contextlib.suppress(LookupError, TypeError, AttributeError):  # The keys lead to no setting.
            try:
                section = _section_at(setting[:-1], document)
            except ValueError:  # The sink's type is unknown, which validation will report.
                return ""
            if (stand_in := stand_in_of(section.model_fields[setting[-1]])) is not None:
                unset[setting] = variable
                return stand_in
    raise unset_variable(variable)


def _unreadable(path: Path, error: Exception) -> ConfigError:
    return ConfigError(f"Cannot read {path}: {error}.", "It must be a TOML file in UTF-8.")


def _explained(problem: Mapping[str, Any], document: Mapping[str, Any]) -> str:
    steps = [str(step) for step in problem["loc"] if step != "[key]"]
    *parents, key = steps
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


def _section_at(steps: Sequence[str], document: Mapping[str, Any]) -> Any:
    """The class that describes the table to which these keys lead."""
    section: Any = Config
    match steps:
        case ["sinks" | "sources" as group, name, *steps]:
            section_of_type = sink_section if group == "sinks" else source_section
            section = section_of_type(expanded(document[group][name].get("type")))
    for step in steps:
        # A step is either a section's key, or a name that the user chose in a dict of sections.
        section = section.model_fields[step].annotation if hasattr(section, "model_fields") else get_args(section)[1]
        if isinstance(section, UnionType):
            section = get_args(section)[0]
    return section
