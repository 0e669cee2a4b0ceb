"""What the database servers share. All offer TLS; only the admin logs in without a password."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

from testbed.databases import Database
from testbed.servers.certificates import Authority
from testbed.servers.programs import install

Result = TypeVar("Result")
IS_ROOT = os.geteuid() == 0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def eventually(attempt: Callable[[], Result], seconds: float = 60) -> Result:
    """Call `attempt` until it succeeds, and return its result.

    It fails by raising or by returning a false value, such as False or an empty list. None is a success, since that is
    what a function made of asserts returns.
    """
    deadline = time.monotonic() + seconds
    pause = 0.02
    while True:
        started = time.monotonic()
        try:
            result = attempt()
            if result is None or result:
                return result
            raise AssertionError(f"still {result!r} after {seconds} s")
        except Exception:
            if time.monotonic() > deadline:
                raise
        # A costly attempt earns a longer pause, or polling would take the CPU from what it waits for.
        time.sleep(max(pause, min(time.monotonic() - started, 0.5)))
        pause = min(pause * 1.2, 0.2)


class Server(ABC):
    kind: str
    package: str
    crash_signal: signal.Signals
    database_class: type[Database]
    thrifty_flags: tuple[str, ...] = ()
    is_thrifty = False
    """Whether to leave out the work that guards against a power cut. What was written still outlives `crash`.

    The tests turn this on. Benchmarks measure servers as they come.
    """

    def __init__(self, version: str, *flags: str) -> None:
        self.bin = self.programs(version)
        self.port = free_port()
        self.flags = (*self.thrifty_flags, *flags) if self.is_thrifty else flags
        self.home = Path(tempfile.mkdtemp(prefix=f"tailrace-{self.kind}-"))
        self.authority = Authority(self.home)
        self.certificate, self.key = self.authority.issue("server")
        try:
            self.initialise()
            self.start()
        except BaseException:
            shutil.rmtree(self.home, ignore_errors=True)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self.home)

    def programs(self, version: str) -> Path:
        return install(f"{self.package}={version}")

    def start(self) -> None:
        log = self.home / "server.log"
        with log.open("ab") as stream:
            self.process = self.launch(stdout=stream, stderr=stream, start_new_session=True)
        try:
            eventually(lambda: self.connect().close(), seconds=120)
        except Exception as error:
            self.crash()
            raise RuntimeError(f"{self.kind} did not start:\n{log.read_text()[-2000:]}") from error
        except BaseException:
            self.crash()
            raise

    def crash(self) -> None:
        self.process.send_signal(self.crash_signal)
        self.process.wait()

    @contextlib.contextmanager
    def database(self, options: str = "") -> Iterator[Database]:
        """`options` are those of CREATE DATABASE."""
        name = "db_" + uuid.uuid4().hex[:8]
        with self.connect() as admin:
            admin.cursor().execute(f"CREATE DATABASE {name} {options}")
        database = self.database_class(self, name)
        try:
            yield database
        finally:
            database.release()

    @abstractmethod
    def initialise(self) -> None: ...

    @abstractmethod
    def launch(self, **options: Any) -> subprocess.Popen[bytes]: ...

    @abstractmethod
    def connect(self, database: str | None = None) -> Any:
        """An admin's connection, in autocommit mode."""

    @abstractmethod
    def url(self, database: str) -> str: ...
