"""Keeping the clear values of hashed and excluded columns from whoever reads an earlier version of a table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tailrace.config.sources import TableConfig
from tailrace.crypto.value_hashes import Hasher
from tailrace.delta.log.actions import Metadata
from tailrace.delta.schema.masks import Mask
from tailrace.stream.hidden_columns import hashed_in, hidden_in, narrowed, revealed
from tailrace.stream.lineage import successors_of
from tailrace.stream.source_metadata import SourceMetadata, has_source
from tailrace.stream.withheld_columns import Former, Withheld, described_by, withheld_in


@dataclass(frozen=True)
class ColumnMasking:
    """It goes by the table's latest version, and also by the config.

    So a sink that starts together with the capture does not get ahead of a new list, and nor does a paused table.
    """

    hasher: Hasher | None = None
    """A table that is opened by its folder has none, and shows NULL in the place of hashes that it does not store."""
    options: Callable[[], TableConfig | None] = lambda: None

    def applies_to(self, metadata: Metadata) -> bool:
        return has_source(metadata)

    def shown(self, metadata: Metadata, latest: Metadata, between: Callable[[], Sequence[Metadata]]) -> Metadata:
        if has_source(metadata) and not has_source(latest):
            # The table has outlived its source. What was withheld until then stays so.
            latest = next(filter(has_source, reversed(between())), metadata)
        if not (withheld := [*withheld_in(latest), *self._newly_listed(latest)]):
            return metadata
        hashed = hashed_in(described_by(metadata))
        current = set(latest.physical_names.values())
        masks = {}
        for column in metadata.schema:
            physical_name = metadata.physical_names[column.name]
            rules = [(it, own.is_hashed) for it in withheld for own in it.formers if own.physical_name == physical_name]
            if not rules and physical_name not in current:
                found = _rules_of_successors(physical_name, [metadata, *between(), latest], withheld)
                rules = [(it, column.name in hashed) for it in found]
            if not all(rule.is_hashed for rule, _ in rules):
                masks[column.name] = Mask(column.type, None)
            elif not all(is_hashed for _, is_hashed in rules):
                masks[column.name] = Mask(column.type, self.hasher)
        return _described_as_hashed(metadata, masks).with_masks(masks) if masks else metadata

    def _newly_listed(self, latest: Metadata) -> list[Withheld]:
        options = self.options()
        if not (options and options.withheld_columns and has_source(latest)):
            return []
        table = described_by(latest)
        listed = {name.casefold(): True for name in options.hash_columns}
        # A key cannot be excluded. That blocks the table, and must not send events without a key meanwhile.
        key = {name.casefold() for name in table.key}
        listed |= {name.casefold(): False for name in options.exclude_columns if name.casefold() not in key}
        hashed = hashed_in(table)
        stored = {name.casefold(): (Former(it, name in hashed),) for name, it in latest.physical_names.items()}
        return [Withheld(name, is_hashed, stored.get(name, ())) for name, is_hashed in listed.items()]


def _rules_of_successors(physical_name: str, versions: Sequence[Metadata], withheld: list[Withheld]) -> list[Withheld]:
    """Return the withheld columns that a column became after it had left the table, as by a change of its type."""
    successors = successors_of(physical_name, versions)
    names = set(successors.values())
    rules = [
        column
        for column in withheld
        if any(it.physical_name in successors for it in column.formers)
        # Another column may have taken the name of a final one.
        or (column.name.casefold() in names and not (column.is_final and column.formers))
    ]
    if rules or not successors.keys().isdisjoint(versions[-1].physical_names.values()):
        return rules
    # Release 0.1.0 kept no record of an excluded column that the source renamed afterwards.
    excluded = {name.casefold() for it in versions for name in hidden_in(described_by(it))}
    return [Withheld(name, is_hashed=False) for name in names & excluded]


def _described_as_hashed(metadata: Metadata, masks: dict[str, Mask]) -> Metadata:
    """A sink that encodes values by their types at the source must not take a hash for a UUID or a number."""
    source = SourceMetadata.of(metadata)
    if not source or not (new := {name: False for name, mask in masks.items() if mask.hasher}):
        return metadata
    table = described_by(metadata)
    definition = narrowed(revealed(table), {**hidden_in(table), **new}, {*hashed_in(table), *new}).definition
    return replace(metadata, properties={**metadata.properties, **replace(source, definition=definition).properties()})
