import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from testbed.servers import programs
from testbed.servers.base import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def scratch():
    """Not under pytest's folder, which Postgres may not enter when root starts it."""
    folder = Path(tempfile.mkdtemp(prefix="tailrace-end-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def processes_writing_under(folder):
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "fd/2").readlink().is_relative_to(folder):
                found.add(process.name)
    return found


@pytest.mark.long
def test_a_terminated_run_leaves_no_process_mount_or_file(scratch):
    def has_begun():
        assert run.poll() is not None or any("begin" in log.read_text() for log in scratch.glob("*/logs/actions.log"))

    def has_no_process():
        assert not processes_writing_under(scratch)

    command = [sys.executable, "-m", "testbed.chaos", "--source=postgres", "--sink=file", "--recovery-limit=300"]
    environment = os.environ | {"TMPDIR": str(scratch), "TAILRACE_PROGRAMS": str(programs.CACHE)}
    with subprocess.Popen(command, env=environment, cwd=Path(__file__).parents[2]) as run:
        try:
            eventually(has_begun, 900)
            assert processes_writing_under(scratch)
        finally:
            run.terminate()
        assert run.wait(300) == 128 + signal.SIGTERM
    eventually(has_no_process)
    assert str(scratch) not in Path("/proc/mounts").read_text()
    assert not list(scratch.glob("tailrace-*"))
