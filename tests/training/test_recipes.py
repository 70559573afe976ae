"""Optimisers, schedules and losses against values worked out from the papers' formulas."""

import math
from dataclasses import replace
from random import Random

import pytest
import torch
from helpers import SINGLE_LABEL
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sightsmith import SightsmithError
from sightsmith.support import schema
from sightsmith.training.budget import Budget, ClosingWork, TrainingLength
from sightsmith.training.loop.averaging import WeightAverage
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.optimizers import learning_rate, make_optimizer
from sightsmith.training.loop.recipes import RECIPES, Recipe, find_recipe
from sightsmith.training.plan import Batching

IMAGENET = 1_281_167
CPU = torch.device("cpu")


def test_rmsprop_is_tensorflows():
    layer = nn.Linear(1, 1).double()
    nn.init.ones_(layer.weight), nn.init.ones_(layer.bias)
    optimizer = make_optimizer(layer, replace(RECIPES["inception"], weight_decay=0.5))
    for lr, gradient in ((0.045, 2.0), (0.02, -1.0)):
        for group in optimizer.param_groups:
            group["lr"] = lr
        layer.weight.grad, layer.bias.grad = (
            torch.full_like(layer.weight, gradient),
            torch.full_like(layer.bias, gradient),
        )
        optimizer.step()

    first = 0.045 * 2 / math.sqrt(1.3 + 1)  # v = 0.9·1 + 0.1·4
    second = 0.9 * first + 0.02 * -1 / math.sqrt(1.27 + 1)  # v = 0.9·1.3 + 0.1·1
    assert layer.bias.item() == pytest.approx(1 - first - second, abs=1e-12)

    first = 0.045 * 2.5 / math.sqrt(1.525 + 1)  # the weight's gradient gains 0.5·w
    gradient = -1 + 0.5 * (1 - first)
    second = 0.9 * first + 0.02 * gradient / math.sqrt(0.9 * 1.525 + 0.1 * gradient**2 + 1)
    assert layer.weight.item() == pytest.approx(1 - first - second, abs=1e-12)


def test_inception_schedule():
    rates = [learning_rate(RECIPES["inception"], step, 80_000, 800) for step in (0, 1599, 1600, 79_999)]
    assert rates == pytest.approx([0.045, 0.045, 0.045 * 0.94, 0.045 * 0.94**49])


def test_coatnet_schedules():
    def rate(name, step, total):
        return learning_rate(RECIPES[name], step, total, 312)

    assert rate("coatnet", 4_999, 93_600) == pytest.approx(5e-4)
    assert rate("coatnet", 10_000, 93_600) == pytest.approx(1e-3)
    assert rate("coatnet", 30_900, 93_600) == pytest.approx(1e-5 + 0.99e-3 * (2 + math.sqrt(2)) / 4)
    assert rate("coatnet", 93_599, 93_600) == pytest.approx(1e-5)
    assert rate("coatnet-pretrain", 779, 28_080) == pytest.approx(5e-4)
    assert rate("coatnet-pretrain", 1560 + 6630, 28_080) == pytest.approx(1e-5 + 0.99e-3 * 0.75)
    assert rate("coatnet-finetune", 0, 900) == rate("coatnet-finetune", 899, 900) == pytest.approx(5e-5)
    assert rate("coatnet", 11, 100) == pytest.approx(1e-3)  # a short run is not all warm-up


@pytest.mark.parametrize(("prior", "u"), [("uniform", [1 / 3] * 3), ("frequency", [0.6, 0.3, 0.1])])
def test_smoothed_loss_with_the_auxiliary_head(prior, u):
    objective = Objective(Recipe(smoothing_prior=prior), SINGLE_LABEL, [6, 3, 1], CPU)
    main, auxiliary = [0.5, 0.3, 0.2], [0.1, 0.1, 0.8]

    def smoothed(p):  # (1−ε)·H(q, p) + ε·H(u, p)
        return -0.9 * math.log(p[1]) - 0.1 * sum(a * math.log(b) for a, b in zip(u, p, strict=True))

    loss = objective.loss(torch.tensor([[main], [auxiliary]]).log(), objective.smoothed_targets(torch.tensor([1])))
    assert loss.item() == pytest.approx(smoothed(main) + 0.4 * smoothed(auxiliary))


def test_sigmoid_loss_sums_over_classes():
    objective = Objective(replace(RECIPES["coatnet-pretrain"], label_smoothing=0.2), SINGLE_LABEL, [1, 1], CPU)
    loss = objective.loss(torch.tensor([[[0.8, 0.4]]]).logit(), objective.smoothed_targets(torch.tensor([0])))
    assert loss.item() == pytest.approx(-0.9 * math.log(0.8 * 0.6) - 0.1 * math.log(0.2 * 0.4))


def test_mixup_blends_pictures_and_targets_alike():
    pictures, targets = Objective(Recipe(mixup=0.8), SINGLE_LABEL, [1] * 3, CPU).mix_up(
        torch.eye(3), torch.eye(3), Random(0)
    )
    assert torch.equal(pictures, targets)
    assert (targets > 0).sum() == 6 and targets.sum(1).tolist() == pytest.approx([1] * 3)


def test_averaging_covers_batch_norm_and_suits_a_short_run():
    norm = nn.BatchNorm2d(1)
    average = WeightAverage(norm, 0.9999)
    norm.running_mean.fill_(11.0)
    average.update(1)  # decay 2/11
    with average.swapped_in():
        assert norm.running_mean.item() == pytest.approx(9)
    assert norm.running_mean.item() == 11
    average.update(10**7)
    assert average.tensors["running_mean"].item() == pytest.approx(9 + 2e-4)


@pytest.mark.parametrize(("name", "total"), [("inception", 1600), ("coatnet", 4096), ("coatnet-finetune", 512)])
@pytest.mark.parametrize("processes", [1, 2, 8])
def test_the_papers_batches_are_reached_on_imagenet(name, total, processes):
    assert Batching.of(RECIPES[name], IMAGENET, processes).total_batch == pytest.approx(total, rel=0.03)
    assert Batching.of(RECIPES[name], IMAGENET, 1).total_batch == total


@given(st.integers(8, 5000), st.integers(1, 8), st.integers(1, 300), st.none() | st.integers(1, 5000))
def test_batches_fit_the_data_and_the_memory(pictures, processes, batch_size, total):
    batching = Batching.of(Recipe(batch_size=batch_size, total_batch=total), pictures, processes)
    assert 1 <= batching.batch_size <= batch_size
    assert 0 <= pictures - batching.steps_per_epoch * batching.total_batch < batching.total_batch <= pictures


def test_a_budget_sets_the_number_of_steps(monkeypatch):
    now = [100.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    length = TrainingLength(None, Budget(62, started=90), ClosingWork(steps=4))
    assert length.total_steps(1) > 100
    now[0] += 5
    assert length.total_steps(11) == 11 + 45 * 2 - 4
    now[0] += 100
    assert length.total_steps(12) == 12


def test_a_recipe_file_changes_its_base(tmp_path):
    file = tmp_path / "mine.TOML"
    file.write_bytes(
        b'\xef\xbb\xbfbase = "CoAtNet"\r\nlr = 1\r\ntotal_batch = 256\r\n[augmentation]\r\nflip = false\r\n'
    )
    recipe = find_recipe(str(file), "scratch", "coatnet-2")
    assert (recipe.lr, recipe.mixup, recipe.stochastic_depth) == (1, 0.8, 0.5)
    assert (recipe.augmentation.flip, recipe.augmentation.randaugment_magnitude) == (False, 15)
    assert Batching.of(recipe, 1000, 1).total_batch == 256
    assert Batching.of(RECIPES["coatnet"], 1000, 1).total_batch == 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label_smothing = 0.1", "did you mean 'label_smoothing'"),
        ("LR = 0.1", "did you mean 'lr'"),
        ("flip = false", "did you mean 'augmentation.flip'"),
        ('base = "inceptoin"', "did you mean 'inception'"),
        ('epochs = "10"', "'epochs' should be a valid integer"),
        ("epochs = true", "'epochs' should be a valid integer"),
        ('optimizer = "adam"', "'adamw', 'rmsprop', 'momentum' or 'muon'"),
        ("augmentation = 3", "'augmentation' should be"),
        ("", "sets nothing"),
        ("lr = nan", "'lr' must be finite"),
        ("epochs = 0", "'epochs' must be above 0"),
        ("label_smoothing = 1", "must be below 1"),
    ],
)
def test_a_bad_field_is_refused(tmp_path, text, message):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(SightsmithError, match=message):
        find_recipe(str(tmp_path / "r.toml"), "scratch")


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_survive_saving(name):
    assert schema.parse(Recipe, schema.to_plain_values(RECIPES[name]), name) == RECIPES[name]


@pytest.mark.parametrize(
    ("pictures", "processes", "batch_size", "expected"),
    [
        (47_500, 1, 256, (256, 1)),
        (47_500, 2, 256, (128, 1)),
        (47_500, 1, 32, (32, 8)),
        (2100, 1, 256, (128, 1)),
        (560, 1, 256, (64, 1)),
        (560, 1, 16, (16, 2)),
    ],
)
def test_a_growing_step_is_one_pass_and_shrinks_for_few_pictures(pictures, processes, batch_size, expected):
    batching = Batching.of(replace(RECIPES["growing"], batch_size=batch_size), pictures, processes)
    assert (batching.batch_size, batching.passes) == expected
