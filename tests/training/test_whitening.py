import pytest
import torch
import torch.nn.functional as F
from helpers import TINY, read
from safetensors.torch import load_file
from torch import nn

import sightsmith
from sightsmith.support.errors import SightsmithError
from sightsmith.training.loop.whitening import whiten_first_layer


def smooth_pictures(channels):
    torch.manual_seed(0)
    return F.avg_pool2d(torch.randn(64, channels, 20, 20), 3, 1).expand(-1, 3, -1, -1) * 3


def test_outputs_are_uncorrelated_and_come_in_opposite_pairs():
    pictures, layer = smooth_pictures(3), nn.Conv2d(3, 16, 3, 2, bias=False)
    whiten_first_layer(layer, pictures.split(10))
    outputs = layer(pictures).transpose(0, 1).flatten(1)
    torch.testing.assert_close(outputs[:8] @ outputs[:8].T / outputs.shape[1], torch.eye(8), atol=0.01, rtol=0)
    torch.testing.assert_close(outputs[8:], -outputs[:8])


@pytest.mark.parametrize(("scale", "directions"), [(1, 9), (0, 0)], ids=["grey", "blank"])
def test_a_direction_in_which_pictures_do_not_vary_gets_no_filter(scale, directions):
    pictures, layer = smooth_pictures(1) * scale, nn.Conv2d(3, 32, 3)
    before = layer.weight.clone()
    whiten_first_layer(layer, [pictures])
    assert (layer.weight != before).flatten(1).any(1).sum() == 2 * directions


def test_a_network_without_a_convolution_is_refused():
    with pytest.raises(SightsmithError, match="whiten = false"):
        whiten_first_layer(nn.Linear(3, 3), [])


@pytest.mark.parametrize(
    ("model", "base", "whitened"),
    [("inception-mini", {}, True), (TINY, {}, True), (TINY, {"base": "fast"}, False)],
    ids=["inception", "coatnet", "plain"],
)
def test_it_is_the_default_from_scratch(colours, tmp_path, model, base, whitened):
    recipe = {"steps": 1, "lr": 1e-9, **base}
    trained = sightsmith.train(colours, tmp_path, model=model, recipe=recipe, precision="fp32")
    assert read(tmp_path / "recipe.json")["recipe"]["whiten"] == whitened
    name = next(name for name, weight in trained.network.named_parameters() if weight.ndim == 4)
    filters = load_file(tmp_path / "model.safetensors")[name]
    assert any(torch.allclose(other, -filters[0], atol=1e-5) for other in filters) == whitened


def test_pretrained_filters_are_kept(timm_model, colours, tmp_path):
    trained = sightsmith.train(colours, tmp_path, **timm_model, recipe={"steps": 1, "lr": 1e-9, "whiten": True})
    first = next(weight for weight in trained.network.parameters() if weight.ndim == 4)
    torch.testing.assert_close(first.detach(), load_file(timm_model["weights"])["conv1.0.weight"], atol=1e-5, rtol=0)
