import copy

import pytest
import torch
from helpers import TINY, assert_same_weights, read

import sightsmith
from sightsmith.training.loop.muon import hidden_weight_ids, orthogonalise
from sightsmith.training.loop.optimizers import make_optimizer
from sightsmith.training.loop.recipes import RECIPES, Recipe

QUICK = {"model": TINY, "epochs": 2, "batch_size": 8, "precision": "fp32"}


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (8, 14)])
def test_an_update_keeps_its_singular_vectors_and_loses_its_singular_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.65 and values.max() < 1.25
    torch.testing.assert_close(core, torch.diag_embed(values), atol=1e-4, rtol=0)


def test_a_gradient_of_one_direction_gains_no_others():
    """Rounding makes a few eigenvalues of X·Xᵀ negative, and the iteration on it magnifies them."""
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(1, 128, 1) @ torch.randn(1, 1, 512)))[0]
    assert 0.65 < values[0] < 1.25 and values[1] < 1e-3


def test_steps_equal_torchs_muon_on_the_matrices_and_adamw_on_the_rest():
    torch.manual_seed(0)
    ours, recipe = TINY.build(3), RECIPES["fast"]
    theirs, start, hidden = copy.deepcopy(ours), copy.deepcopy(ours), hidden_weight_ids(ours)
    names = {name for name, weight in ours.named_parameters() if id(weight) in hidden}
    assert not any(word in name for name in names for word in ("depthwise", "head.linear", "s0.0.conv1", "norm"))
    flat = {name: torch.nn.Parameter(w.detach().flatten(1)) for name, w in theirs.named_parameters() if name in names}
    rest = [weight for name, weight in theirs.named_parameters() if name not in names and weight.ndim == 1]
    optimizer, muon_lr = make_optimizer(ours, recipe), recipe.lr * recipe.muon_lr_scale
    references = [
        torch.optim.Muon(flat.values(), muon_lr, recipe.weight_decay, recipe.momentum),
        torch.optim.AdamW(rest, recipe.lr, (recipe.momentum, recipe.square_decay), weight_decay=0),
    ]
    for group in optimizer.param_groups:
        group["lr"] = recipe.lr * group["lr_scale"]
    for _ in range(3):
        for (name, weight), twin in zip(ours.named_parameters(), theirs.parameters(), strict=True):
            weight.grad = torch.randn_like(weight)
            flat.get(name, twin).grad = weight.grad.reshape(flat.get(name, twin).shape).clone()
        for each in (optimizer, *references):
            each.step()
    for (name, weight), twin, first in zip(
        ours.named_parameters(), theirs.parameters(), start.parameters(), strict=True
    ):
        if name in names:  # torch's computes in bfloat16
            assert (weight - twin).norm() < 0.1 * (weight - first).norm()
        elif weight.ndim == 1:
            torch.testing.assert_close(weight, twin)


def test_it_is_the_default_and_resumes_exactly(colours, tmp_path):
    """test_distributed.py does the same with sharding."""
    sightsmith.train(colours, tmp_path / "whole", **QUICK)
    assert read(tmp_path / "whole/recipe.json")["recipe"]["optimizer"] == "muon"

    def fail(row):
        if row["epoch"] == 2:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        sightsmith.train(colours, tmp_path / "parts", **QUICK, callbacks=[fail])
    sightsmith.train(colours, tmp_path / "parts", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "parts")


def test_rescaling_brings_filters_to_a_mean_square_norm_of_one():
    network = torch.nn.Sequential(torch.nn.Conv2d(8, 16, 3, bias=False))
    optimizer = make_optimizer(network, Recipe(optimizer="muon", rescale=True, weight_decay=0, lr=1e-6))
    network(torch.randn(2, 8, 5, 5)).square().sum().backward()
    optimizer.step()
    assert network[0].weight.flatten(1).square().sum(1).mean().item() == pytest.approx(1, abs=1e-4)
