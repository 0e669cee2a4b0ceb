"""The Dockerfile's steps without an engine: its paths lie under a folder, and the base images are this machine."""

import functools
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from tests.deploy.chart import ROOT
from tests.deploy.processes import mapped


def stages():
    """Each a list of instructions with their text."""
    found = []
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        instruction, _, text = line.partition(" ")
        if instruction == "FROM":
            found.append([])
        if instruction.isupper():
            found[-1].append((instruction, text))
    return found


def variables(text):
    return dict(word.replace("$PATH", os.defpath).split("=", 1) for word in shlex.split(text))


class Image:
    def __init__(self, root):
        self.home = root / "opt"
        self._places = {"/src": root / "src", "/opt/tailrace": self.home, "/var/cache/tailrace": root / "cache"}
        build, final = stages()
        self._build(build)
        self.environment = {}
        for instruction, text in final:
            if instruction == "ENV":
                self.environment |= {name: mapped(value, self._places) for name, value in variables(text).items()}
        last = dict(final)
        assert last["COPY"] == "--from=build /opt/tailrace /opt/tailrace"
        self.entrypoint = json.loads(last["ENTRYPOINT"])
        self.workdir = last["WORKDIR"]
        self.user = last["USER"]

    def _build(self, steps):
        folder = None
        environment = dict(os.environ)
        for name in ("NUMBA_CACHE_DIR", "PYTHONPATH"):
            environment.pop(name, None)
        allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
        for instruction, text in steps[1:]:
            words = shlex.split(mapped(text, self._places))
            if instruction == "ENV":
                environment |= variables(text)
            elif instruction == "WORKDIR":
                (folder := Path(words[0])).mkdir()
            elif instruction == "COPY":
                assert set(words[:-1]) <= allowed
                for name in words[:-1]:
                    if (ROOT / name).is_dir():
                        shutil.copytree(ROOT / name, folder / words[-1], ignore=shutil.ignore_patterns("__pycache__"))
                    else:
                        shutil.copy(ROOT / name, folder / words[-1])
            else:
                assert instruction == "RUN"
                program = sys.executable if words[0] == "python" else words[0]
                subprocess.run([program, *words[1:]], cwd=folder, env=environment, check=True)
                # Lends it the tests' libraries, which have the same pins, so that pip need not fetch them again.
                (self.packages / "libraries.pth").write_text(sysconfig.get_path("platlib"))
        shutil.rmtree(folder)
        for path in self.home.rglob("*.py"):
            os.utime(path, (0, int(path.stat().st_mtime)))  # A layer keeps whole seconds.
        subprocess.run(["chmod", "-R", "a-w", self.home], check=True)

    @property
    def packages(self):
        return next(self.home.glob("lib/python*/site-packages"))

    @functools.cached_property
    def unprivileged(self):
        """What to put before a command. Not another user, who might not be let into the tests' Python and folders."""
        return [shutil.which("setpriv"), "--no-new-privs", "--bounding-set=-all", "--inh-caps=-all"] * (
            os.geteuid() == 0
        )

    def remove(self):
        subprocess.run(["chmod", "-R", "u+w", self.home], check=True)
        shutil.rmtree(self.home)
