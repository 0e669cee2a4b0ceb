import contextlib
import socket
import subprocess
import sys

import pytest

from tailrace_pipeline.runtime.supervisor import STOP_SECONDS
from testbed.product import Product
from testbed.servers.base import free_port
from tests.pipeline.service.probes import Port

DEAF_MAIN_THREAD = """
import ctypes, os, signal, threading
from tailrace_pipeline.runtime import supervisor

supervisor.STOP_SECONDS = 0.1
supervisor.stop_on_signals()
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(128)
libc.pthread_mutex_init(mutex, None)
libc.pthread_mutex_lock(mutex)
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGTERM]).start()
libc.pthread_mutex_lock(mutex)
"""


def test_the_deadline_holds_while_the_main_thread_is_stuck_in_a_library():
    done = subprocess.run([sys.executable, "-c", DEAF_MAIN_THREAD], capture_output=True, timeout=60)
    assert (done.returncode, b"Still busy" in done.stderr) == (0, True)
    assert STOP_SECONDS < 20


@pytest.mark.slow
def test_sigterm_exits_0_when_sources_and_brokers_are_down_or_hung(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute, contextlib.ExitStack() as stack:
        hung = f"127.0.0.1:{mute.getsockname()[1]}"
        down = f"127.0.0.1:{free_port()}"
        sources = f'[sources.a]\nurl = "postgresql://cdc@{hung}/a"\n[sources.b]\nurl = "mysql://cdc@{hung}/b"\n'
        cases = {
            "one": (sources, "capture shop: failing"),
            "kafka": (f'[kafka]\nbootstrap_servers = "{hung}"\n', "process: starting"),
        }
        daemons = []
        for name, (extra, line) in cases.items():
            port = Port()
            extra += f'[monitoring]\nlisten = "{port.address}"'
            product = Product(tmp_path / name, url=f"mysql://cdc@{down}/shop", extra=extra)
            daemons.append(stack.enter_context(product.background("run")))
            port.await_readiness(503, line)
            assert port.get("/healthz")[0] == 200
            daemons[-1].terminate()
        assert [daemon.wait(120) for daemon in daemons] == [0, 0]
