"""Running the product without pandas, as its image does.

Only the recipes for clients need pandas. But pyarrow imports it wherever it is installed, which would add a third of a
second and tens of megabytes to each process that a test or a benchmark starts.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def pandas_hidden() -> Iterator[None]:
    """Hide pandas from the processes that start in this block."""
    with tempfile.TemporaryDirectory(prefix="tailrace-no-pandas-") as folder:
        Path(folder, "pandas.py").write_text("raise ModuleNotFoundError(\"No module named 'pandas'\", name='pandas')\n")
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        with mock.patch.dict(os.environ, PYTHONPATH=path):
            yield
