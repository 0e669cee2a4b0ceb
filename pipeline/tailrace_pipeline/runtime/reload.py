"""Taking in a changed config file while the daemon runs."""

import logging
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from tailrace.base.cancellation import CancelScope
from tailrace.base.timers import Deadline
from tailrace.config.file import Config, parse_config, read_config
from tailrace.config.sources import SourceConfig
from tailrace.errors import ConfigError
from tailrace.warehouse.warehouse import Warehouse

logger = logging.getLogger(__name__)

_FILE_POLL_SECONDS = 0.5
_SETTLING_SECONDS = 1.0
"""How long the file must stay unchanged before it is used, because a half-written file may be valid too."""
_RELOADED_KEYS = {*SourceConfig.model_fields, "password", "password_file", "databases"}


class Reloader:
    """Replaces the warehouse's config when the file changes. Only some options of the sources are reloaded."""

    def __init__(self, warehouse: Warehouse, path: Path, on_change: Callable[[str], None] = lambda _: None) -> None:
        """`on_change` is given the name of each source whose options have changed, once they are in the config."""
        self._warehouse = warehouse
        self._path = path
        self._on_change = on_change
        self._is_asked = False

    def start(self, stop: CancelScope) -> None:
        """Start watching the file. Call this from the main thread. A config that came through a pipe is not watched."""
        if self._path.is_file():
            signal.signal(signal.SIGHUP, self._ask)
            threading.Thread(target=self._watch, args=[stop], name="config", daemon=True).start()

    def _ask(self, *_: object) -> None:
        self._is_asked = True

    def _watch(self, stop: CancelScope) -> None:
        seen = None
        handled = None
        settled = Deadline(_SETTLING_SECONDS)
        while not stop.wait(_FILE_POLL_SECONDS):
            is_asked = self._is_asked
            self._is_asked = False
            try:
                text = read_config(self._path)
                problem = ""
            except ConfigError as error:
                text = ""
                problem = error.cause
            if (text, problem) != seen:
                seen = (text, problem)
                settled.restart()
            if is_asked or (seen != handled and settled.has_passed):
                handled = seen
                if cause := problem or self._take(text):
                    logger.error("The changed config is ignored, and the last good one stays in use. %s", cause)

    def _take(self, text: str) -> str | None:
        """Put the config to use, or return what is wrong with it."""
        try:
            wanted = parse_config(text, self._path)
        except ConfigError as error:
            return error.cause
        current = self._warehouse.config
        sections = _fixed_sections(current)
        wanted_sections = _fixed_sections(wanted)
        names = sections | wanted_sections
        if differing := [name for name in names if sections.get(name) != wanted_sections.get(name)]:
            logger.warning("The change to %s takes effect only after a restart.", ", ".join(differing))
        changed = {}
        for name in wanted.sources.keys() & current.sources.keys():
            options = wanted.sources[name]
            # The new options may make sense only with the new url, so they wait for the restart. Newly excluded and
            # hashed columns apply at once, and so does a new `where`.
            if f"[sources.{name}]" in differing:
                options = _with_exclusions(current.sources[name], options)
            if _given(options) != _given(current.sources[name]):
                changed[name] = options
        self._warehouse.config = current.model_copy(update={"sources": current.sources | changed})
        for name in changed:
            self._on_change(name)
            logger.info("%s: its options have changed, and are now in use", name)
        return None


def _fixed_sections(config: Config) -> dict[str, object]:
    """Return the settings that only a restart can change, by section."""
    sources = {
        f"[sources.{name}]": {key: value for key, value in options if key not in _RELOADED_KEYS}
        for name, options in config.sources.items()
    }
    sinks = {f"[sinks.{name}]": options for name, options in config.sinks.items()}
    others = {f"[{name}]": getattr(config, name) for name in ("warehouse", "kafka", "upkeep", "monitoring")}
    return {**others, **sources, **sinks}


def _with_exclusions(current: SourceConfig, wanted: SourceConfig) -> SourceConfig:
    """Return the current options, extended to exclude, hash and filter what the wanted options do."""
    sections = dict(current.table)
    for name, table in wanted.table.items():
        section = current.options_of(name)
        longer: dict[str, object] = {
            option: (*getattr(section, option), *added)
            for option in ("exclude_columns", "hash_columns")
            if (added := [column for column in getattr(table, option) if column not in getattr(section, option)])
        }
        if table.where not in (None, section.where):
            longer["where"] = table.where
        if longer:
            sections = {
                it: own for it, own in sections.items() if own is not section or it.casefold() != name.casefold()
            }
            sections[name] = section.model_copy(update=longer)
    return current.model_copy(update={"table": sections})


def _given(options: SourceConfig) -> object:
    """Return a value to compare options by. It tells an empty `exclude_columns` from an absent one."""
    return options, [table.model_fields_set for table in options.table.values()]
