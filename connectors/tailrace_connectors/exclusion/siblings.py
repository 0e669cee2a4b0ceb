"""The tables of one name in a source's many databases, by which a new database's table is judged."""

from collections import defaultdict
from collections.abc import Iterable

from tailrace.config.sources import SourceConfig
from tailrace.stream.hidden_columns import hidden_in, revealed
from tailrace.stream.messages import SourceTable


class Siblings:
    def __init__(self, config: SourceConfig, known: Iterable[SourceTable] = ()) -> None:
        self._config = config
        self._examples = defaultdict[str, dict[object, SourceTable]](dict)
        """By section, one table for each layout of shown and hidden columns."""
        for table in known:
            if (section := config.section_name(table.name)) != table.name:
                self._examples[section][*table.schema.names, *hidden_in(table).items()] = table

    def of(self, table: SourceTable) -> list[SourceTable]:
        """Return those with the same columns if there are any, so that a database that lags behind has no say."""
        examples = list(self._examples.get(self._config.section_name(table.name), {}).values())
        names = revealed(table).schema.names if examples else None
        return [it for it in examples if revealed(it).schema.names == names] or examples
