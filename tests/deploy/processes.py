"""Containers' commands as local processes, with only their hosts, ports and paths changed."""

import contextlib
import re
import subprocess

import httpx

from testbed.servers.base import eventually

PATIENCE_SECONDS = 300


def mapped(text, places):
    """All at once, so that no replacement is replaced again."""
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return re.sub(pattern, lambda found: str(places[found[0]]), text)


def get(url, **options):
    return httpx.get(url, trust_env=False, timeout=30, **options).raise_for_status()


class Processes(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.running = {}

    def start(self, name, command, **options):
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        self.callback(process.wait)
        self.callback(process.kill)
        self.running[name] = process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def until(self, attempt):
        """Like `eventually`, but gives up when a process has ended, and shows the logs."""
        ended = []

        def attempt_while_all_run():
            ended.extend(name for name, process in self.running.items() if process.poll() is not None)
            return None if ended else attempt()

        try:
            result = eventually(attempt_while_all_run, PATIENCE_SECONDS)
            assert not ended, f"{ended} ended"
        except Exception as error:
            error.add_note("\n".join(f"--- {name}\n{self.log(name)[-2000:]}" for name in self.running))
            raise
        return result

    def stop(self, *names):
        """As an engine does. Each must exit 0."""
        stopping = {name: self.running.pop(name) for name in names or list(self.running)}
        for process in stopping.values():
            process.terminate()
        for name, process in stopping.items():
            assert process.wait(PATIENCE_SECONDS) == 0, self.log(name)[-2000:]
