"""Reading and comparing a table that keeps changing, against a model."""

import pytest

from tailrace.stream.lifecycle import State
from tailrace.stream.messages import ChunkEnd, IncrementalEnd, IncrementalStart, SnapshotRows
from tests.sinks.mirror.model import COLUMNS, OF_A_TEST, Model
from tests.sinks.mirror.simulation import Crash, Simulation
from tests.sinks.mirror.variants import KEYS, LAYOUTS, assert_feed_is_net, shrink_limits


def grown(seed, key, whole_before=True, moves_keys=True):
    model = Model(seed, key, whole_before)
    model.changeable = [name for name in COLUMNS if moves_keys or name not in key]
    while len(model.rows) < 12:
        model.transaction(truncates=0)
    return model


def drift(model):
    """Changes that no log shows."""
    for _ in range(5):
        model.transaction(truncates=0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
@pytest.mark.sample(0, 1, 2, 3, 4)
def test_a_reading_under_writes_and_crashes_converges(seed, tmp_path, monkeypatch):
    model = grown(seed, KEYS[[0, 1, 0, 3][seed % 4]], whole_before=bool(seed & 4), moves_keys=seed % 3 == 0)
    if seed % 5 == 0:
        shrink_limits(monkeypatch)
    rig = Simulation(tmp_path, model, monkeypatch, LAYOUTS[seed % 3], replays=bool(seed & 8))
    for _ in range(2):
        rig.sync(writes=15, crash_rate=0.1)
        rig.sync()
        assert rig.state.state is State.STREAMING
        rig.assert_holds(model.rows)
        drift(model)
        rig.signals.ask(["t"], OF_A_TEST)
    assert_feed_is_net(rig.changes("shop.t"), ())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.sample(0, 1, 7)
def test_rows_in_flight_raise_no_alarm(seed, tmp_path, monkeypatch):
    model = grown(seed, KEYS[[0, 1, 0, 3][seed % 4]], whole_before=bool(seed & 4))
    if seed % 3 == 0:
        shrink_limits(monkeypatch)
    rig = Simulation(tmp_path, model, monkeypatch, LAYOUTS[seed % 2])
    rig.sync()
    for _ in range(3):
        verify_result = rig.verify(writes=15)
        assert verify_result.is_equal, verify_result.examples


def test_a_comparison_names_each_kind_of_difference(tmp_path, monkeypatch):
    model = Model(0)
    model.rows = [dict.fromkeys(COLUMNS) | {"id": number, "ratio": 0.0} for number in range(10)]
    rig = Simulation(tmp_path, model, monkeypatch)
    rig.sync()
    versions = rig.delta.log.versions()
    model.rows[7] = model.rows[7] | {"ratio": -0.0, "code": ""}
    model.rows[2] = model.rows[2] | {"id": 20}
    verify_result = rig.verify()
    assert verify_result.examples == ["id=7 differs in code, ratio", "id=20 is missing", "id=2 is not in the source"]
    assert (verify_result.rows, verify_result.different, verify_result.missing, verify_result.extra) == (10, 1, 1, 1)
    assert rig.delta.log.versions() == versions
    assert b"id=20" not in (tmp_path / "warehouse/_tailrace/catalog.sqlite").read_bytes()


def test_a_comparison_counts_the_duplicates_of_a_keyless_table(tmp_path, monkeypatch):
    model = Model(0, key=())
    model.rows = [{"id": 1}] * 3 + [{"id": 2}]
    rig = Simulation(tmp_path, model, monkeypatch)
    rig.sync()
    model.rows = [{"id": 1}] * 2 + [{"id": 2}] * 3
    verify_result = rig.verify()
    assert (verify_result.missing, verify_result.extra) == (2, 1)


@pytest.mark.parametrize("is_reread", [False, True])
def test_a_scan_goes_on_from_its_last_chunk(is_reread, tmp_path, monkeypatch):
    model = Model(0, ("code",))
    model.rows = [{"code": f"secret-{number:02}"} for number in range(30)]
    rig = Simulation(tmp_path, model, monkeypatch)
    if is_reread:
        rig.sync()
        del model.rows[4], model.rows[25]
        rig.signals.ask(["t"], OF_A_TEST)
    offer = rig.offer
    rig.source.chunks = 0
    rig.messages = []

    def offer_and_crash_once(message):
        offer(message)
        if isinstance(message, ChunkEnd) and rig.source.chunks == 6:
            rig.mirror.commit()
            assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"secret-" in file.read_bytes()]
            rig.signals.withdraw(rig.signals.unanswered())
            raise Crash
        return True

    rig.offer = offer_and_crash_once
    rig.sync()
    assert rig.source.chunks == 10
    assert sum(isinstance(message, IncrementalStart | IncrementalEnd) for message in rig.messages) == 2
    rig.assert_holds(model.rows)
    assert rig.changes("shop.t").num_rows == 30 + 2 * is_reread
    assert list(rig.location("shop.t").glob("_tailrace/scan/*")) == []


def test_a_new_key_clears_away_rows_that_it_cannot_tell_apart(tmp_path, monkeypatch):
    model = Model(0, key=())
    model.rows = [{"id": 1}, {"id": 1}, {"id": None}, {"id": 2, "code": "a"}, {"id": 2, "code": "b"}, {"id": 3}]
    rig = Simulation(tmp_path, model, monkeypatch)
    rig.sync()
    rig.source.model = keyed = Model(0)
    keyed.rows = [{"id": 1}, {"id": 2, "code": "b"}, {"id": 3}, {"id": 4}]
    rig.sync()
    assert rig.source.chunks == 2
    rig.assert_holds(keyed.rows)
    assert rig.rows("SELECT count(*) FROM table_changes('shop.t', 2) WHERE id = 3") == [(0,)]


def test_keys_that_were_adjusted_are_read_whole_in_the_end(tmp_path, monkeypatch):
    model = grown(0, ("id",))
    rig = Simulation(tmp_path, model, monkeypatch)
    chunk = rig.source.chunk

    def adjusting_chunk(*arguments):
        for message in chunk(*arguments):
            yield SnapshotRows("t", message.rows, {"id": 1}) if isinstance(message, SnapshotRows) else message

    rig.source.chunk = adjusting_chunk
    rig.sync()
    assert rig.source.chunks == 2
    rig.assert_holds(model.rows)


def test_a_table_that_lost_a_file_is_rebuilt_although_a_scan_cannot(tmp_path, monkeypatch):
    model = grown(0, ("id",))
    rig = Simulation(tmp_path, model, monkeypatch)
    rig.sync()
    next(rig.location("shop.t").glob("part-*")).unlink()
    rig.signals.ask(["t"], OF_A_TEST)
    rig.sync()
    assert rig.verify().is_equal
