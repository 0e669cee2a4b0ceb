"""What a mirror keeps under `cache_dir`, and that its tables do not depend on it."""

import os
import random
import shutil

import pytest
from msgspec.structs import replace

from tailrace.delta.files.reader import Reader
from tailrace.index.cache.folder import KEYS, ROWS
from tailrace.stream.lifecycle import State
from tailrace.stream.messages import DELETE, ChangeBatch
from tailrace.upkeep.stale_caches import trim_stale_caches
from tailrace.warehouse.table_moves import purge_expired
from tailrace_sinks.mirror.merge.history.sequencer import Sequencer
from tailrace_sinks.mirror.table_registry import TableRegistry
from testbed.caches import damage
from tests.sinks.mirror import variants
from tests.sinks.mirror.model import COLUMNS, MirrorRig, Model, after, altered
from tests.tailrace.index.rig import shrink_index


def started(tmp_path, model, options=""):
    rig = MirrorRig(tmp_path, options)
    for _ in range(8):
        model.transaction(truncates=0)
    start, *rest = model.snapshot()
    rig.send(replace(start, logs_old_rows=model.whole_before), *rest)
    return rig


def go_on(rig, model, commits):
    for _ in range(commits):
        rig.commit(ChangeBatch(model.transaction(truncates=0), after(model.last)))


def entries(rig, suffix=""):
    return set((rig.home / "cache").glob(f"*/*/*{suffix}"))


@pytest.mark.slow
@pytest.mark.sample(0, 3)
@pytest.mark.parametrize("seed", range(12))
def test_a_spoilt_cache_changes_no_row_and_causes_no_reread(seed, tmp_path, monkeypatch):
    shrink_index(monkeypatch, in_memory=4, run_rows=6)
    draw = random.Random(seed)
    model = Model(seed, variants.KEYS[seed % 4], whole_before=False)
    rig = started(tmp_path, model, variants.LAYOUTS[seed // 3])
    cache = tmp_path / "cache"
    saved = [{}]
    for _ in range(15):
        go_on(rig, model, 2)
        saved.append(damage.contents(cache))
        damage.damage(cache, draw) if draw.random() < 0.6 else damage.put_back(cache, draw.choice(saved))
        if draw.random() < 0.3:
            rig.restart()
    assert rig.state.state is State.STREAMING
    rig.assert_holds(model.rows)


@pytest.mark.parametrize("whole_before", [True, False], ids=["mysql", "postgres"])
def test_it_is_filled_as_files_are_written_and_outlasts_a_new_master_key(whole_before, tmp_path, monkeypatch):
    model = Model(1, ("code", "id"), whole_before)
    rig = started(tmp_path, model, variants.PARTITIONED)
    rig.run("keys", "rotate")
    with monkeypatch.context() as patch:
        patch.delattr(Reader, "_read")
        for _ in range(2):
            rig.restart()
            go_on(rig, model, 4)
    files = len(rig.delta.log.snapshot().files)
    assert (len(entries(rig, KEYS)), len(entries(rig, ROWS))) == (files, 0 if whole_before else files)
    rig.assert_holds(model.rows)


def test_a_warehouse_that_is_put_back_is_not_misled_by_its_later_cache(tmp_path):
    model = Model(2, whole_before=False)
    rig = started(tmp_path, model)
    rig.warehouse.close()
    shutil.copytree(tmp_path / "warehouse", tmp_path / "backup")
    rows = list(model.rows)
    last = model.last
    rig.restart()
    go_on(rig, model, 5)
    rig.warehouse.close()
    shutil.rmtree(tmp_path / "warehouse")
    (tmp_path / "backup").rename(tmp_path / "warehouse")
    model.rows = rows
    model.last = last
    rig.restart()
    go_on(rig, model, 5)
    assert rig.state.state is State.STREAMING
    rig.assert_holds(model.rows)


def test_no_copy_keeps_the_values_of_a_column_that_has_gone(tmp_path):
    model = Model(3, whole_before=False)
    rig = started(tmp_path, model)
    copies = entries(rig, ROWS)
    keys = entries(rig, KEYS)
    rig.send(altered(model, {name: name for name in COLUMNS if name != "code"}))
    assert copies
    assert entries(rig) == keys
    rig.commit(model.batch((DELETE, {"id": model.rows.pop()["id"]})))
    rig.assert_holds(model.rows)


def test_the_copies_of_files_that_another_machine_rewrote_go_while_the_table_is_idle(tmp_path):
    model = Model(5, whole_before=False)
    rig = started(tmp_path, model)
    go_on(rig, model, 3)
    assert len(entries(rig, ROWS)) > 1
    (folder,) = {entry.parent for entry in entries(rig)}
    os.utime(folder, (0, 0))
    before = entries(rig)
    trim_stale_caches(rig.warehouse)
    assert entries(rig) == before
    rig.sql("OPTIMIZE shop.t")
    os.utime(folder, (0, 0))
    assert entries(rig) == before
    trim_stale_caches(rig.warehouse)
    assert not entries(rig)
    go_on(rig, model, 2)
    rig.assert_holds(model.rows)


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize("here", [True, False], ids=["here", "by another machine"])
def test_the_cache_of_a_dropped_table_goes(keep, here, tmp_path):
    rig = started(tmp_path, Model(4, whole_before=False))
    before = damage.contents(tmp_path / "cache")
    purge_expired(rig.warehouse)
    assert entries(rig)
    TableRegistry(rig.warehouse, "shop", Sequencer(None)).drop("t", keep=keep)
    if not here:
        damage.put_back(tmp_path / "cache", before)
        purge_expired(rig.warehouse)
    assert not rig.warehouse.cache.table_ids()
