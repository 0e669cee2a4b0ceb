"""The `tailrace` command, forked from a server that has done the imports and loaded the kernels.

That work takes the installed command over a second at each start. A fork is still a process of its own, with real exit
codes, signals and pipes, and with the caller's current environment.
"""

import contextlib
import functools
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import BinaryIO


def fork(function: Callable[..., object], *arguments: object) -> BaseProcess:
    """Start a process that calls the function."""
    _start_server()
    process = multiprocessing.get_context("forkserver").Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


@functools.cache
def _start_server() -> None:
    multiprocessing.set_forkserver_preload(["testbed.preload"])
    with contextlib.chdir(Path(__file__).parents[1]):  # The server finds the testbed only in its current folder.
        multiprocessing.forkserver.ensure_running()


class ForkedCommand:
    """Has the methods of `subprocess.Popen` that watch and end a process."""

    def __init__(self, words: Sequence[str], cwd: Path, stdout: BinaryIO, stderr: BinaryIO) -> None:
        self.args = ["tailrace", *words]
        # A Connection is how multiprocessing passes a file descriptor on.
        with Connection(os.dup(stdout.fileno())) as output, Connection(os.dup(stderr.fileno())) as errors:
            self._process = fork(_run_command, self.args, cwd, dict(os.environ), output, errors)
        self.pid = self._process.pid or 0

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout or 0)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def run(words: Sequence[str], cwd: Path, timeout: float) -> subprocess.CompletedProcess[bytes]:
    """As `subprocess.run` with `capture_output`."""
    deadline = time.monotonic() + timeout
    with contextlib.ExitStack() as stack:
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        for reader in readers:
            stack.callback(os.close, reader)
        with os.fdopen(writers[0], "wb") as stdout, os.fdopen(writers[1], "wb") as stderr:
            command = ForkedCommand(words, cwd, stdout, stderr)
        stack.callback(command.kill)
        received = {reader: bytearray() for reader in readers}
        unfinished = list(readers)
        while unfinished:
            ready = wait(unfinished, deadline - time.monotonic())
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(command.args, timeout, *map(bytes, received.values()))
            for reader in (reader for reader in readers if reader in ready):
                if chunk := os.read(reader, 2**16):
                    received[reader] += chunk
                else:
                    unfinished.remove(reader)
        exit_code = command.wait(deadline - time.monotonic())
    return subprocess.CompletedProcess(command.args, exit_code, *map(bytes, received.values()))


def _run_command(words: list[str], cwd: Path, environment: dict[str, str], *streams: Connection) -> None:
    from tailrace_pipeline.cli.launcher import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    for descriptor, stream in enumerate(streams, 1):
        os.dup2(stream.fileno(), descriptor)
        stream.close()
    # The inherited objects remember whether the server's streams were a terminal, or could seek.
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    sys.argv = words
    main()
