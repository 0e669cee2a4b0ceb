"""A worker process. It runs one task at a time, with the rights of the user who asked for it."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tailrace.sql.engine.context import Context
from tailrace.sql.engine.engine import OutOfMemory
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.console.jobs.channel import Answer, Channel, Conversation
from tailrace_pipeline.console.jobs.workers import out_of_memory
from tailrace_pipeline.console.web.errors import as_http_error
from tailrace_pipeline.runtime import logs


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_end_with_console, daemon=True).start()
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    warehouse = None
    logs.configure(debug=int(sys.argv[2]) <= logging.DEBUG)
    import tailrace.sql.engine.query
    import tailrace.sql.session  # noqa: F401 - so that the first statement does not wait for them

    channel.send(None)
    while True:
        config, user, task = channel.receive()
        try:
            warehouse = warehouse or Warehouse(config)
            warehouse.config = config
            answer = _perform(task, Context(warehouse, user), channel)
        except (OutOfMemory, MemoryError):
            answer = out_of_memory(config.console)
        except Exception as error:
            answer = as_http_error(error)
        channel.send(Answer(answer))
        del task, answer


def _perform(task: Callable[[Context], Any] | Conversation[Any], context: Context, channel: Channel) -> Any:
    try:
        return task.task(context, channel) if isinstance(task, Conversation) else task(context)
    finally:
        context.close()
        pa.default_memory_pool().release_unused()  # A worker that stays large is replaced, which takes a second.


def _end_with_console() -> None:
    """Exit when the console does. It never writes to our stdin, so this read returns only when it has gone."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, EOFError, ConnectionError):
        os._exit(0)
