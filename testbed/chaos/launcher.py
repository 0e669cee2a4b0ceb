"""The `tailrace` command with its failpoints armed, forked from a server that has done the imports."""

import errno
import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tailrace.base import failpoints
from tailrace.catalog.catalog import Catalog, TableEntry
from tailrace.errors import StorageError, TailraceError
from tailrace.storage.local import LocalStorage
from tailrace_pipeline import service
from tailrace_pipeline.cli import launcher as cli
from tailrace_pipeline.publish import publisher
from testbed.caches.chaos import put_keys_on_disk
from testbed.chaos.sabotage import SABOTAGES
from testbed.chaos.setup import AUDITOR_SINK
from testbed.chaos.traps import FULL_DISK, LOST_ANSWER, Traps
from testbed.forks import fork

CAME_UP = "\nThe tasks have started\n"
"""In a process's log."""


class Launch:
    """One process of the product. SIGUSR1 makes it write its stacks to its log."""

    def __init__(self, words: Sequence[str], log: Path, traps: Traps, sabotage: str | None) -> None:
        self.log = log
        log.write_text(f"$ tailrace {' '.join(words)}\n")
        self._process = fork(_run, words, log, traps, sabotage)
        self.pid = self._process.pid or 0
        self.was_told_to_end = False

    @property
    def exit_code(self) -> int | None:
        return self._process.exitcode

    def send(self, number: signal.Signals) -> None:
        self.was_told_to_end |= number in (signal.SIGKILL, signal.SIGTERM)
        try:
            if self.exit_code is None:
                os.kill(self.pid, number)
        except ProcessLookupError:
            pass

    def output(self) -> str:
        return self.log.read_text(errors="replace")


def _run(words: Sequence[str], log: Path, traps: Traps, sabotage: str | None) -> None:
    os.setsid()  # As the servers do: Ctrl-C is for the harness, which ends them.
    with log.open("ab") as stream:
        for descriptor in (1, 2):
            os.dup2(stream.fileno(), descriptor)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)

    def die_if_trapped(name: str) -> None:
        if traps.springs(name):
            print(f"Killed at the failpoint {name}", file=sys.stderr, flush=True)
            traps.leave_note()
            os.kill(os.getpid(), signal.SIGKILL)

    failpoints.observer = die_if_trapped
    _spoil_writes(traps)
    put_keys_on_disk()
    _show_bugs()
    _note_milestones(traps)
    _leave_out_auditor()
    if sabotage:
        SABOTAGES[sabotage]()
    sys.argv = ["tailrace", *words]
    cli.main()


def _spoil_writes(traps: Traps) -> None:
    real_fsync = os.fsync

    def fsync(descriptor: int) -> None:
        if traps.is_armed(FULL_DISK):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_fsync(descriptor)

    def timing_out(put: Callable[..., object]) -> Callable[..., object]:
        def put_and_time_out(*arguments: Any, **options: Any) -> object:
            outcome = put(*arguments, **options)
            if traps.springs(LOST_ANSWER):
                raise StorageError(f"Cannot write {arguments[1]}: {os.strerror(errno.ETIMEDOUT)}.")
            return outcome

        return put_and_time_out

    patch.object(os, "fsync", fsync).start()
    for method in ("put", "put_if_absent"):
        patch.object(LocalStorage, method, timing_out(getattr(LocalStorage, method))).start()


def _note_milestones(traps: Traps) -> None:
    run_together = vars(service)["run_together"]
    remove_table = Catalog.remove_table

    def note_and_run(*arguments: Any) -> object:
        os.write(2, CAME_UP.encode())
        return run_together(*arguments)

    def note_and_remove(catalog: Catalog, entry: TableEntry) -> None:
        traps.note_unlisting(entry.folder)
        remove_table(catalog, entry)

    patch.object(service, "run_together", note_and_run).start()
    patch.object(Catalog, "remove_table", note_and_remove).start()


def _leave_out_auditor() -> None:
    sink_tasks = publisher.sink_tasks

    def of_real_sinks(*arguments: Any, **options: Any) -> object:
        return {name: task for name, task in sink_tasks(*arguments, **options).items() if AUDITOR_SINK not in name}

    patch.object(publisher, "sink_tasks", of_real_sinks).start()


def _show_bugs() -> None:
    """As `--debug` does, which would also print the traceback of each error that is no bug."""
    explained = cli._explained

    def print_and_explain(error: Exception) -> TailraceError:
        if not isinstance(error, TailraceError):
            traceback.print_exception(error)
        return explained(error)

    patch.object(cli, "_explained", print_and_explain).start()
