import signal
import time
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import read

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.augmented_batches import BatchAugmenter
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.network import Network
from sightsmith.support.errors import Interrupted
from sightsmith.training.budget import Budget, TrainingLength
from sightsmith.training.loop import progressive_resizing
from sightsmith.training.loop.step import TrainStep

SMALL = replace(find_spec("inception-quick"), width=0.25)


def sides_in_training(monkeypatch):
    sides, forward = [], Network.forward

    def noting(self, pictures, with_auxiliary=False):
        sides.extend([pictures.shape[2]] * with_auxiliary)
        return forward(self, pictures, with_auxiliary)

    monkeypatch.setattr(Network, "forward", noting)
    return sides


def test_pictures_grow_under_a_budget(colours, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(TrainingLength, "total_steps", lambda *_: 20)
    sides = sides_in_training(monkeypatch)
    model = sightsmith.train(colours, tmp_path, model=SMALL, time="1h")
    assert sides == [16] * 6 + [24] * 7 + [32] * 7 and model.config.preprocessing.size == (32, 32)
    assert "start small and grow" in capsys.readouterr().err


def test_a_resumed_run_goes_on_at_the_size_and_the_rate_that_it_had(colours, tmp_path, monkeypatch):
    sides, rates, call = sides_in_training(monkeypatch), [], TrainStep.__call__
    began, stops = [0], []

    def noting(self, batches, passes, lr, random):
        rates.append(lr)
        if len(rates) in stops:
            signal.raise_signal(signal.SIGINT)
        return call(self, batches, passes, lr, random)

    def spent(budget):
        """A step takes as long as its pictures have pixels. A resumed run sets its start back by the time before."""
        earlier = sum(side**2 for side in sides[: began[0]]) * (budget.started < time.monotonic() - 1000)
        return earlier + sum(side**2 for side in sides[began[0] :])

    monkeypatch.setattr(TrainStep, "__call__", noting)
    monkeypatch.setattr(Budget, "spent", property(spent))
    sightsmith.train(colours, tmp_path / "whole", model=SMALL, time=20_000)
    whole = sides.copy(), rates.copy()
    sides.clear(), rates.clear(), stops.append(whole[0].index(24) + 2)
    with pytest.raises(Interrupted):
        sightsmith.train(colours, tmp_path / "parts", model=SMALL, time=20_000)
    began[0] = len(sides)
    sightsmith.train(colours, tmp_path / "parts", resume=True)
    assert (sides, rates) == whole and set(sides) == {16, 24, 32}


@pytest.mark.parametrize("options", [{"time": None}, {"epochs": 2}, {"patience": 3}, {"compile": True}])
def test_they_keep_their_size_where_that_would_only_lose(colours, options):
    assert not sightsmith.train(colours, model=SMALL, dry_run=True, **{"time": "1h"} | options)["recipe"]["grow"]


def test_the_pace_counts_the_cheaper_steps():
    assert progressive_resizing.speed_up((32, 32)) == pytest.approx(0.3 * 4 + 0.35 * 16 / 9 + 0.35)
    assert progressive_resizing.speed_up((16, 16)) == pytest.approx(1)


def test_a_network_that_cannot_shrink_is_refused_before_training(colours, tmp_path):
    spec = replace(find_spec("inception-v3", 80), width=0.1, depth=0.3)
    with pytest.raises(SightsmithError, match="set grow = false"):
        sightsmith.train(colours, tmp_path / "run", model=spec, weights="none", recipe="growing", time="1h")


def test_the_first_layer_keeps_its_whitening_while_the_rest_learns(colours, tmp_path):
    short, long = (sightsmith.train(colours, tmp_path / str(n), model=SMALL, lr=n / 1000, epochs=2) for n in (3, 6))
    assert read(tmp_path / "3/recipe.json")["recipe"]["freeze_first_layer"]
    same = [torch.equal(*pair) for pair in zip(short.network.parameters(), long.network.parameters(), strict=True)]
    assert same[:2] == [True, True] and not any(same[2:])


def test_each_epoch_mirrors_the_pictures_that_the_last_did_not(colours, tmp_path, monkeypatch):
    mirrored, make = defaultdict(list), BatchAugmenter.__call__

    def noting(self, seeded):
        views = make(self, seeded)
        for example, draws in zip(views.examples, views.draws, strict=True):
            mirrored[example.name].append(draws[0])
        return views

    monkeypatch.setattr(BatchAugmenter, "__call__", noting)
    sightsmith.train(colours, tmp_path, model=SMALL, epochs=3, batch_size=48)
    turns = np.array(list(mirrored.values()))
    assert turns.shape == (48, 3) and (np.diff(turns) != 0).all() and 10 < turns[:, 0].sum() < 38


def test_faster_steps_in_half_precision_leave_more_of_them_for_the_scoring(colours, tmp_path, monkeypatch):
    reserved = []
    monkeypatch.setattr(
        "sightsmith.training.fitters.fine_tuning.TrainingLength",
        lambda *given: reserved.append(given[2].steps) or TrainingLength(*given),
    )
    for precision in ("fp32", "bf16"):
        sightsmith.train(colours, tmp_path / precision, model=SMALL, epochs=1, precision=precision)
    assert reserved[1] == 2 * reserved[0] > 0
