"""Logs, on stderr."""

import logging
import sys

from pipeline.output import printable


def printable_lines(text: str) -> str:
    """Names come from the source, and must not steer the terminal."""
    return "\n".join(map(printable, text.split("\n")))


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: progress bars stand in for stderr while they show.
        print(printable_lines(self.format(record)), file=sys.stderr, flush=True)


def configure(debug: bool) -> None:
    layout = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(format=layout, datefmt="%Y-%m-%d %H:%M:%S", handlers=[_Handler()], force=True)
    # Only our own: libraries' debug logs can hold row values and passwords.
    for package in ("tailrace", "connectors", "sinks", "pipeline"):
        logging.getLogger(package).setLevel(logging.DEBUG if debug else logging.INFO)
