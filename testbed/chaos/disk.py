"""The disk under a local warehouse and the file sink, which can be filled."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from testbed.chaos.traps import FULL_DISK, Traps
from testbed.servers.base import IS_ROOT

_SIZE = 512 * 2**20


class Disk:
    """A tmpfs where mounting is permitted. Elsewhere a plain folder, and the launcher makes `fsync` fail."""

    def __init__(self, path: Path, traps: Traps, *, may_mount: bool) -> None:
        self.path = path
        self._traps = traps
        path.mkdir()
        self.is_tmpfs = may_mount and IS_ROOT and sys.platform == "linux" and self._mount(f"size={_SIZE}")

    def close(self, *, keep_files: bool) -> None:
        if self.is_tmpfs:
            if keep_files:
                shutil.copytree(self.path, self.path.with_name(f"{self.path.name}-copy"))
            subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        if not self.is_tmpfs:
            self._traps.arm(FULL_DISK)
            try:
                yield
            finally:
                self._traps.disarm(FULL_DISK)
            return
        # The kernel refuses a size below what is in use, which grows meanwhile.
        shrunk = any(self._mount(f"remount,size={shutil.disk_usage(self.path).used + 4096 * n}") for n in range(1, 200))
        assert shrunk, "the tmpfs could not be shrunk"
        try:
            yield
        finally:
            assert self._mount(f"remount,size={_SIZE}"), "the tmpfs could not be grown"

    def _mount(self, options: str) -> bool:
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", str(self.path)]
        return bool(shutil.which("mount")) and subprocess.run(command, capture_output=True, check=False).returncode == 0
