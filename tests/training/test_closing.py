"""What follows the last training step, and the time that a budget keeps for it."""

import time
from dataclasses import replace

import pytest
from helpers import read, write_pictures

import sightsmith
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.images import preprocessing
from sightsmith.networks.catalogue import find_spec
from sightsmith.training import budget, pipeline, train
from sightsmith.training.budget import Budget, ClosingWork, TrainingLength
from sightsmith.training.loop.selection import ModelSelector
from sightsmith.training.loop.step import TrainStep

SMALL = replace(find_spec("inception-quick"), width=0.25)


@pytest.fixture
def clock(monkeypatch):
    """A list whose one number is the time, which passes only when a test says so."""
    now = [0.0]
    for module in (time, train, pipeline):
        monkeypatch.setattr(module, "monotonic", lambda: now[0])
    return now


def test_a_timed_validation_replaces_the_guess_at_the_closing_passes(clock):
    closing = ClosingWork(steps=100, validation_pictures=1000, final_pictures=20_000)
    length = TrainingLength(None, Budget(103, started=0), closing)  # 3 s are kept for writing and recording.
    length.total_steps(1)
    clock[0] = 10
    assert length.total_steps(21) == 21 + 90 * 2 - 100

    length.record_validation(seconds=5, pictures=10)  # That is too short a pass to go by.
    assert length.total_steps(21) == 21 + 90 * 2 - 100

    for seconds in (1, 9, 1):  # One slow validation does not count.
        length.record_validation(seconds, pictures=1000)
    assert length.total_steps(21) == 21 + int((90 - 1.2 * 21) * 2)


def test_a_validation_that_uses_up_the_time_is_the_last(colours, tmp_path, clock, monkeypatch):
    def taking(seconds, function):
        def slow_function(*arguments):
            clock[0] += seconds
            return function(*arguments)

        return slow_function

    monkeypatch.setattr(TrainStep, "__call__", taking(1, TrainStep.__call__))
    monkeypatch.setattr(ModelSelector, "score_network", taking(60, ModelSelector.score_network))
    model = sightsmith.train(colours, tmp_path, model=SMALL, time=60 + budget.CLOSING_SECONDS, batch_size=16)
    assert len(model.history) == 1


def test_time_is_kept_to_decode_only_the_test_pictures_that_are_not_cached(tmp_path, empty_cache, monkeypatch):
    pictures = find_splits(write_pictures(tmp_path / "data", 20))["train"]
    reader = Reader(preprocessing.Preprocessing(size=(16, 16)), DecodeOptions(cache_mb=1, workers=2))
    monkeypatch.setattr(budget, "time_fastest_call", lambda work: 0.5 * len(work()))  # Each takes half a second.
    assert budget.decoding_seconds(pictures, reader) == 60 * 0.5 / 2
    assert budget.decoding_seconds(pictures.keep_readable(reader), reader) == 0


@pytest.mark.parametrize("options", [{}, {"fit": "pad", "region": "2,2,30,20"}])
def test_test_pictures_are_decoded_once_and_score_as_their_files_do(tmp_path, monkeypatch, empty_cache, options):
    data = tmp_path / "data"
    write_pictures(data / "train", 8, side=32)
    write_pictures(data / "test", 30, side=32, seed=1)
    decoded = []
    decode = preprocessing.decode
    monkeypatch.setattr(preprocessing, "decode", lambda *given: decoded.append(1) or decode(*given))
    monkeypatch.setattr("sightsmith.training.final_model.write_report", lambda *_: None)

    sightsmith.train(data, tmp_path / "cached", model=SMALL, epochs=1, **options)
    assert len(decoded) == 3 * (8 + 30)

    sightsmith.train(data, tmp_path / "uncached", model=SMALL, epochs=1, cache_mb=0, **options)
    cached, uncached = (read(tmp_path / name / "metrics.json")["test"] for name in ("cached", "uncached"))
    assert cached == uncached
