"""What a terminal shows while many small tables are read."""

import pyarrow as pa

from tailrace.stream.messages import SmallTables, SnapshotEnd, SnapshotStart, SourceTable, WholeTable
from tailrace.stream.positions import Position
from tailrace_pipeline.cli.progress_bars import ProgressBars


def test_one_bar_counts_the_small_tables(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    whole = WholeTable(SnapshotStart(SourceTable("t", pa.schema([]), ())), [], SnapshotEnd("t", Position(), Position()))
    with ProgressBars() as bars:
        for waiting in (1400, 800):
            bars.watch("shop", SmallTables([whole] * 600, waiting))
    shown = capsys.readouterr().err
    assert "Reading the tables of shop" in shown
    assert "1,200 tables" in shown
