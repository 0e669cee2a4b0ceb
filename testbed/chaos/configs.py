"""The config files of a rig."""

from collections.abc import Mapping
from pathlib import Path

from testbed.chaos.bank import CHUNK_ROWS
from testbed.chaos.setup import AUDITOR_SINK, Setup
from testbed.chaos.world import World
from testbed.servers.s3 import ACCESS_KEY, REGION, SECRET_KEY

_PERIODS = {"local": ("400ms", "2s"), "s3": ("1s", "5s")}
"""Of commits and of upkeep. Requests to S3 would otherwise take most of a small machine."""


class Configs:
    def __init__(self, home: Path, setup: Setup, world: World, databases: Mapping[str, str]) -> None:
        """`databases` are the names on the servers of the sources, the catalog and the Postgres sink."""
        self._setup = setup
        self._world = world
        self._databases = databases
        self._commit_interval, self._upkeep_interval = _PERIODS[setup.storage]
        self.prefix = databases[setup.sources[0]]
        self.topic = f"{self.prefix}.changes"
        self._bucket = world["s3"].server.bucket().url if setup.storage == "s3" else None
        self.daemons = home / "tailrace.toml"
        self.auditor = home / "auditor.toml"
        text = self._warehouse(linked=True) + self._sources() + self._sinks() + self._upkeep()
        self.daemons.write_text(f'{text}[sinks.{AUDITOR_SINK}]\ntype = "file"\npath = "unused"\n{self._selection()}')
        self.auditor.write_text(self._warehouse(linked=False, options='keep_dropped = "1ms"\n') + self._sources())

    def _address(self, name: str, *, linked: bool = True) -> str:
        host = self._world[name]
        return f"127.0.0.1:{host.link.port if linked else host.server.port}"

    def _warehouse(self, options: str = "", *, linked: bool) -> str:
        text = f'[warehouse]\npath = "{self._bucket or "disk/warehouse"}"\ncache_dir = "cache"\n{options}'
        if self._setup.catalog == "postgres":
            # In clear, so that the link can tell a commit.
            place = f"{self._address('catalog', linked=linked)}/{self._databases['catalog']}?sslmode=disable"
            text += f'catalog = "postgresql://postgres@{place}"\n'
        if self._bucket:
            text += f'[warehouse.s3]\nendpoint = "http://{self._address("s3", linked=linked)}"\nregion = "{REGION}"\n'
            text += f'access_key = "{ACCESS_KEY}"\nsecret_key = "{SECRET_KEY}"\n'
        return text

    def _sources(self) -> str:
        text = ""
        for name in self._setup.sources:
            url = self._world[name].server.url(self._databases[name])
            text += f'[sources.{name}]\nurl = "{url.replace(self._address(name, linked=False), self._address(name))}"\n'
            text += f'commit_interval = "{self._commit_interval}"\nsnapshot_chunk_rows = {CHUNK_ROWS}\n'
            text += f"history = {str(self._setup.history).lower()}\n"
        return text

    def _sinks(self) -> str:
        text = ""
        if "broker" in self._setup.hosts:
            text += f'[kafka]\nbootstrap_servers = "{self._address("broker")}"\ntopic_prefix = "{self.prefix}"\n'
            text += f"transport = {'true' if self._setup.mode == 'kafka' else 'false'}\n"
        for kind in self._setup.sinks:
            text += f'[sinks.{kind}]\ntype = "{kind}"\n{self._destination(kind)}\n{self._selection()}'
        return text

    def _destination(self, kind: str) -> str:
        if kind == "postgres":
            # In clear, so that the link can tell a commit.
            return (
                f'url = "postgresql://postgres@{self._address("target")}/{self._databases["target"]}?sslmode=disable"'
            )
        return 'path = "disk/events"' if kind == "file" else f'topic = "{self.topic}"'

    def _upkeep(self) -> str:
        retention = 'retention = "3s"\nlog_retention = "3s"\n'
        return f'[upkeep]\ninterval = "{self._upkeep_interval}"\nsmall_files = 8\n{retention}'

    def _selection(self) -> str:
        return f"tables = {[f'{name}.*' for name in self._setup.sources]}\n"
