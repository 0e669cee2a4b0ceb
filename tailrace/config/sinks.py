"""What every `[sinks.NAME]` section has. The settings of each type are described beside its sink."""

from pkgutil import resolve_name
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, PlainValidator, ValidationInfo

from tailrace.config.kafka import MayUseKafka
from tailrace.config.registry import SINKS
from tailrace.config.values import matches_any

Start = Literal["earliest", "snapshot", "latest"] | int


def _start(given: object) -> object:
    if given in ("earliest", "snapshot", "latest") or (type(given) is int and given >= 0):
        return given
    raise ValueError('must be "earliest", "snapshot", "latest" or a version, such as 12')


def _table_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns or not all("." in pattern or pattern == "*" for pattern in patterns):
        raise ValueError('must name tables with their database, such as ["shop.orders"] or ["shop.*"]')
    return patterns


class SinkSection(MayUseKafka):
    keeps_copies: ClassVar[bool] = False
    """Whether the sink keeps tables as they are now. It then needs nothing of one that is dropped or not selected."""

    type: str
    tables: Annotated[tuple[str, ...], AfterValidator(_table_patterns)]
    start: Annotated[Start, PlainValidator(_start)] = "earliest"

    @property
    def publishes_history(self) -> bool:
        """Whether the sink gets every change from its tables' histories, rather than each version's net changes."""
        return False

    def selects(self, full_name: str) -> bool:
        return matches_any(full_name, self.tables)


def sink_section(type_name: object) -> type[SinkSection]:
    if not isinstance(type_name, str) or type_name not in SINKS:
        raise ValueError(f"must have a type, one of {', '.join(SINKS)}")
    section: type[SinkSection] = resolve_name(SINKS[type_name])
    return section


def _validated(given: object, info: ValidationInfo) -> SinkSection:
    return sink_section(given.get("type") if isinstance(given, dict) else None).parse(given, info)


AnySinkSection = Annotated[SinkSection, PlainValidator(_validated)]
